#include "device/vulkan/context.h"

#include <utility>

namespace reprise::vulkan {

Context::Context(const Origin& origin, Capabilities capabilities)
    : origin_(origin), capabilities_(std::move(capabilities)) {
  const Limits& limits = capabilities_.limits;
  const VkBool32 halves = limits.f16 ? VK_TRUE : VK_FALSE;
  // Vulkan 1.3 requires all that is asked for here without a condition.
  VkPhysicalDeviceVulkan11Features v11{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
      .storageBuffer16BitAccess = halves};
  VkPhysicalDeviceVulkan12Features v12{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .pNext = &v11,
      .shaderFloat16 = halves,
      .shaderInt8 = limits.matrix.i8 ? VK_TRUE : VK_FALSE,
      .timelineSemaphore = VK_TRUE,
      .vulkanMemoryModel = VK_TRUE,
      .vulkanMemoryModelDeviceScope = VK_TRUE};
  VkPhysicalDeviceVulkan13Features v13{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
      .pNext = &v12,
      .subgroupSizeControl = VK_TRUE,
      .computeFullSubgroups = VK_TRUE,
      .shaderIntegerDotProduct = VK_TRUE,
      .maintenance4 = VK_TRUE};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR, nullptr, VK_TRUE};
  VkPhysicalDevicePipelineRobustnessFeaturesEXT bounds{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_ROBUSTNESS_FEATURES_EXT, nullptr, VK_TRUE};
  std::vector<const char*> extensions;
  if (limits.matrix) {
    extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    matrices.pNext = std::exchange(v13.pNext, &matrices);
  }
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloats{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR,
      .shaderBFloat16Type = VK_TRUE,
      .shaderBFloat16CooperativeMatrix = VK_TRUE};
  if (limits.matrix.bf16) {
    extensions.push_back(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
    bfloats.pNext = std::exchange(v13.pNext, &bfloats);
  }
  if (origin.checks_bounds) {
    extensions.push_back(VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME);
    bounds.pNext = std::exchange(v13.pNext, &bounds);
  }
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, nullptr,
      VK_TRUE};
  if (origin.reports_statistics) {
    extensions.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
    statistics.pNext = std::exchange(v13.pNext, &statistics);
  }
  if (origin.presents) extensions.push_back(VK_KHR_SWAPCHAIN_EXTENSION_NAME);

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = origin.family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &v13,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  check_result(vkCreateDevice(origin.adapter, &info, nullptr, &device_),
               cat("open the adapter ", capabilities_.name));
  api_ = device_functions(device_);
}

Context::~Context() {
  if (!is_forked()) api_.vkDestroyDevice(device_, nullptr);
}

void Context::check(VkResult result, std::string_view action) {
  if (result == VK_ERROR_DEVICE_LOST) {
    lose(cat("the driver said so when asked to ", action));
    check();
  }
  check_result(result, action);
}

}  // namespace reprise::vulkan
