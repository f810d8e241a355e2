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
  const std::shared_ptr<Charged> charged(new Charged{held_, bytes});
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
    auto found = spare_.lower_bound({bytes, nullptr});
    const bool fits = found != spare_.end();
    if (!spare_.empty()) {
      // If none fits, the new buffer replaces the largest, so growing sizes leave no trail.
      BufferPtr buffer = std::move(spare_.extract(fits ? found : --found).mapped());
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
  const std::pair key(buffer->size(), buffer.get());
  spare_.emplace(key, std::move(buffer));
}

void Memory::set_owner(std::function<bool()> drop_something) {
  const std::lock_guard lock(mutex_);
  drop_something_ = std::move(drop_something);
  spare_.clear();
  spare_bytes_ = 0;
}

}  // namespace reprise
