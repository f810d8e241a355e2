// Loading Vulkan, and listing its adapters.
#include "device/vulkan/backend.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/platform.h"
#include "device/advice.h"
#include "device/renderdoc.h"
#include "device/shader_dump.h"
#include "device/vulkan/context.h"
#include "device/vulkan/drivers.h"

namespace reprise::vulkan {
namespace {

VkInstance make_instance() {
  const auto offered =
      list_of(VkExtensionProperties{}, vkEnumerateInstanceExtensionProperties, nullptr);
  std::vector<const char*> extensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                      VK_KHR_SURFACE_EXTENSION_NAME,
                                      kIsWindows ? "VK_KHR_win32_surface" : "VK_KHR_xcb_surface"};
  std::erase_if(extensions, [&](const char* name) { return !has_extension(offered, name); });
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Reprise",
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application,
                                  .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                  .ppEnabledExtensionNames = extensions.data()};
  VkInstance instance{};
  if (const VkResult result = vkCreateInstance(&info, nullptr, &instance); result != VK_SUCCESS)
    fail(Fault::device, "no Vulkan driver answered (error ", static_cast<int>(result), "). ",
         advice::kVulkan);
  return instance;
}

AdapterKind kind_of(VkPhysicalDeviceType type) {
  switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU:
      return AdapterKind::discrete;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU:
      return AdapterKind::integrated;
    case VK_PHYSICAL_DEVICE_TYPE_CPU:
      return AdapterKind::software;
    default:
      return AdapterKind::other;
  }
}

/// What an adapter says of itself. It is not copied, since its parts point at each other.
struct Report : Resource {
  explicit Report(VkPhysicalDevice adapter)
      : extensions(list_of(VkExtensionProperties{}, vkEnumerateDeviceExtensionProperties, adapter,
                           nullptr)) {
    if (has_extension(extensions, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME))
      can11.pNext = &matrices;
    if (has_extension(extensions, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME)) matrices.pNext = &bfloats;
    vkGetPhysicalDeviceProperties2(adapter, &is);
    vkGetPhysicalDeviceFeatures2(adapter, &can);
  }

  std::vector<VkExtensionProperties> extensions;
  VkPhysicalDeviceVulkan11Properties is11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties is12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
                                          &is11};
  VkPhysicalDeviceVulkan13Properties is13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES,
                                          &is12};
  VkPhysicalDeviceProperties2 is{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &is13};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloats{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
  VkPhysicalDeviceVulkan11Features can11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features can12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                         &can11};
  VkPhysicalDeviceFeatures2 can{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &can12};

  const DriverPolicy& policy() const { return policy_for(is12.driverID, is13); }
};

