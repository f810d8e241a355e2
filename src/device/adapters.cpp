#include "device/adapters.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "base/error.h"
#include "base/platform.h"
#include "device/llvm_clash.h"
#include "device/opencl/backend.h"
#include "device/vulkan/backend.h"
#include "device/webgpu/backend.h"

namespace reprise {
namespace {

struct Backend {
  const char* name;
  /// Fails, saying what to install, if there is no adapter.
  std::vector<Adapter> (*list_adapters)();
};

constexpr std::array kBackends{
    Backend{"webgpu", webgpu::list_adapters},
    Backend{"vulkan", vulkan::list_adapters},
    Backend{"opencl", opencl::list_adapters},
};

/// NVIDIA's driver opens no device in a process forked after the listing, and does not say why.
void explain_forks(Adapter& adapter) {
  adapter.open = [open = adapter.open, lister = process_id()](Debugging debugging) {
    try {
      return open(debugging);
    } catch (const Error& error) {
      if (error.fault() != Fault::device || process_id() == lister) throw;
      fail(Fault::device,
           "this process was forked after Reprise was registered, which the driver "
           "may not survive. Register in the child, or start it with spawn. ",
           error.what());
    }
  };
}

/// A software adapter whose driver came with a clashing LLVM is listed, but refuses to open.
std::vector<Adapter> list_safely(const Backend& backend) {
  // WebGPU and Vulkan share their drivers.
  static auto& clashes = *new std::array<std::string, 2>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::string& clash = clashes[std::string_view(backend.name) == "opencl" ? 1 : 0];
  const size_t earlier = clashing_llvms().size();
  std::vector<Adapter> list = backend.list_adapters();
  if (const auto now = clashing_llvms(); now.size() > earlier) clash = now[earlier];
  for (Adapter& adapter : list) {
    explain_forks(adapter);
    if (clash.empty() || adapter.capabilities.kind != AdapterKind::software) continue;
    adapter.open = [why = cat("the driver of ", adapter.capabilities.name,
                              " would end the process: its ", clash,
                              " cannot work beside the other version of LLVM that an earlier "
                              "driver has loaded. Start the process with REPRISE_BACKEND=",
                              backend.name, ", and use no other backend in it")](
                       Debugging) -> std::shared_ptr<Device> { fail(Fault::device, why); };
  }
  return list;
}

}  // namespace

std::vector<std::string> backends() {
  std::vector<std::string> names(kBackends.size());
  std::ranges::transform(kBackends, names.begin(), &Backend::name);
  return names;
}

const Adapters& adapters(const std::string& backend) {
  static auto& found = *new std::array<std::pair<std::once_flag, Adapters>, kBackends.size()>;
  const size_t row = std::ranges::find(kBackends, backend, &Backend::name) - kBackends.begin();
  ensure(row < kBackends.size(), "there is no backend '", backend, "'");
  Adapters& all = found[row].second;
  std::call_once(found[row].first, [&] {
    try {
      pin_this_library();
      all.list = list_safely(kBackends[row]);
    } catch (const Error& error) {
      all.problem = error.what();
    }
    std::ranges::stable_sort(all.list, {},
                             [](const Adapter& adapter) { return adapter.capabilities.kind; });
  });
  return all;
}

Capabilities capabilities_of(std::string name, AdapterKind kind, uint32_t vendor_id,
                             const Limits& limits) {
  // Apple's GPUs are not on PCI, and each API makes up another id for them.
  const Vendor vendor = name.starts_with("Apple ") ? Vendor::apple
                        : vendor_id == 0x4d4f4351  ? Vendor::qualcomm  // "QCOM", on Direct3D
                                                   : static_cast<Vendor>(vendor_id);
  const bool unified = (kind == AdapterKind::integrated || kind == AdapterKind::software) &&
                       environment_variable("REPRISE_UNIFIED_MEMORY") != "0";
  return {std::move(name), kind, limits, vendor, unified};
}

}  // namespace reprise
