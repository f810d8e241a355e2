#include "device/adapters.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "base/contains.h"
#include "base/error.h"
#include "base/parse.h"
#include "base/platform.h"
#include "base/subprocess.h"
#include "device/exit.h"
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
#ifdef REPRISE_VULKAN
    Backend{"vulkan", vulkan::list_adapters},
#else
    Backend{"vulkan",
            []() -> std::vector<Adapter> {
              fail(Fault::device,
                   "this build of Reprise has no Vulkan backend: install one for Linux on x86-64");
            }},
#endif
    Backend{"opencl", opencl::list_adapters},
};

/// Software drivers compile a kernel on their own threads when it first runs. Their compiler's
/// static objects are made then, and so are destroyed before an exit handler of ours could wait for
/// that work. But the objects of the thread that exits are destroyed before them all.
void finish_before_exit_handlers() {
  struct Finisher {
    ~Finisher() { prepare_exit(); }
  };
  if (is_main_thread()) {
    thread_local const Finisher finisher;
  }
}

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

std::string default_backend() {
  const std::string name = environment_variable("REPRISE_BACKEND");
  require(name.empty() || contains(backends(), name), "REPRISE_BACKEND cannot be '", name,
          "': the allowed values are ", join(backends(), ", "));
  return name.empty() ? kBackends[0].name : name;
}

const Adapters& adapters(const std::string& backend) {
  static auto& found = *new std::array<std::pair<std::once_flag, Adapters>, kBackends.size()>;
  const size_t row = std::ranges::find(kBackends, backend, &Backend::name) - kBackends.begin();
  require(row < kBackends.size(), "there is no backend '", backend, "': the allowed values are ",
          join(backends(), ", "));
  finish_before_exit_handlers();
  Adapters& all = found[row].second;
  std::call_once(found[row].first, [&] {
    try {
      all.list = list_safely(kBackends[row]);
    } catch (const Error& error) {
      all.problem = error.what();
    }
    std::ranges::stable_sort(all.list, {},
                             [](const Adapter& adapter) { return adapter.capabilities.kind; });
  });
  return all;
}

std::vector<AdapterName> adapter_names(const std::string& backend) {
  const auto as_lines = [&] {
    std::string lines;
    for (const Adapter& adapter : adapters(backend).list) {
      lines += cat(static_cast<int>(adapter.capabilities.kind), ' ', adapter.vendor_id, ' ',
                   adapter.device_id, ' ', adapter.capabilities.name, '\n');
    }
    return lines;
  };
  const bool starts_threads = backend == "opencl" && !opencl::is_loaded();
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

const Adapter& find_adapter(const std::string& backend, size_t id) {
  const Adapters& all = adapters(backend);
  if (all.list.empty()) fail(Fault::device, all.problem);
  require(id < all.list.size(), "deviceId ", id, " names no adapter: the allowed values are 0 to ",
          all.list.size() - 1, ", as for adapterIndex");
  return all.list[id];
}

}  // namespace reprise
