// Command buffers, with barriers only before the commands that depend on earlier ones.
#pragma once

#include "device/hazards.h"
#include "device/vulkan/pipelines.h"

namespace reprise::vulkan {

/// A pool serves one thread at a time, so each command buffer has its own. They are used again,
/// since they are slow to make.
class CommandPools {
 public:
  explicit CommandPools(ContextPtr context) : context_(std::move(context)) {}

 private:
  friend class CommandBuffer;
  struct Pool {
    explicit Pool(const ContextPtr& context);
    Owned<VkCommandPool> handle;
    VkCommandBuffer commands{};
  };

  ContextPtr context_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Pool>> spare_;
};

/// It keeps alive all that its commands name. Its first command waits for all earlier submits.
class CommandBuffer : public Resource {
 public:
  CommandBuffer(std::shared_ptr<CommandPools> pools, bool reusable);
  ~CommandBuffer() override;

  void dispatch(const std::shared_ptr<DescriptorSet>& set, int64_t groups,
                const std::string& label);
  void copy(const BlockRange& from, const BlockPtr& to, int64_t offset);
  void clear(const BlockRange& range);
  void keep(std::shared_ptr<const void> object) { kept_.push_back(std::move(object)); }
  void end();

  const VkCommandBuffer& handle() const { return pool_->commands; }
  /// The readback blocks that it writes.
  const std::vector<Block*>& results() const { return results_; }

 private:
  void order(VkPipelineStageFlags stage, std::span<const Hazards::Use> uses);
  void barrier(VkPipelineStageFlags from, VkPipelineStageFlags to, VkAccessFlags access);

  std::shared_ptr<CommandPools> pools_;
  const DeviceApi& vk_;
  std::unique_ptr<CommandPools::Pool> pool_;
  std::vector<std::shared_ptr<const void>> kept_;
  std::vector<Block*> results_;
  Hazards hazards_;
  VkPipelineStageFlags stage_ = 0;  ///< of the last command
};
using CommandBufferPtr = std::shared_ptr<CommandBuffer>;

}  // namespace reprise::vulkan
