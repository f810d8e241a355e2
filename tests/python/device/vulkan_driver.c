// A Vulkan driver that hands every call to the one in REAL_DRIVER. It can report a lost device,
// pose as another maker's, and count what Metal limits. wrapped_driver.py builds it.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vk_icd.h>

// While one is 1, those calls answer VK_ERROR_DEVICE_LOST.
_Atomic int at_submit, at_wait;

// How many of the next devices fail to open.
_Atomic int refusals;
// The most that there have been at once.
_Atomic int most_unsubmitted, most_query_pools;

static _Atomic int unsubmitted, query_pools;
static PFN_vkBeginCommandBuffer real_begin;
static PFN_vkCreateQueryPool real_create_query_pool;
static PFN_vkDestroyQueryPool real_destroy_query_pool;
static PFN_vkCreateDevice real_create_device;
static PFN_vkGetPhysicalDeviceProperties real_properties;
static PFN_vkGetPhysicalDeviceProperties2 real_properties2;
static PFN_vkGetDeviceProcAddr real_device_function;
static PFN_vkQueueSubmit real_submit;
static PFN_vkWaitForFences real_wait_for_fences;
static PFN_vkWaitSemaphores real_wait_for_semaphores;
static PFN_vkGetSemaphoreCounterValue real_poll;

static void* real(const char* name) {
  return dlsym(dlopen(getenv("REAL_DRIVER"), RTLD_NOW | RTLD_NODELETE), name);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  for (uint32_t i = 0; i < count; ++i) unsubmitted -= (int)work[i].commandBufferCount;
  return at_submit ? VK_ERROR_DEVICE_LOST : real_submit(queue, count, work, fence);
}

// Work ends first, as it has on a device that was reset.
static VkResult wait_for_fences(VkDevice device, uint32_t count, const VkFence* fences,
                                VkBool32 all, uint64_t timeout) {
  const VkResult result = real_wait_for_fences(device, count, fences, all, timeout);
  return at_wait ? VK_ERROR_DEVICE_LOST : result;
}

static VkResult wait_for_semaphores(VkDevice device, const VkSemaphoreWaitInfo* info,
                                    uint64_t timeout) {
  const VkResult result = real_wait_for_semaphores(device, info, timeout);
  return at_wait ? VK_ERROR_DEVICE_LOST : result;
}

static VkResult poll(VkDevice device, VkSemaphore semaphore, uint64_t* value) {
  const VkResult result = real_poll(device, semaphore, value);
  return at_wait ? VK_ERROR_DEVICE_LOST : result;
}

static VkResult begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo* info) {
  if (++unsubmitted > most_unsubmitted) most_unsubmitted = unsubmitted;
  return real_begin(commands, info);
}

static VkResult create_query_pool(VkDevice device, const VkQueryPoolCreateInfo* info,
                                  const VkAllocationCallbacks* allocator, VkQueryPool* pool) {
  if (++query_pools > most_query_pools) most_query_pools = query_pools;
  return real_create_query_pool(device, info, allocator, pool);
}

static void destroy_query_pool(VkDevice device, VkQueryPool pool,
                               const VkAllocationCallbacks* allocator) {
  --query_pools;
  real_destroy_query_pool(device, pool, allocator);
}

static VkResult create_device(VkPhysicalDevice adapter, const VkDeviceCreateInfo* info,
                              const VkAllocationCallbacks* allocator, VkDevice* device) {
  if (refusals-- > 0) return VK_ERROR_INITIALIZATION_FAILED;
  return real_create_device(adapter, info, allocator, device);
}

// Replaces a number by the environment's, if that has one.
static void pose(uint32_t* number, const char* variable) {
  if (getenv(variable) != NULL) *number = (uint32_t)strtoul(getenv(variable), NULL, 0);
}

static void properties(VkPhysicalDevice adapter, VkPhysicalDeviceProperties* is) {
  real_properties(adapter, is);
  pose(&is->apiVersion, "POSE_VERSION");
  pose(&is->deviceID, "POSE_MODEL");
}

static void properties2(VkPhysicalDevice adapter, VkPhysicalDeviceProperties2* is) {
  real_properties2(adapter, is);
  for (VkBaseOutStructure* part = is->pNext; part != NULL; part = part->pNext) {
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)
      pose((uint32_t*)&((VkPhysicalDeviceVulkan12Properties*)part)->driverID, "POSE_DRIVER");
    if (part->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES) continue;
    VkPhysicalDeviceVulkan13Properties* newer = (VkPhysicalDeviceVulkan13Properties*)part;
    pose(&newer->minSubgroupSize, "POSE_SUBGROUP");
    pose(&newer->maxSubgroupSize, "POSE_SUBGROUP");
    pose(&newer->integerDotProduct4x8BitPackedMixedSignednessAccelerated, "POSE_MIXED_DOTS");
  }
}

// If `name` is that function or its extension's, keeps the real one and gives ours.
#define WRAP(function, real, ours)                                          \
  if (strcmp(name, #function) == 0 || strcmp(name, #function "KHR") == 0) { \
    real = (PFN_##function)found;                                           \
    return (PFN_vkVoidFunction)ours;                                        \
  }

static PFN_vkVoidFunction device_function(VkDevice device, const char* name) {
  const PFN_vkVoidFunction found = real_device_function(device, name);
  if (found == NULL) return NULL;
  if (strcmp(name, "vkGetDeviceProcAddr") == 0) return (PFN_vkVoidFunction)device_function;
  WRAP(vkQueueSubmit, real_submit, submit)
  WRAP(vkWaitForFences, real_wait_for_fences, wait_for_fences)
  WRAP(vkWaitSemaphores, real_wait_for_semaphores, wait_for_semaphores)
  WRAP(vkGetSemaphoreCounterValue, real_poll, poll)
  WRAP(vkBeginCommandBuffer, real_begin, begin)
  WRAP(vkCreateQueryPool, real_create_query_pool, create_query_pool)
  WRAP(vkDestroyQueryPool, real_destroy_query_pool, destroy_query_pool)
  return found;
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction found = ((PFN_vkGetInstanceProcAddr)real(__func__))(instance, name);
  if (found == NULL) return NULL;
  WRAP(vkGetDeviceProcAddr, real_device_function, device_function)
  WRAP(vkCreateDevice, real_create_device, create_device)
  WRAP(vkGetPhysicalDeviceProperties, real_properties, properties)
  WRAP(vkGetPhysicalDeviceProperties2, real_properties2, properties2)
  return found;
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* name) {
  return ((PFN_vkGetInstanceProcAddr)real(__func__))(instance, name);
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  return ((PFN_vkNegotiateLoaderICDInterfaceVersion)real(__func__))(version);
}
