#include "device/routes.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/contains.h"
#include "base/parse.h"
#include "base/subprocess.h"
#include "device/advice.h"
#include "device/exit.h"
#include "device/open_devices.h"
#include "device/opencl/backend.h"

namespace reprise {
namespace {

bool are_alike(const Adapter& a, const Adapter& b) {
  return a.vendor_id == b.vendor_id && a.device_id == b.device_id;
}

/// The card that `adapter` is, among those that `backend` reaches through `api`. Cards of one model
/// are taken to come in the same order.
const Adapter* counterpart(const Adapter& adapter, const char* backend, std::string_view api) {
  const std::vector<Adapter>& own = adapters(adapter.backend).list;
  // Two drivers may offer one card. Direct3D has its own name for it.
  const auto matches = [&](const Adapter& other, std::string_view wanted) {
    return other.api == wanted && are_alike(other, adapter) &&
           (wanted != adapter.api || other.capabilities.name == adapter.capabilities.name);
  };
  const auto self = std::ranges::find(own, &adapter, [](const Adapter& each) { return &each; });
  const auto is_sibling = [&](const Adapter& other) { return matches(other, adapter.api); };
  std::vector<const Adapter*> found;
  for (const Adapter& other : adapters(backend).list) {
    if (matches(other, api)) found.push_back(&other);
  }
  // If one of them is missing there, it is not known which.
  if (self == own.end() || std::ssize(found) != std::ranges::count_if(own, is_sibling))
    return nullptr;
  return found[std::count_if(own.begin(), self, is_sibling)];
}

Routes routes_to(const Adapter& webgpu) {
  if (webgpu.api == "Metal") return {{&webgpu}, "WebGPU is the only backend on Metal"};
  if (webgpu.api == "D3D12") {
    // Where the card has Vulkan, it is in the list already.
    if (counterpart(webgpu, "webgpu", "Vulkan") != nullptr)
      return {{&webgpu}, "WebGPU is the only backend on Direct3D"};
    return {{&webgpu}, cat("it has no Vulkan driver. ", advice::kVulkan), true};
  }
  const Adapter* vulkan = counterpart(webgpu, "vulkan", "Vulkan");
  if (vulkan == nullptr) {
    const std::string& problem = adapters("vulkan").problem;
    return {{&webgpu}, problem.empty() ? "its driver does not offer Vulkan 1.3" : problem, true};
  }
  Routes routes{{vulkan, &webgpu}, vulkan->reason};
  if (!vulkan->preferred) std::ranges::reverse(routes.adapters);
  if (const Adapter* d3d12 = counterpart(webgpu, "webgpu", "D3D12"))
    routes.adapters.push_back(d3d12);
  return routes;
}

/// The backend whose list is that of `backend`.
std::string lister_of(const std::string& backend) {
  if (backend != kAutoBackend) return backend;
  for (const char* name : {"webgpu", "vulkan"}) {
    if (!adapters(name).list.empty()) return name;
  }
  return "opencl";
}

Devices list_devices(const std::string& backend) {
  const std::string lister = lister_of(backend);
  Devices all{{}, adapters(backend == kAutoBackend ? "webgpu" : backend).problem};
  for (const Adapter& adapter : adapters(lister).list) {
    all.list.push_back(backend == lister    ? Routes{{&adapter}}
                       : lister == "webgpu" ? routes_to(adapter)
                                            : Routes{{&adapter}, all.problem, true});
  }
  return all;
}

struct Fallbacks {
  std::mutex mutex;
  std::map<const Adapter*, Routes> taken;  ///< by the adapter that did not open
  std::set<const Adapter*> told;
};

Fallbacks& fallbacks() {
  static Fallbacks& instance = *new Fallbacks;
  return instance;
}

void note_fallback(const Routes& device, const Routes& taken,
                   const std::function<void(const std::string&)>& warn) {
  const Adapter& used = taken.first();
  {
    const std::lock_guard lock(fallbacks().mutex);
    if (&used != &device.first()) fallbacks().taken[&device.first()] = taken;
    if (!warn || !fallbacks().told.insert(&used).second) return;
  }
  std::string line = cat("backend=auto falls back to ", used.backend, " on ",
                         used.capabilities.name, ": ", taken.reason);
  std::ranges::replace(line, '\n', ' ');
  warn(line);
}

}  // namespace

std::vector<std::string> backend_choices() {
  std::vector<std::string> names = kIsWeb ? std::vector<std::string>{"webgpu"} : backends();
  names.emplace_back(kAutoBackend);
  return names;
}

std::string default_backend() {
  const std::string name = environment_variable("REPRISE_BACKEND");
  require(name.empty() || contains(backend_choices(), name), "REPRISE_BACKEND cannot be '", name,
          "': the allowed values are ", join(backend_choices(), ", "));
  return name.empty() ? kAutoBackend : name;
}

const Devices& devices_of(const std::string& backend) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, Devices>;
  require(contains(backend_choices(), backend), "there is no backend '", backend,
          "': the allowed values are ", join(backend_choices(), ", "));
  prepare_thread_for_exit();
  const std::lock_guard lock(mutex);
  const auto found = known.find(backend);
  return (found != known.end() ? found : known.emplace(backend, list_devices(backend)).first)
      ->second;
}

