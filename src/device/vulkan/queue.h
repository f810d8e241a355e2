// The device's one queue. It keeps submitted work alive until that is done, and holds writes back
// for the next submit.
#pragma once

#include <deque>
#include <map>

#include "device/timeline.h"
#include "device/vulkan/command_buffer.h"

namespace reprise::vulkan {

class Queue : public Resource {
 public:
  explicit Queue(const ContextPtr& context);
  ~Queue() override;

  const ContextPtr context;
  const std::shared_ptr<CommandPools> command_pools;
  Timeline timeline;

  /// If there is no room, it waits for the work that may be holding dropped blocks, and tries
  /// again.
  BlockPtr allocate(int64_t size, Block::Place place);
  /// See `Device::write`.
  void write(const BlockPtr& target, int64_t offset, std::span<const std::byte> data);
  /// For a new block.
  void clear(const BlockPtr& target);
  /// Submits the writes, and then `commands` unless they are null. Returns the submit's number.
  uint64_t submit(const CommandBufferPtr& commands);
  VkResult present(const VkPresentInfoKHR& info);

  /// Neither holds a lock. The first answers sooner, and the second leaves the core to others.
  void wait(uint64_t submit);
  void sleep_until(uint64_t submit);

 private:
  struct Write {
    BlockPtr staging;  ///< null to write zeros
    BlockRange target;
  };
  struct Submit {
    uint64_t number;
    std::vector<CommandBufferPtr> commands;
    std::vector<BlockPtr> staging;
  };

  /// Whether the block is in unified memory, and no work that might use it is left.
  bool host_may_write(Block& target);
  void write_piece(const BlockPtr& target, int64_t offset, std::span<const std::byte> data);
  BlockPtr take_staging(int64_t bytes);
  void hold(Write write);
  uint64_t completed() const;
  /// With the lock held.
  void release_completed();

  std::shared_ptr<Allocator> allocator_;
  VkQueue handle_{};
  Owned<VkSemaphore> progress_;  ///< counts completed submits
  /// The last that a wait has seen end. A driver that only compiles never moves the semaphore.
  std::atomic<uint64_t> waited_for_ = 0;
  std::mutex mutex_;
  uint64_t submitted_ = 0;
  std::vector<Write> held_;
  int64_t held_bytes_ = 0;
  std::deque<Submit> running_;
  int64_t running_bytes_ = 0;  ///< of staging
  std::multimap<int64_t, BlockPtr> spare_;
  int64_t spare_bytes_ = 0;
};

}  // namespace reprise::vulkan
