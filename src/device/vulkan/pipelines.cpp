#include "device/vulkan/pipelines.h"

#include <array>
#include <cstring>

#include "device/shader_dump.h"

namespace reprise::vulkan {
namespace {

VkDescriptorType type_of(size_t binding, bool has_parameters) {
  return binding == 0 && has_parameters ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
                                        : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}

Owned<VkDescriptorSetLayout> set_layout_of(const ContextPtr& context,
                                           const shader::Source& source) {
  std::vector<VkDescriptorSetLayoutBinding> entries(source.bindings.size() +
                                                    (source.has_parameters ? 1 : 0));
  for (uint32_t i = 0; i < entries.size(); ++i)
    entries[i] = {i, type_of(i, source.has_parameters), 1, VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = static_cast<uint32_t>(entries.size()),
      .pBindings = entries.data()};
  const DeviceApi& vk = context->api();
  return {context, vk.vkCreateDescriptorSetLayout, vk.vkDestroyDescriptorSetLayout, info,
          "build a pipeline"};
}

/// What the driver's compiler says of a pipeline, such as its registers and spills: a line each.
std::string statistics_of(const Context& context, VkPipeline pipeline) {
  const VkPipelineExecutableInfoKHR which{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, nullptr,
                                          pipeline};
  const VkPipelineExecutableStatisticKHR blank{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
  std::string text;
  for (const auto& [type, next, name, description, format, value] : list_of(
           blank, context.api().vkGetPipelineExecutableStatisticsKHR, context.device(), &which)) {
    const std::array spellings{cat(value.b32), cat(value.i64), cat(value.u64), cat(value.f64)};
    text += cat(std::string_view(name), ": ", spellings.at(format), '\n');
  }
  return text;
}

}  // namespace

VulkanPipeline::VulkanPipeline(const ContextPtr& context, const shader::Source& source,
                               bool checked, VkPipelineCache cache, bool& compiled)
    : has_parameters(source.has_parameters),
      bindings(source.bindings),
      set_layout(set_layout_of(context, source)),
      layout(context, context->api().vkCreatePipelineLayout, context->api().vkDestroyPipelineLayout,
             VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .setLayoutCount = 1,
                                        .pSetLayouts = &set_layout.get()},
             "build a pipeline"),
      handle(context, context->api().vkDestroyPipeline) {
  const DeviceApi& vk = context->api();
  std::vector<uint32_t> code(source.code.size() / sizeof(uint32_t));
  std::memcpy(code.data(), source.code.data(), code.size() * sizeof(uint32_t));
  const Owned<VkShaderModule> module(
      context, vk.vkCreateShaderModule, vk.vkDestroyShaderModule,
      VkShaderModuleCreateInfo{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                               .codeSize = code.size() * sizeof(uint32_t),
                               .pCode = code.data()},
      "compile a shader");
  const VkPipelineRobustnessCreateInfoEXT bounds{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO_EXT,
      .storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS_EXT,
      .uniformBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS_EXT};
  VkPipelineCreationFeedback feedback{};
  const VkPipelineCreationFeedbackCreateInfo ask{
      VK_STRUCTURE_TYPE_PIPELINE_CREATION_FEEDBACK_CREATE_INFO,
      checked && context->origin().checks_bounds ? &bounds : nullptr, &feedback};
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .pNext = &ask,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = layout.get()};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<uint32_t>(source.subgroup)};
  if (source.subgroup > 0) {
    info.stage.pNext = &subgroup;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  const bool reports = context->origin().reports_statistics;
  if (reports) info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  context->check(
      vk.vkCreateComputePipelines(context->device(), cache, 1, &info, nullptr, handle.put()),
      "build a pipeline");
  if (reports) dump_statistics(source, statistics_of(*context, handle.get()));
  compiled =
      (feedback.flags & VK_PIPELINE_CREATION_FEEDBACK_APPLICATION_PIPELINE_CACHE_HIT_BIT) == 0;
}

DescriptorSet::DescriptorSet(std::shared_ptr<DescriptorPools> pools,
                             std::shared_ptr<VulkanPipeline> pipeline,
                             std::vector<BlockRange> ranges)
    : pipeline(std::move(pipeline)), ranges(std::move(ranges)), pools_(std::move(pools)) {
  std::vector<VkDescriptorBufferInfo> buffers(this->ranges.size());
  std::vector<VkWriteDescriptorSet> writes(buffers.size());
  allocate();
  for (uint32_t i = 0; i < buffers.size(); ++i) {
    const BlockRange& range = this->ranges[i];
    buffers[i] = {range.block->handle(), static_cast<VkDeviceSize>(range.offset),
                  static_cast<VkDeviceSize>(range.size)};
    writes[i] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                 .dstSet = handle_,
                 .dstBinding = i,
                 .descriptorCount = 1,
                 .descriptorType = type_of(i, this->pipeline->has_parameters),
                 .pBufferInfo = &buffers[i]};
  }
  const Context& context = *pools_->context_;
  context.api().vkUpdateDescriptorSets(context.device(), static_cast<uint32_t>(writes.size()),
                                       writes.data(), 0, nullptr);
}

void DescriptorSet::allocate() {
  constexpr uint32_t kSets = 512;
  DescriptorPools& all = *pools_;
  const DeviceApi& vk = all.context_->api();
  const std::lock_guard lock(all.mutex_);
  const auto take_from = [&](size_t pool) {
    all.roomy_ = pool;
    pool_ = all.pools_[pool].get();
    const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                           pool_, 1, &pipeline->set_layout.get()};
    return vk.vkAllocateDescriptorSets(all.context_->device(), &info, &handle_);
  };
  for (size_t tried = 0, first = all.roomy_; tried < all.pools_.size(); ++tried) {
    if (take_from((first + tried) % all.pools_.size()) == VK_SUCCESS) return;
  }
  const std::array sizes{VkDescriptorPoolSize{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, kSets},
                         VkDescriptorPoolSize{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 8 * kSets}};
  const VkDescriptorPoolCreateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                        nullptr,
                                        VK_DESCRIPTOR_POOL_CREATE_FREE_DESCRIPTOR_SET_BIT,
                                        kSets,
                                        static_cast<uint32_t>(sizes.size()),
                                        sizes.data()};
  all.pools_.emplace_back(all.context_, vk.vkCreateDescriptorPool, vk.vkDestroyDescriptorPool, info,
                          "bind buffers");
  all.context_->check(take_from(all.pools_.size() - 1), "bind buffers");
}

DescriptorSet::~DescriptorSet() {
  const Context& context = *pools_->context_;
  if (context.is_forked()) return;
  const std::lock_guard lock(pools_->mutex_);
  context.api().vkFreeDescriptorSets(context.device(), pool_, 1, &handle_);
}

}  // namespace reprise::vulkan
