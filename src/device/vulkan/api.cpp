#define VOLK_IMPLEMENTATION
#include "device/vulkan/api.h"

#include "base/error.h"

namespace reprise::vulkan {

void check_result(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  const bool is_full =
      result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY;
  fail(Fault::device, "the device failed to ", action, ": ", is_full ? "out of memory, " : "",
       "Vulkan error ", static_cast<int>(result));
}

}  // namespace reprise::vulkan
