#include "runtime/memory.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reprise {
namespace {

constexpr size_t kMostSpareBuffers = 1024;
constexpr int64_t kMostSpareBytes = int64_t{1} << 30;
/// A decoder's mask, which grows with each token, keeps its buffer for this many bytes.
constexpr uint64_t kLeastStep = 16 << 10;

/// The largest buffer that a tensor may take, since a caller can keep the tensor for good.
int64_t largest_for(int64_t bytes) { return std::max<int64_t>(8 * bytes, 1 << 20); }

}  // namespace

BufferPtr Memory::allocate(int64_t bytes, Buffer::Usage usage, const std::string& label) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kBufferGranule);
  const int64_t largest = device_->capabilities().limits.buffer_bytes;
  support_only(bytes <= largest, "a tensor needs ", bytes, " bytes, and the device holds at most ",
               largest, " in one");
  for (int64_t held = *held_;
       held > budget_ - bytes || !held_->compare_exchange_weak(held, held + bytes); held = *held_) {
    if (held > budget_ - bytes && !make_room()) {
      fail(Fault::device, "memoryBudget is ", budget_, " bytes: the session holds ", held,
           " and needs ", bytes, " more");
    }
  }
  struct Charged {
    std::shared_ptr<std::atomic<int64_t>> held;
    int64_t bytes;
    BufferPtr buffer;
    ~Charged() { *held -= bytes; }
  };
  const auto charged = std::make_shared<Charged>();
  charged->held = held_;
  charged->bytes = bytes;
  charged->buffer = device_->create_buffer(bytes, usage, label);
  return {charged, charged->buffer.get()};
}

bool Memory::make_room() {
  std::function<bool()> drop_something;
  {
    const std::lock_guard lock(mutex_);
    spare_bytes_ = 0;
    if (!std::exchange(spare_, {}).empty()) return true;
    drop_something = drop_something_;
  }
  return drop_something && drop_something();
}

BufferPtr Memory::take(int64_t bytes) {
  bool reused = false;
  {
    const std::lock_guard lock(mutex_);
    reused = static_cast<bool>(drop_something_);
    auto found = spare_.lower_bound({bytes, 0});
    // Under a budget, every byte that a tensor does not need may fail the run.
    const int64_t most = has_budget() ? round_up(bytes, kBufferGranule) : largest_for(bytes);
    const bool fits = found != spare_.end() && found->first.first <= most;
    // A new buffer replaces a smaller one that it can stand in for, so growing sizes leave no
    // trail.
    const bool replaces =
        !fits && found != spare_.begin() && bytes <= largest_for(std::prev(found)->first.first);
    if (replaces) --found;
    if (fits || replaces) {
      BufferPtr buffer = std::move(spare_.extract(found).mapped().buffer);
      spare_bytes_ -= buffer->size();
      if (fits) return buffer;
    }
  }
  const auto step = static_cast<int64_t>(
      std::max<uint64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8, kLeastStep));
  const bool roomy = reused && !has_budget() &&
                     round_up(bytes, step) <= device_->capabilities().limits.buffer_bytes;
  return allocate(roomy ? round_up(bytes, step) : bytes, Buffer::Usage::storage, "tensor");
}

void Memory::give_back(BufferPtr buffer) {
  const std::lock_guard lock(mutex_);
  if (!drop_something_ || spare_.size() >= kMostSpareBuffers || spare_bytes_ > kMostSpareBytes)
    return;
  spare_bytes_ += buffer->size();
  const std::pair key(buffer->size(), buffer->serial());
  spare_.emplace(key, Spare{std::move(buffer)});
}

void Memory::trim() {
  const std::lock_guard lock(mutex_);
  std::erase_if(spare_, [&](const auto& entry) {
    const bool unbound = entry.second.buffer.use_count() == 1;
    if (unbound) spare_bytes_ -= entry.first.first;
    return unbound;
  });
}

bool Memory::sweep() {
  const std::lock_guard lock(mutex_);
  int64_t stale = 0;
  for (const auto& [key, spare] : spare_) stale += spare.stale ? key.first : 0;
  const bool frees = stale >= kWorthFreeing;
  if (frees) {
    std::erase_if(spare_, [](const auto& entry) { return entry.second.stale; });
    spare_bytes_ -= stale;
  }
  for (auto& [key, spare] : spare_) spare.stale = true;
  return frees;
}

void Memory::set_owner(std::function<bool()> drop_something) {
  const std::lock_guard lock(mutex_);
  drop_something_ = std::move(drop_something);
  spare_.clear();
  spare_bytes_ = 0;
}

}  // namespace reprise
