// Vulkan's functions, from the system's loader, which is loaded when it is first asked for.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <string_view>
#include <vector>

namespace reprise::vulkan {

// clang-format off
#define REPRISE_VULKAN_GLOBAL_FUNCTIONS(X) \
  X(vkCreateInstance) X(vkEnumerateInstanceExtensionProperties) X(vkEnumerateInstanceVersion)
#define REPRISE_VULKAN_INSTANCE_FUNCTIONS(X) \
  X(vkCmdBeginDebugUtilsLabelEXT) X(vkCmdEndDebugUtilsLabelEXT) X(vkCreateDevice) \
  X(vkDestroySurfaceKHR) X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) \
  X(vkGetDeviceProcAddr) X(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR) \
  X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceProperties) \
  X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceQueueFamilyProperties) \
  X(vkGetPhysicalDeviceSurfaceCapabilitiesKHR) X(vkGetPhysicalDeviceSurfaceFormatsKHR) \
  X(vkGetPhysicalDeviceSurfacePresentModesKHR) X(vkGetPhysicalDeviceSurfaceSupportKHR) \
  X(vkSetDebugUtilsObjectNameEXT)
#define REPRISE_VULKAN_DEVICE_FUNCTIONS(X) \
  X(vkAcquireNextImageKHR) X(vkAllocateCommandBuffers) X(vkAllocateDescriptorSets) \
  X(vkBeginCommandBuffer) X(vkCmdBindDescriptorSets) X(vkCmdBindPipeline) X(vkCmdCopyBuffer) \
  X(vkCmdDispatch) X(vkCmdFillBuffer) X(vkCmdPipelineBarrier) X(vkCmdResetQueryPool) \
  X(vkCmdWriteTimestamp) X(vkCreateCommandPool) X(vkCreateComputePipelines) \
  X(vkCreateDescriptorPool) X(vkCreateDescriptorSetLayout) X(vkCreateFence) \
  X(vkCreatePipelineCache) X(vkCreatePipelineLayout) X(vkCreateQueryPool) X(vkCreateSemaphore) \
  X(vkCreateShaderModule) X(vkCreateSwapchainKHR) X(vkDestroyCommandPool) \
  X(vkDestroyDescriptorPool) X(vkDestroyDescriptorSetLayout) X(vkDestroyDevice) X(vkDestroyFence) \
  X(vkDestroyPipeline) X(vkDestroyPipelineCache) X(vkDestroyPipelineLayout) X(vkDestroyQueryPool) \
  X(vkDestroySemaphore) X(vkDestroyShaderModule) X(vkDestroySwapchainKHR) X(vkEndCommandBuffer) \
  X(vkFreeDescriptorSets) X(vkGetDeviceQueue) X(vkGetPipelineCacheData) \
  X(vkGetPipelineExecutableStatisticsKHR) X(vkGetQueryPoolResults) X(vkGetSemaphoreCounterValue) \
  X(vkGetSwapchainImagesKHR) X(vkMergePipelineCaches) X(vkQueuePresentKHR) X(vkQueueSubmit) \
  X(vkQueueWaitIdle) X(vkResetCommandPool) X(vkResetFences) X(vkUpdateDescriptorSets) \
  X(vkWaitForFences) X(vkWaitSemaphores)
// clang-format on

// A function of an extension that is not there is null.
// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming): they are Vulkan's names
#define REPRISE_DECLARE(name) inline PFN_##name name;
REPRISE_DECLARE(vkGetInstanceProcAddr)
REPRISE_VULKAN_GLOBAL_FUNCTIONS(REPRISE_DECLARE)
REPRISE_VULKAN_INSTANCE_FUNCTIONS(REPRISE_DECLARE)
#undef REPRISE_DECLARE

struct DeviceApi {
#define REPRISE_DECLARE(name) PFN_##name name;
  REPRISE_VULKAN_DEVICE_FUNCTIONS(REPRISE_DECLARE)
#undef REPRISE_DECLARE
};
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

/// False if the system has no loader.
bool load_global_functions();
/// They are the loader's own entries, which serve later instances too.
void load_instance_functions(VkInstance instance);
DeviceApi device_functions(VkDevice device);

/// Fails if `result` is an error.
void check_result(VkResult result, std::string_view action);

/// The answer of a call that takes a count and an array last, and is made twice.
template <class Item, class Function, class... Arguments>
std::vector<Item> list_of(const Item& blank, Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count, blank);
  if (count > 0) function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

inline bool has_extension(const std::vector<VkExtensionProperties>& list, std::string_view name) {
  return std::ranges::any_of(list, [&](const auto& item) { return item.extensionName == name; });
}

}  // namespace reprise::vulkan
