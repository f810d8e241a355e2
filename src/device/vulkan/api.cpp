#include "device/vulkan/api.h"

#include "base/error.h"
#include "base/platform.h"

namespace reprise::vulkan {

#define REPRISE_LOAD(name) \
  name = reinterpret_cast<PFN_##name>(vkGetInstanceProcAddr(instance, #name));

bool load_global_functions() {
  constexpr const char* kLoader = by_system("libvulkan.so.1", "vulkan-1.dll", "libvulkan.1.dylib");
  const std::optional<SharedLibrary> loader = SharedLibrary::from_system(kLoader);
  if (!loader) return false;
  vkGetInstanceProcAddr =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(loader->symbol("vkGetInstanceProcAddr"));
  VkInstance instance{};
  REPRISE_VULKAN_GLOBAL_FUNCTIONS(REPRISE_LOAD)
  return true;
}

void load_instance_functions(VkInstance instance){REPRISE_VULKAN_INSTANCE_FUNCTIONS(REPRISE_LOAD)}
#undef REPRISE_LOAD

DeviceApi device_functions(VkDevice device) {
#define REPRISE_LOAD(name) reinterpret_cast<PFN_##name>(vkGetDeviceProcAddr(device, #name)),
  return {REPRISE_VULKAN_DEVICE_FUNCTIONS(REPRISE_LOAD)};
#undef REPRISE_LOAD
}

void check_result(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  const bool is_full =
      result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY;
  fail(Fault::device, "the device failed to ", action, ": ", is_full ? "out of memory, " : "",
       "Vulkan error ", static_cast<int>(result));
}

}  // namespace reprise::vulkan
