// Loading wgpu-native, and listing its adapters.
#include "device/webgpu/backend.h"

#include <algorithm>

#include "base/error.h"
#include "base/paths.h"
#include "base/platform.h"
#include "device/advice.h"
#include "device/renderdoc.h"
#include "device/webgpu/context.h"

namespace reprise::webgpu {
namespace {

AdapterKind kind_of(WGPUAdapterType type) {
  switch (type) {
    case WGPUAdapterType_DiscreteGPU:
      return AdapterKind::discrete;
    case WGPUAdapterType_IntegratedGPU:
      return AdapterKind::integrated;
    case WGPUAdapterType_CPU:
      return AdapterKind::software;
    default:
      return AdapterKind::other;
  }
}

Limits limits_of(WGPUAdapter adapter) {
  const WGPULimits given = adapter_limits(adapter);
  const auto at_most = [](uint64_t value, int64_t most) {
    return static_cast<int64_t>(std::min<uint64_t>(value, most));
  };
  Limits limits;
  limits.buffer_bytes = at_most(given.maxBufferSize, int64_t{1} << 40);
  // Segments start at multiples of this, and drivers compute byte offsets in 32 signed bits.
  limits.binding_bytes = at_most(given.maxStorageBufferBindingSize, INT32_MAX) / 256 * 256;
  limits.offset_alignment =
      std::max<int64_t>({given.minStorageBufferOffsetAlignment,
                         given.minUniformBufferOffsetAlignment, kBufferGranule});
  limits.storage_bindings = static_cast<int>(at_most(given.maxStorageBuffersPerShaderStage, 24));
  limits.workgroup_bytes = static_cast<int>(given.maxComputeWorkgroupStorageSize);
  limits.workgroup_threads = static_cast<int>(
      std::min(given.maxComputeInvocationsPerWorkgroup, given.maxComputeWorkgroupSizeX));
  limits.groups_per_axis = static_cast<int>(at_most(given.maxComputeWorkgroupsPerDimension, 65535));
  limits.f16 = api().AdapterHasFeature(adapter, WGPUFeatureName_ShaderF16) != 0;
  limits.timestamps = api().AdapterHasFeature(adapter, WGPUFeatureName_TimestampQuery) != 0;
  return limits;
}

Adapter describe(WGPUAdapter handle) {
  const Limits limits = limits_of(handle);
  WGPUAdapterInfo info{};
  if (api().AdapterGetInfo(handle, &info) != WGPUStatus_Success)
    fail(Fault::device, "an adapter does not tell what it is");
  const bool metal = info.backendType == WGPUBackendType_Metal;
  Adapter adapter{.backend = "webgpu",
                  .api = metal                                       ? "Metal"
                         : info.backendType == WGPUBackendType_D3D12 ? "D3D12"
                                                                     : "Vulkan",
                  .driver = cat(text_of(info.vendor), ' ', text_of(info.description)),
                  .vendor_id = info.vendorID,
                  .device_id = info.deviceID,
                  .capabilities = capabilities_of(text_of(info.device), kind_of(info.adapterType),
                                                  info.vendorID, limits)};
  api().AdapterInfoFreeMembers(info);
  return adapter;
}

/// Empty if there is none. Direct3D is then left out, since wgpu would compile with FXC: that has
/// no f16, takes most of a minute for one kernel, and has given wrong results. With DXC, wgpu hides
/// the adapters that lack Shader Model 6.
std::string find_dxc() {
  const std::filesystem::path file = pin_this_library().replace_filename("dxcompiler.dll");
  std::error_code ignored;
  return kIsWindows && std::filesystem::exists(file, ignored) ? reprise::text_of(file) : "";
}

/// Makes an instance, and lists its adapters.
std::vector<Origin> enumerate(Debugging debugging) {
  WGPUInstanceExtras extras{};
  extras.chain.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras);
  extras.backends = WGPUInstanceBackend_Vulkan | WGPUInstanceBackend_Metal;
  const std::string dxc = find_dxc();
  if (!dxc.empty()) {
    extras.backends |= WGPUInstanceBackend_DX12;
    extras.dx12ShaderCompiler = WGPUDx12Compiler_Dxc;
    extras.dxcPath = view_of(dxc);
    extras.dxcMaxShaderModel = WGPUDxcMaxShaderModel_V6_7;
  }
  extras.flags =
      debugging == Debugging::none ? WGPUInstanceFlag_DiscardHalLabels : WGPUInstanceFlag_Debug;
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  WGPUInstance instance = api().CreateInstance(&descriptor);
  if (instance == nullptr) return {};
  std::vector<WGPUAdapter> handles(api().InstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (!handles.empty()) api().InstanceEnumerateAdapters(instance, nullptr, handles.data());
  std::vector<Origin> origins(handles.size());
  std::ranges::transform(handles, origins.begin(),
                         [&](WGPUAdapter handle) { return Origin{instance, handle, debugging}; });
  return origins;
}

bool are_alike(const Adapter& a, const Adapter& b) {
  return a.api == b.api && a.capabilities.name == b.capabilities.name;
}

/// Labels and layers belong to an instance, and the first was made before any session could ask for
/// them. And an instance may have memory that a fork shares, as lavapipe's has. So the adapter is
/// found again in a new one, after `siblings` cards of the same kind.
std::shared_ptr<Device> open_anew(const Adapter& adapter, int64_t siblings, Debugging debugging) {
  std::vector<Origin> origins;
  if (debugging == Debugging::renderdoc && !renderdoc::started_the_program()) {
    support_only(adapter.api == "Vulkan",
                 "Reprise can load RenderDoc only for a Vulkan adapter, and this one is ",
                 adapter.api);
    renderdoc::load_with([&] { origins = enumerate(debugging); });
  } else {
    origins = enumerate(debugging);
  }
  for (const Origin& origin : origins) {
    // A debugger may hide features.
    const Adapter seen = describe(origin.adapter);
    if (are_alike(seen, adapter) && siblings-- == 0) return open(origin, seen.capabilities);
  }
  fail(Fault::device, debugging == Debugging::none ? "the driver" : "the debugger",
       " does not offer the adapter ", adapter.capabilities.name);
}

}  // namespace

const Api& api() {
  static const Api functions = [] {
    const SharedLibrary library = SharedLibrary::beside_this_one("wgpu_native");
    Api loaded{};
#define REPRISE_LOAD(name) \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(library.symbol("wgpu" #name));
    REPRISE_WEBGPU_FUNCTIONS(REPRISE_LOAD)
#undef REPRISE_LOAD
    return loaded;
  }();
  return functions;
}

std::vector<Adapter> list_adapters() {
  static const auto& origins = *new std::vector(
      enumerate(renderdoc::started_the_program() ? Debugging::renderdoc : Debugging::none));
  if (origins.empty()) {
    fail(Fault::device, "no GPU adapter was found: no Vulkan, Metal or D3D12 driver answered. ",
         advice::kWebGpu);
  }
  std::vector<Adapter> list;
  for (const Origin& origin : origins) {
    Adapter adapter = describe(origin.adapter);
    const int64_t siblings = std::ranges::count_if(
        list, [&](const Adapter& other) { return are_alike(other, adapter); });
    adapter.open = [origin, adapter, siblings, process = process_id()](Debugging debugging) {
      return debugging <= origin.debugging && !shares_with_parent(adapter, process)
                 ? open(origin, adapter.capabilities)
                 : open_anew(adapter, siblings, std::max(debugging, origin.debugging));
    };
    list.push_back(std::move(adapter));
  }
  // Where two APIs offer one card, each stays a choice; Vulkan comes first.
  std::ranges::stable_sort(list, {},
                           [](const Adapter& adapter) { return adapter.api != "Vulkan"; });
  return list;
}

}  // namespace reprise::webgpu
