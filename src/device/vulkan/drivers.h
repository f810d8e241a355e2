// Which drivers `backend=auto` reaches through Vulkan, and which get their matrix units.
#pragma once

#include "device/vulkan/api.h"

namespace reprise::vulkan {

struct DriverPolicy {
  bool preferred;  ///< over WebGPU
  bool matrices;   ///< the ones that it reports are worth using
  /// The size to ask for, where the device has it. Zero takes the driver's own.
  uint32_t subgroup;
  const char* reason;
};

const DriverPolicy& policy_for(VkDriverId driver, const VkPhysicalDeviceVulkan13Properties& device);

}  // namespace reprise::vulkan