const Routes& find_device(const std::string& backend, size_t id) {
  const Devices& all = devices_of(backend);
  if (all.list.empty()) fail(Fault::device, all.problem);
  require(id < all.list.size(), "deviceId ", id, " names no adapter: the allowed values are 0 to ",
          all.list.size() - 1, ", as for adapterIndex");
  return all.list[id];
}

std::vector<AdapterName> device_names(const std::string& backend) {
  const auto as_lines = [&] {
    std::string lines;
    for (const Routes& device : devices_of(backend).list) {
      const Adapter& adapter = device.first();
      lines += cat(static_cast<int>(adapter.capabilities.kind), ' ', adapter.vendor_id, ' ',
                   adapter.device_id, ' ', adapter.capabilities.name, '\n');
    }
    return lines;
  };
  const bool starts_threads = lister_of(backend) == "opencl" && !opencl::is_loaded();
  const std::optional<std::string> apart =
      starts_threads ? answer_in_child(as_lines) : std::nullopt;
  const std::string lines = apart ? *apart : as_lines();
  std::vector<AdapterName> names;
  for (std::string_view rest = lines; !rest.empty();) {
    const auto number = [&] { return parse_integer<uint32_t>(take_until(rest, ' ')).value_or(0); };
    names.push_back({static_cast<AdapterKind>(number()), number(), number(),
                     std::string(take_until(rest, '\n'))});
  }
  return names;
}

Routes through_d3d12(const Routes& device, const std::function<void(const std::string&)>& warn) {
  if (const Adapter* same = counterpart(device.first(), "webgpu", "D3D12")) return {{same}};
  warn(
      "PIX will see nothing, since this GPU has no Direct3D 12 with Shader Model 6. Install the "
      "newest driver from its maker, and see that dxcompiler.dll is beside Reprise's library.");
  return device;
}

const Adapter* displaced_by(const Adapter& adapter) {
  return adapter.backend == "vulkan" ? counterpart(adapter, "webgpu", "Vulkan") : nullptr;
}

Routes as_last_opened(const Routes& device) {
  const std::lock_guard lock(fallbacks().mutex);
  const auto found = fallbacks().taken.find(&device.first());
  return found == fallbacks().taken.end() || device.adapters.size() == 1 ? device : found->second;
}

const Adapter& first_working(const Routes& device, Debugging wanted,
                             const std::function<void(const std::string&)>& warn) {
  // A fallback holds for the process, so that its sessions and tensors go on sharing one device.
  if (const Routes taken = as_last_opened(device); &taken.first() != &device.first()) {
    open_device(taken.first(), wanted);
    note_fallback(device, taken, warn);
    return taken.first();
  }
  std::optional<Error> failure;
  for (const Adapter* adapter : device.adapters) {
    try {
      open_device(*adapter, wanted);
    } catch (const Error& error) {
      if (error.fault() != Fault::device) throw;
      if (!failure) failure = error;
      continue;
    }
    if (failure) {
      note_fallback(device,
                    {{adapter}, cat(device.first().backend, " did not open: ", failure->what())},
                    warn);
    } else if (device.falls_back) {
      note_fallback(device, device, warn);
    }
    return *adapter;
  }
  throw failure.value_or(Error(Fault::internal, "a device has no adapter"));
}

}  // namespace reprise
