// A Vulkan driver that hands every call to the one in REAL_DRIVER, and can report a lost device.
// test_driver_loss.py builds it, and sets its variables.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vk_icd.h>

// While one is 1, those calls answer VK_ERROR_DEVICE_LOST.
_Atomic int at_submit, at_wait;

static PFN_vkGetDeviceProcAddr real_device_function;
static PFN_vkQueueSubmit real_submit;
static PFN_vkWaitForFences real_wait_for_fences;
static PFN_vkWaitSemaphores real_wait_for_semaphores;
static PFN_vkGetSemaphoreCounterValue real_poll;

static void* real(const char* name) {
  return dlsym(dlopen(getenv("REAL_DRIVER"), RTLD_NOW | RTLD_NODELETE), name);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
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

static PFN_vkVoidFunction device_function(VkDevice device, const char* name) {
  const PFN_vkVoidFunction found = real_device_function(device, name);
  if (found == NULL) return NULL;
  if (strcmp(name, "vkGetDeviceProcAddr") == 0) return (PFN_vkVoidFunction)device_function;
  if (strcmp(name, "vkQueueSubmit") == 0) {
    real_submit = (PFN_vkQueueSubmit)found;
    return (PFN_vkVoidFunction)submit;
  }
  if (strcmp(name, "vkWaitForFences") == 0) {
    real_wait_for_fences = (PFN_vkWaitForFences)found;
    return (PFN_vkVoidFunction)wait_for_fences;
  }
  if (strcmp(name, "vkWaitSemaphores") == 0 || strcmp(name, "vkWaitSemaphoresKHR") == 0) {
    real_wait_for_semaphores = (PFN_vkWaitSemaphores)found;
    return (PFN_vkVoidFunction)wait_for_semaphores;
  }
  if (strcmp(name, "vkGetSemaphoreCounterValue") == 0) {
    real_poll = (PFN_vkGetSemaphoreCounterValue)found;
    return (PFN_vkVoidFunction)poll;
  }
  return found;
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction found = ((PFN_vkGetInstanceProcAddr)real(__func__))(instance, name);
  if (found == NULL || strcmp(name, "vkGetDeviceProcAddr") != 0) return found;
  real_device_function = (PFN_vkGetDeviceProcAddr)found;
  return (PFN_vkVoidFunction)device_function;
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* name) {
  return ((PFN_vkGetInstanceProcAddr)real(__func__))(instance, name);
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  return ((PFN_vkNegotiateLoaderICDInterfaceVersion)real(__func__))(version);
}
