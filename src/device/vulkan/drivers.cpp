// On the same driver, the Vulkan backend differs from WebGPU by command buffers that are encoded
// once, subgroups, a compute queue and a pipeline cache, and it survives a reset of the GPU. WebGPU
// has wgpu's workarounds for drivers' faults. Only NVIDIA's row rests on measurement.
#include "device/vulkan/drivers.h"

#include <array>

#include "base/contains.h"

namespace reprise::vulkan {
namespace {

using Device = VkPhysicalDeviceVulkan13Properties;

bool any(const Device&) { return true; }
/// This instruction came with the matrix instructions.
bool is_rdna3_or_later(const Device& device) {
  return device.integerDotProduct4x8BitPackedMixedSignednessAccelerated == VK_TRUE;
}
/// Earlier designs also have subgroups of 8.
bool is_xe2_or_later(const Device& device) { return device.minSubgroupSize >= 16; }

struct Row {
  std::array<VkDriverId, 3> drivers;
  bool (*applies)(const Device&);
  DriverPolicy policy;
};

constexpr std::array kNvidia{VK_DRIVER_ID_NVIDIA_PROPRIETARY, VK_DRIVER_ID_MESA_NVK, VkDriverId{}};
constexpr std::array kAmd{VK_DRIVER_ID_AMD_PROPRIETARY, VK_DRIVER_ID_AMD_OPEN_SOURCE,
                          VK_DRIVER_ID_MESA_RADV};
constexpr std::array kIntel{VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS,
                            VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, VkDriverId{}};

/// The first that applies is taken.
constexpr std::array kRows{
    Row{kNvidia,
        any,
        {true, true, 0, "Vulkan reaches NVIDIA's tensor cores, and is faster without them too"}},
    Row{kAmd,
        is_rdna3_or_later,
        {true, true, 32, "Vulkan reaches the matrix units of RDNA 3 and later"}},
    Row{kAmd,
        any,
        {true, false, 32,
         "Vulkan survives the driver's resets; before RDNA 3 a reported matrix unit is emulated"}},
    Row{kIntel,
        is_xe2_or_later,
        {true, true, 16, "Vulkan reaches the XMX matrix units of Xe2 and later"}},
    Row{kIntel,
        any,
        {true, false, 16,
         "Vulkan gives subgroups and cheaper replays; matrix units before Xe2 are reported to be "
         "slower"}},
    Row{{VK_DRIVER_ID_MESA_LLVMPIPE},
        any,
        {true, true, 0, "lavapipe gets what most GPUs get, so that tests on it cover them"}},
    Row{{VK_DRIVER_ID_MOLTENVK, VK_DRIVER_ID_MESA_KOSMICKRISP, VK_DRIVER_ID_MESA_DOZEN},
        any,
        {false, true, 0,
         "this driver is a layer over Metal or D3D12, so Vulkan is no closer to the GPU"}},
    Row{{VK_DRIVER_ID_QUALCOMM_PROPRIETARY, VK_DRIVER_ID_ARM_PROPRIETARY,
         VK_DRIVER_ID_IMAGINATION_PROPRIETARY},
        any,
        {false, true, 0,
         "wgpu works around faults of mobile drivers, and Vulkan is not known to be faster"}},
};
constexpr DriverPolicy kOthers{false, true, 0, "Vulkan is not known to be faster on this driver"};

}  // namespace

const DriverPolicy& policy_for(VkDriverId driver, const Device& device) {
  const auto found = std::ranges::find_if(
      kRows, [&](const Row& row) { return contains(row.drivers, driver) && row.applies(device); });
  return found == kRows.end() || driver == VkDriverId{} ? kOthers : found->policy;
}

}  // namespace reprise::vulkan
