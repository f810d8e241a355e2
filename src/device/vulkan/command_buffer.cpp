#include "device/vulkan/command_buffer.h"

#include <array>

namespace reprise::vulkan {
namespace {

constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kTransfer = VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr size_t kMostSparePools = 32;

Hazards::Use use_of(const BlockRange& range, bool writes) {
  return {range.block.get(), range.offset, range.size, writes};
}

}  // namespace

CommandPools::Pool::Pool(const ContextPtr& context)
    : handle(context, context->api().vkCreateCommandPool, context->api().vkDestroyCommandPool,
             VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = context->origin().family},
             "encode commands") {
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                         handle.get(), VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  context->check(context->api().vkAllocateCommandBuffers(context->device(), &info, &commands),
                 "encode commands");
}

CommandBuffer::CommandBuffer(std::shared_ptr<CommandPools> pools, bool reusable)
    : pools_(std::move(pools)), vk_(pools_->context_->api()) {
  if (const std::lock_guard lock(pools_->mutex_); !pools_->spare_.empty()) {
    pool_ = std::move(pools_->spare_.back());
    pools_->spare_.pop_back();
  }
  if (!pool_) pool_ = std::make_unique<CommandPools::Pool>(pools_->context_);
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                      reusable ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                                               : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  pools_->context_->check(vk_.vkBeginCommandBuffer(handle(), &info), "encode commands");
}

CommandBuffer::~CommandBuffer() {
  const Context& context = *pools_->context_;
  if (context.is_forked() ||
      vk_.vkResetCommandPool(context.device(), pool_->handle.get(), 0) != VK_SUCCESS)
    return;
  const std::lock_guard lock(pools_->mutex_);
  if (pools_->spare_.size() < kMostSparePools) pools_->spare_.push_back(std::move(pool_));
}

void CommandBuffer::barrier(VkPipelineStageFlags from, VkPipelineStageFlags to,
                            VkAccessFlags access) {
  const VkAccessFlags written =
      ((from & kCompute) != 0 ? VK_ACCESS_SHADER_WRITE_BIT : VK_ACCESS_NONE) |
      ((from & kTransfer) != 0 ? VK_ACCESS_TRANSFER_WRITE_BIT : VK_ACCESS_NONE);
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, written, access};
  vk_.vkCmdPipelineBarrier(handle(), from, to, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

/// Hazards are followed within a run of dispatches, or of transfers. Each run waits for all before
/// it.
void CommandBuffer::order(VkPipelineStageFlags stage, std::span<const Hazards::Use> uses) {
  constexpr VkAccessFlags kByShaders = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
  if (stage != stage_) {
    hazards_.clear();
    barrier(kCompute | kTransfer, stage,
            stage == kCompute ? kByShaders | VK_ACCESS_UNIFORM_READ_BIT
                              : VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
    stage_ = stage;
  }
  if (hazards_.add(uses))
    barrier(stage, stage,
            stage == kCompute ? kByShaders
                              : VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
}

void CommandBuffer::dispatch(const std::shared_ptr<DescriptorSet>& set, int64_t groups,
                             const std::string& label) {
  const Context& context = *pools_->context_;
  const VulkanPipeline& pipeline = *set->pipeline;
  std::vector<Hazards::Use> uses(pipeline.bindings.size());
  for (size_t i = 0; i < uses.size(); ++i)
    uses[i] = use_of(set->ranges[i + (pipeline.has_parameters ? 1 : 0)],
                     pipeline.bindings[i] == shader::Access::write);
  order(kCompute, uses);
  keep(set);

  const bool labelled = !label.empty() && context.has_labels();
  if (labelled) {
    const std::string text = valid_utf8(label);
    const VkDebugUtilsLabelEXT info{VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT, nullptr, text.c_str()};
    vkCmdBeginDebugUtilsLabelEXT(handle(), &info);
  }
  vk_.vkCmdBindPipeline(handle(), VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle.get());
  vk_.vkCmdBindDescriptorSets(handle(), VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout.get(), 0, 1,
                              &set->handle(), 0, nullptr);
  const auto [x, y, z] = grid_of(groups, context.capabilities().limits);
  vk_.vkCmdDispatch(handle(), x, y, z);
  if (labelled) vkCmdEndDebugUtilsLabelEXT(handle());
}

void CommandBuffer::copy(const BlockRange& from, const BlockPtr& to, int64_t offset) {
  if (from.size == 0) return;
  order(kTransfer, std::array{use_of(from, false), use_of({to, offset, from.size}, true)});
  keep(from.block);
  keep(to);
  if (to->place() == Block::Place::readback) results_.push_back(to.get());
  const VkBufferCopy region{static_cast<VkDeviceSize>(from.offset),
                            static_cast<VkDeviceSize>(offset),
                            static_cast<VkDeviceSize>(from.size)};
  vk_.vkCmdCopyBuffer(handle(), from.block->handle(), to->handle(), 1, &region);
}

void CommandBuffer::clear(const BlockRange& range) {
  order(kTransfer, std::array{use_of(range, true)});
  keep(range.block);
  vk_.vkCmdFillBuffer(handle(), range.block->handle(), range.offset, range.size, 0);
}

void CommandBuffer::end() {
  if (pools_->context_->capabilities().unified_memory) {
    barrier(kCompute | kTransfer, VK_PIPELINE_STAGE_HOST_BIT,
            VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  } else if (!results_.empty()) {
    barrier(kTransfer, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  }
  hazards_ = {};
  pools_->context_->check(vk_.vkEndCommandBuffer(handle()), "encode commands");
}

}  // namespace reprise::vulkan
