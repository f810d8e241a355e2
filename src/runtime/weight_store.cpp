#include "runtime/weight_store.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/counters.h"
#include "base/parallel.h"
#include "base/platform.h"
#include "runtime/tensor.h"

namespace reprise {
namespace {

struct Upload {
  WeightPtr weight;
  BufferPtr buffer;
};

Task read_back(Device& device, const BufferPtr& buffer, HostCopy::Bytes& into) {
  const std::shared_ptr<std::byte[]> bytes(new std::byte[buffer->size()]);
  into = bytes;
  return read_buffer(device, buffer, 0, {bytes.get(), static_cast<size_t>(buffer->size())});
}

Task unpack(const HostCopy::Fetch& packed, const Unpack& inverse, int64_t size,
            HostCopy::Bytes& into) {
  HostCopy::Bytes whole;
  co_await packed(whole);
  const std::shared_ptr<std::byte[]> bytes(new std::byte[size]);
  inverse(whole.get(), bytes.get());
  into = bytes;
}

/// A large weight that an upload reads, and how the device can then give it back, if it can.
struct Origin {
  HostCopy* copy;
  HostCopy::Fetch fetch;
};

void find_origins(const Weight& weight, const HostCopy::Fetch& fetch, std::vector<Origin>& found) {
  if (weight.host_copy) found.push_back({weight.host_copy.get(), fetch});
  for (size_t i = 0; i < weight.recipe.sources.size(); ++i) {
    const Weight& source = *weight.recipe.sources[i];
    if (source.is_at_hand()) continue;
    HostCopy::Fetch of_source;
    if (Unpack inverse = fetch ? inverse_of(weight.recipe, i) : nullptr) {
      of_source = [fetch, inverse = std::move(inverse), size = source.bytes()](
                      HostCopy::Bytes& into) { return unpack(fetch, inverse, size, into); };
    }
    find_origins(source, of_source, found);
  }
}

/// Uploads on many threads, which hold little of the host's memory at a time.
class Uploader {
 public:
  Uploader(const std::shared_ptr<Device>& device, std::vector<Upload> uploads)
      : device_(device), uploads_(std::move(uploads)), origins_(uploads_.size()) {
    for (size_t i = 0; i < uploads_.size(); ++i) {
      const auto fetch = [device, buffer = uploads_[i].buffer](HostCopy::Bytes& into) {
        return read_back(*device, buffer, into);
      };
      find_origins(*uploads_[i].weight, fetch, origins_[i]);
      add_jobs(i);
    }
  }

  void run() {
    constexpr size_t kThreadsToFillBus = 8;
    parallel_for(light_.size(), [&](size_t i) { upload(light_[i]); }, kThreadsToFillBus);
    if (!heavy_.empty()) run_heavy();
    if (!readers_.empty()) return_free_memory();
  }

 private:
  struct Job {
    size_t upload;
    std::optional<size_t> piece;  ///< its offset
  };
  struct Readers {
    int left = 0;
    HostCopy::Fetch fetch;
  };

  int64_t bytes_of(const Job& job) const { return uploads_[job.upload].buffer->size(); }

  void add_jobs(size_t i) {
    const Weight& weight = *uploads_[i].weight;
    const auto add = [&](std::vector<Job>& jobs, std::optional<size_t> piece) {
      jobs.push_back({i, piece});
      for (const Origin& origin : origins_[i]) ++readers_[origin.copy].left;
    };
    total_ += weight.bytes();
    if (!weight.host_copy || !weight.host_copy->is_on_host() || !device_->takes_pieces())
      return add(origins_[i].empty() ? light_ : heavy_, {});
    for (size_t first = 0; std::cmp_less(first, weight.bytes()); first += HostCopy::kPiece)
      add(light_, first);
  }

  /// Each holds a whole weight, and its packed form. Together they hold a quarter of all.
  void run_heavy() {
    std::ranges::sort(heavy_, std::greater(), [&](const Job& job) { return bytes_of(job); });
    for (std::span<const Job> rest = heavy_; !rest.empty();) {
      const int64_t largest = bytes_of(rest[0]);
      const size_t alike =
          std::ranges::count_if(rest, [&](const Job& job) { return 4 * bytes_of(job) > largest; });
      parallel_for(
          alike, [&](size_t i) { upload(rest[i]); },
          std::clamp<int64_t>(total_ / 8 / largest, 1, 8));
      rest = rest.subspan(alike);
    }
  }

  void upload(const Job& job) {
    const Upload& own = uploads_[job.upload];
    const auto write = [&](std::span<const std::byte> bytes) {
      device_->write(*own.buffer, static_cast<int64_t>(job.piece.value_or(0)), bytes);
      counters().bytes_uploaded += bytes.size();
    };
    if (job.piece) {
      own.weight->host_copy->with_piece(*job.piece, write);
    } else {
      with_bytes(*own.weight, write);
    }
    for (const Origin& origin : origins_[job.upload]) {
      if (HostCopy::Fetch fetch = note_read(origin)) origin.copy->release(std::move(fetch));
    }
  }

  /// After its last reader, a way to get it back.
  HostCopy::Fetch note_read(const Origin& origin) {
    const std::lock_guard lock(mutex_);
    Readers& readers = readers_.at(origin.copy);
    if (!readers.fetch) readers.fetch = origin.fetch;
    return --readers.left == 0 ? readers.fetch : nullptr;
  }

  std::shared_ptr<Device> device_;
  std::vector<Upload> uploads_;
  std::vector<std::vector<Origin>> origins_;
  std::vector<Job> light_;
  std::vector<Job> heavy_;
  int64_t total_ = 0;
  std::mutex mutex_;
  std::unordered_map<HostCopy*, Readers> readers_;
};

}  // namespace

Task WeightStore::repack(const std::vector<WeightPtr>& weights, std::vector<BufferPtr>& held) {
  if (memory_->device()->may_block()) co_return;
  // Packing one weight may make the host give up a source of another.
  for (size_t count = SIZE_MAX; std::exchange(count, held.size()) != held.size();) {
    for (const WeightPtr& weight : weights) {
      if (!known_[weight->key].expired()) continue;
      std::vector<Origin> origins;
      find_origins(*weight, nullptr, origins);
      std::erase_if(origins, [](const Origin& origin) { return origin.copy->is_on_host(); });
      if (origins.empty()) continue;
      std::vector<HostCopy::Bytes> sources(origins.size());
      for (size_t i = 0; i < origins.size(); ++i) co_await origins[i].copy->get(sources[i]);
      held.push_back(buffers({weight})[0]);
    }
  }
}

std::vector<BufferPtr> WeightStore::buffers(const std::vector<WeightPtr>& weights) {
  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<BufferPtr> result;
  std::vector<Upload> missing;
  for (const WeightPtr& weight : weights) {
    std::weak_ptr<Buffer>& known = known_[weight->key];
    BufferPtr buffer = known.lock();
    if (!buffer) {
      known = buffer = memory_->allocate(weight->bytes(), Buffer::Usage::weight,
                                         weight->name.empty() ? "constant" : weight->name);
      missing.push_back({weight, buffer});
    }
    result.push_back(std::move(buffer));
  }
  // If this fails, the buffers that are not whole go with `result`, so none is found half written.
  Uploader(memory_->device(), std::move(missing)).run();
  return result;
}

}  // namespace reprise
