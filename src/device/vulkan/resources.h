// The objects of the device interface. Each shares its Vulkan object with the submitted work that
// still needs it.
#pragma once

#include "device/vulkan/queue.h"

namespace reprise::vulkan {

class VulkanBuffer final : public Buffer {
 public:
  VulkanBuffer(std::shared_ptr<Queue> queue, BlockPtr block)
      : Buffer(block->size()), queue_(std::move(queue)), block_(std::move(block)) {}

  static const BlockPtr& block(const Buffer& buffer) {
    return static_cast<const VulkanBuffer&>(buffer).block_;
  }
  static BlockRange range(const BufferRange& range) {
    return {block(*range.buffer), range.offset, range.size};
  }

  std::span<const std::byte> map() override {
    queue_->context->check();
    if (!mapped_) queue_->wait(block_->writer);
    mapped_ = true;
    return block_->bytes();
  }
  void unmap() override { mapped_ = false; }

 private:
  std::shared_ptr<Queue> queue_;
  BlockPtr block_;
  bool mapped_ = false;
};

struct VulkanBindings final : Bindings {
  std::shared_ptr<DescriptorSet> set;
  std::vector<BufferRange> ranges;
};

std::unique_ptr<Recording> make_recording(std::shared_ptr<Queue> queue,
                                          std::vector<Command> commands);
std::unique_ptr<Presenter> make_presenter(std::shared_ptr<Queue> queue);

}  // namespace reprise::vulkan