/// `Limits::subgroup`. A pipeline that shuffles asks for this size, and for full subgroups.
int subgroup_size(const Report& report) {
  constexpr uint64_t kWidestGroup = 256;  // of the kernels that shuffle
  const uint32_t wanted = report.policy().subgroup;
  const bool has_it =
      wanted >= std::max(report.is13.minSubgroupSize, 1U) && wanted <= report.is13.maxSubgroupSize;
  const uint32_t size = has_it ? wanted : report.is11.subgroupSize;
  const bool can_require =
      (report.is13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
      uint64_t{size} * report.is13.maxComputeWorkgroupSubgroups >= kWidestGroup;
  const bool shuffles =
      (report.is11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0;
  return can_require && shuffles ? static_cast<int>(size) : 1;
}

/// The largest shape that the kernels can use, if there is one.
MatrixUnit matrix_unit(const Origin& origin, const Report& report, uint32_t subgroup) {
  const auto query = vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR;
  if (report.matrices.cooperativeMatrix == VK_FALSE || query == nullptr ||
      !report.policy().matrices)
    return {};
  const VkCooperativeMatrixPropertiesKHR blank{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  const auto shapes = list_of(blank, query, origin.adapter);
  const auto offers = [&](const MatrixUnit& unit, MatrixType type) {
    constexpr std::array kOperands{VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_BFLOAT16_KHR,
                                   VK_COMPONENT_TYPE_SINT8_KHR};
    const VkComponentTypeKHR sums =
        type == MatrixType::i8 ? VK_COMPONENT_TYPE_SINT32_KHR : VK_COMPONENT_TYPE_FLOAT32_KHR;
    return std::ranges::any_of(shapes, [&](const auto& shape) {
      return shape.scope == VK_SCOPE_SUBGROUP_KHR &&
             shape.AType == kOperands.at(static_cast<size_t>(type)) && shape.BType == shape.AType &&
             shape.CType == sums && shape.ResultType == sums &&
             shape.saturatingAccumulation == VK_FALSE && std::cmp_equal(shape.MSize, unit.rows) &&
             std::cmp_equal(shape.NSize, unit.columns) &&
             std::cmp_equal(shape.KSize, unit.depth_of(type));
    });
  };
  const auto fits = [](uint32_t side) { return side == 8 || side == 16; };
  MatrixUnit best;
  for (const auto& shape : shapes) {
    const MatrixUnit unit{static_cast<int>(shape.MSize), static_cast<int>(shape.NSize),
                          static_cast<int>(shape.KSize), static_cast<int>(subgroup)};
    if (fits(shape.MSize) && fits(shape.NSize) && fits(shape.KSize) && shape.MSize <= subgroup &&
        subgroup <= 64 && offers(unit, MatrixType::f16) &&
        unit.rows * unit.columns * unit.depth > best.rows * best.columns * best.depth)
      best = unit;
  }
  best.bf16 =
      report.bfloats.shaderBFloat16CooperativeMatrix == VK_TRUE && offers(best, MatrixType::bf16);
  best.i8 = report.can12.shaderInt8 == VK_TRUE && offers(best, MatrixType::i8);
  return best;
}

Limits limits_of(const Origin& origin, const Report& report) {
  const VkPhysicalDeviceLimits& given = origin.properties.limits;
  const auto at_most = [](uint64_t value, uint64_t most) {
    return static_cast<int64_t>(std::min(value, most));
  };
  Limits limits;
  limits.buffer_bytes = at_most(
      std::min(report.is11.maxMemoryAllocationSize, report.is13.maxBufferSize), uint64_t{1} << 40U);
  // Segments start at multiples of this, and drivers compute byte offsets in 32 signed bits.
  limits.binding_bytes = at_most(given.maxStorageBufferRange, INT32_MAX) / 256 * 256;
  limits.offset_alignment = std::max(at_most(std::max(given.minStorageBufferOffsetAlignment,
                                                      given.minUniformBufferOffsetAlignment),
                                             256),
                                     kBufferGranule);
  limits.storage_bindings =
      static_cast<int>(at_most(given.maxPerStageDescriptorStorageBuffers, 24));
  limits.workgroup_bytes = static_cast<int>(given.maxComputeSharedMemorySize);
  limits.workgroup_threads = static_cast<int>(
      std::min(given.maxComputeWorkGroupInvocations, given.maxComputeWorkGroupSize[0]));
  limits.f16 =
      report.can12.shaderFloat16 == VK_TRUE && report.can11.storageBuffer16BitAccess == VK_TRUE;
  const auto is_apart = [](VkShaderFloatControlsIndependence controls) {
    return controls != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  };
  limits.rounds_halves = limits.f16 && report.is12.shaderRoundingModeRTEFloat16 == VK_TRUE &&
                         report.is12.shaderDenormPreserveFloat16 == VK_TRUE &&
                         is_apart(report.is12.roundingModeIndependence) &&
                         is_apart(report.is12.denormBehaviorIndependence);
  limits.keeps_specials = report.is12.shaderSignedZeroInfNanPreserveFloat32 == VK_TRUE;
  limits.timestamps = origin.timestamp_bits > 0;
  limits.subgroup = subgroup_size(report);
  if (limits.f16 && limits.subgroup > 1)
    limits.matrix = matrix_unit(origin, report, limits.subgroup);
  return limits;
}

/// A queue that can also draw keeps most of a core's fast memory for textures, so fewer workgroups
/// fit at once: products are up to 1.6 times slower on it. Only a debugger needs one, to present.
bool choose_queue(Origin& origin) {
  const auto families =
      list_of(VkQueueFamilyProperties{}, vkGetPhysicalDeviceQueueFamilyProperties, origin.adapter);
  const auto merit = [&](const VkQueueFamilyProperties& family) {
    const bool draws = (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) != 0;
    return std::array{(family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0,
                      family.timestampValidBits > 0,
                      draws == (origin.debugging != Debugging::none)};
  };
  const auto best = std::ranges::max_element(families, {}, merit);
  if (best == families.end() || !merit(*best)[0]) return false;
  origin.family = static_cast<uint32_t>(best - families.begin());
  origin.timestamp_bits = best->timestampValidBits;
  return true;
}

struct Found {
  Origin origin;
  Adapter adapter;
  std::array<uint8_t, VK_UUID_SIZE> uuid;
};

std::vector<Found> enumerate(VkInstance instance, Debugging debugging) {
  std::vector<Found> found;
  for (VkPhysicalDevice handle :
       list_of(VkPhysicalDevice{}, vkEnumeratePhysicalDevices, instance)) {
    Origin origin{instance, handle, debugging};
    vkGetPhysicalDeviceProperties(handle, &origin.properties);
    // RenderDoc says 1.2 of a newer adapter whose buffer addresses it could not replay, but passes
    // the rest on. No address is used here, and only an adapter of 1.3 fills in that version's
    // limits.
    const uint32_t least =
        debugging == Debugging::renderdoc ? VK_API_VERSION_1_2 : VK_API_VERSION_1_3;
    if (origin.properties.apiVersion < least || !choose_queue(origin)) continue;
    const Report report(handle);
    if (report.is13.maxBufferSize == 0) continue;
    origin.presents = vkDestroySurfaceKHR != nullptr &&
                      has_extension(report.extensions, VK_KHR_SWAPCHAIN_EXTENSION_NAME);
    origin.checks_bounds =
        has_extension(report.extensions, VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME);
    origin.reports_statistics =
        dumps_shaders() &&
        has_extension(report.extensions, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
    const VkPhysicalDeviceProperties& is = origin.properties;
    found.push_back({origin,
                     {.backend = "vulkan",
                      .api = "Vulkan",
                      .driver = cat(report.is12.driverName, ' ', report.is12.driverInfo),
                      .vendor_id = is.vendorID,
                      .device_id = is.deviceID,
                      .capabilities = capabilities_of(is.deviceName, kind_of(is.deviceType),
                                                      is.vendorID, limits_of(origin, report)),
                      .preferred = report.policy().preferred,
                      .reason = report.policy().reason},
                     std::to_array(report.is11.deviceUUID)});
    found.back().adapter.capabilities.emulates_dots =
        report.is13.integerDotProduct4x8BitPackedSignedAccelerated != VK_TRUE;
  }
  return found;
}

/// Layers belong to an instance, and the first was made before any session could ask for one. And
/// an instance may have memory that a fork shares, as lavapipe's has.
std::shared_ptr<Device> open_anew(const Found& wanted, Debugging debugging) {
  VkInstance instance{};
  if (debugging == Debugging::renderdoc && wanted.origin.debugging != debugging) {
    renderdoc::load_with([&] { instance = make_instance(); });
  } else {
    instance = make_instance();
  }
  // A debugger may hide features.
  for (const Found& seen : enumerate(instance, debugging)) {
    if (seen.uuid == wanted.uuid) return open(seen.origin, seen.adapter.capabilities);
  }
  fail(Fault::device, debugging == Debugging::renderdoc ? "the debugger" : "the driver",
       " does not offer the adapter ", wanted.adapter.capabilities.name);
}

}  // namespace

std::vector<Adapter> list_adapters() {
  if (!load_global_functions()) fail(Fault::device, "cannot load Vulkan. ", advice::kVulkan);
  if (vkEnumerateInstanceVersion == nullptr)
    fail(Fault::device, "the Vulkan loader is too old. ", advice::kVulkan);
  VkInstance instance = make_instance();
  load_instance_functions(instance);
  std::vector<Adapter> list;
  for (const Found& found : enumerate(
           instance, renderdoc::started_the_program() ? Debugging::renderdoc : Debugging::none)) {
    list.push_back(found.adapter);
    list.back().open = [found, process = process_id()](Debugging debugging) {
      Origin origin = found.origin;
      origin.debugging = std::max(origin.debugging, debugging);
      const bool needs_layer =
          debugging == Debugging::renderdoc && found.origin.debugging != debugging;
      if (needs_layer || shares_with_parent(found.adapter, process))
        return open_anew(found, origin.debugging);
      choose_queue(origin);
      return open(origin, found.adapter.capabilities);
    };
  }
  if (list.empty()) fail(Fault::device, "no adapter offers Vulkan 1.3. ", advice::kVulkan);
  return list;
}

}  // namespace reprise::vulkan
