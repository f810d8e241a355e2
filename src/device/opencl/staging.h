// Pinned host memory, which a device reads and writes at the speed of its bus and without making
// the host wait. Pinning is slow, so blocks are used again.
#pragma once

#include <deque>
#include <map>
#include <span>

#include "device/opencl/context.h"

namespace reprise::opencl {

class Staging {
 public:
  /// A buffer that stays mapped, and serves only as the host's side of transfers.
  struct Block {
    struct Unmapper {
      cl_command_queue queue;
      cl_mem memory;
      void operator()(std::byte* data) const;
    };

    MemoryHandle memory;
    std::unique_ptr<std::byte, Unmapper> data;
    size_t size = 0;
    EventHandle transfer;  ///< the last, unless it is known to have ended
  };

  explicit Staging(std::shared_ptr<Context> context);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  Context& context() const { return *context_; }
  /// At least `bytes`. It must be given back, since its transfer may outlast its user.
  Block take(size_t bytes);
  void give_back(Block block) noexcept;

  /// Takes a copy of `data`, fills its last word with zeros, and starts to send it.
  void upload(cl_mem buffer, size_t offset, std::span<const std::byte> data);

 private:
  Block pin(size_t size);
  void keep(Block block);

  std::shared_ptr<Context> context_;
  QueueHandle queue_;  ///< only maps, which would otherwise wait for the kernels before them
  std::mutex mutex_;
  std::deque<Block> busy_;  ///< oldest first
  size_t busy_bytes_ = 0;
  std::multimap<size_t, Block> spare_;
  size_t spare_bytes_ = 0;
};

}  // namespace reprise::opencl
