// Device tensors.
#pragma once

#include <optional>

#include "base/dtype.h"
#include "runtime/memory.h"

namespace reprise {

using HostBytes = std::shared_ptr<const std::vector<std::byte>>;

/// Shapes, indices and token ids up to this size stay known to the host.
constexpr int64_t kLargestHostCopy = 64 << 10;

/// The staging buffer that an Instance's recording copies results into, so that fetching them takes
/// no second submit. A run cannot know which results will be fetched: it stages those that were
/// last time.
struct Readback {
  std::mutex mutex;  ///< held while reading; a run that finds it held makes a new Readback
  BufferPtr buffer;
  uint64_t run = 0;
  std::vector<bool> fetched;
};

/// Where a result of one run waits in a Readback.
struct Ticket {
  std::weak_ptr<Readback> readback;
  uint64_t run = 0;
  size_t output = 0;
  int64_t offset = -1;  ///< negative if it was not staged
};

/// Takes `size` bytes at `from` in a mapped buffer, which are those at `to` of what was asked for.
using MappedSink = std::function<void(Buffer& mapped, int64_t from, int64_t to, int64_t size)>;

/// Waits for the device. The staging buffer is not charged to a budget: fetching a result must not
/// fail for lack of one.
Task read_buffer(Device& device, BufferPtr buffer, int64_t offset, std::span<std::byte> data);

/// The memory of one or more tensors. It gets its buffer when first used, where a failure can be
/// reported.
class Allocation {
 public:
  Allocation(std::shared_ptr<Memory> memory, int64_t size)
      : size_(size), memory_(std::move(memory)) {}
  /// In a buffer that stays its maker's.
  Allocation(const std::shared_ptr<Device>& device, int64_t size, BufferPtr buffer)
      : size_(size),
        memory_(std::make_shared<Memory>(device, Memory::kNoBudget)),
        buffer_(std::move(buffer)) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  std::shared_ptr<Device> device();
  int64_t size() const { return size_; }
  /// Its buffer on `device`, to which it moves, through the host, if it is on another.
  BufferPtr buffer_on(const std::shared_ptr<Device>& device);
  /// Whether the range shares no word with the rest. Kernels and copies can write only such a
  /// range.
  bool owns_words(int64_t offset, int64_t bytes) const {
    return offset % 4 == 0 && (bytes % 4 == 0 || offset + bytes == size_);
  }

  /// Waits for the device unless it `owns_words`.
  void upload(int64_t offset, std::span<const std::byte> data);
  Task download(int64_t offset, std::span<std::byte> data);
  /// The same, for bytes that have no `host_copy`.
  Task download(int64_t offset, int64_t bytes, MappedSink sink);
  /// The bytes, if they can be had without the device.
  HostBytes host_copy(int64_t offset, int64_t bytes);
  /// Tells that submitted work writes this range.
  void written(int64_t offset, int64_t bytes, Ticket ticket = {});

 private:
  /// A faster way to a range's current bytes.
  struct Shortcut {
    int64_t offset;
    int64_t bytes;
    Ticket ticket;
    HostBytes host;
  };

  void replace(Shortcut shortcut);
  Shortcut shortcut(int64_t offset, int64_t bytes);
  /// `data` is where `sink` puts the bytes, if that is the host's own memory.
  Task fetch(int64_t offset, int64_t bytes, MappedSink sink, std::span<std::byte> data);

  int64_t size_;
  std::mutex mutex_;
  std::shared_ptr<Memory> memory_;
  BufferPtr buffer_;
  std::vector<Shortcut> shortcuts_;
};

struct DeviceTensor {
  DType type = DType::f32;
  std::vector<int64_t> shape;
  std::shared_ptr<Allocation> allocation;  ///< may be null if the tensor is empty
  int64_t offset = 0;

  static DeviceTensor allocate(const std::shared_ptr<Memory>& memory, DType type,
                               std::vector<int64_t> shape);
  int64_t bytes() const;
  /// Waits for the device unless the host has a copy.
  Task read(HostBytes& into) const;
};

struct Location {
  std::shared_ptr<Allocation> allocation;
  int64_t offset = 0;
};

/// Goes through the host if the two are on different devices.
void copy_bytes(const Location& from, const Location& to, int64_t bytes);

inline bool overlap(const DeviceTensor& a, const DeviceTensor& b) {
  return a.allocation == b.allocation && a.offset < b.offset + b.bytes() &&
         b.offset < a.offset + a.bytes();
}

}  // namespace reprise
