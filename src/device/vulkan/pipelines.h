// Pipelines, and the descriptor sets that give them their buffers.
#pragma once

#include <deque>

#include "device/vulkan/memory.h"

namespace reprise::vulkan {

class VulkanPipeline final : public Pipeline {
 public:
  /// `compiled` is set unless the driver found it in the cache.
  VulkanPipeline(const ContextPtr& context, const shader::Source& source, bool checked,
                 VkPipelineCache cache, bool& compiled);

  const bool has_parameters;
  const std::vector<shader::Access> bindings;
  const Owned<VkDescriptorSetLayout> set_layout;
  const Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> handle;
};

class DescriptorPools {
 public:
  explicit DescriptorPools(ContextPtr context) : context_(std::move(context)) {}

 private:
  friend class DescriptorSet;
  ContextPtr context_;
  std::mutex mutex_;
  std::deque<Owned<VkDescriptorPool>> pools_;
  size_t roomy_ = 0;  ///< the pool to try first
};

struct BlockRange {
  BlockPtr block;
  int64_t offset;
  int64_t size;
};

/// It keeps its pipeline and its blocks alive.
class DescriptorSet : public Resource {
 public:
  DescriptorSet(std::shared_ptr<DescriptorPools> pools, std::shared_ptr<VulkanPipeline> pipeline,
                std::vector<BlockRange> ranges);
  ~DescriptorSet() override;

  const VkDescriptorSet& handle() const { return handle_; }

  const std::shared_ptr<VulkanPipeline> pipeline;
  const std::vector<BlockRange> ranges;

 private:
  void allocate();

  std::shared_ptr<DescriptorPools> pools_;
  VkDescriptorPool pool_{};
  VkDescriptorSet handle_{};
};

}  // namespace reprise::vulkan
