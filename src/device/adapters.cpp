#include "device/adapters.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/contains.h"
#include "base/counters.h"
#include "base/error.h"
#include "base/platform.h"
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

constexpr size_t kRecentPipelines = 128;

struct Opened {
  std::shared_ptr<Device> device;
  std::unordered_map<std::string, std::weak_ptr<Pipeline>> pipelines;
  std::deque<PipelinePtr> recent;
  size_t sweep_at = 2 * kRecentPipelines;
};

struct Registry {
  std::mutex mutex;
  std::map<const Adapter*, Opened> opened;

  Opened* find(const std::shared_ptr<Device>& device) {
    const auto found = std::ranges::find_if(
        opened, [&](const auto& entry) { return entry.second.device == device; });
    return found == opened.end() ? nullptr : &found->second;
  }
};

/// Never destroyed: sessions and tensors may outlive this library's static objects.
Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

Debugging debugging_of_process() {
  const std::string value = environment_variable("REPRISE_DEBUGGER");
  require(value.empty() || value == "none" || value == "labels" || value == "renderdoc",
          "REPRISE_DEBUGGER cannot be '", value,
          "': the allowed values are none, labels, renderdoc");
  if (value == "renderdoc") return Debugging::renderdoc;
  return value == "labels" ? Debugging::labels : Debugging::none;
}

/// Software drivers compile a kernel on their own threads when it first runs. Their compiler's
/// static objects are made then, and so are destroyed before an exit handler of ours could wait for
/// that work. But the objects of the thread that exits are destroyed before them all.
void finish_before_exit_handlers() {
  struct Finisher {
    ~Finisher() { finish_all_devices(); }
  };
  if (is_main_thread()) {
    thread_local const Finisher finisher;
  }
}

}  // namespace

Buffer::Buffer(int64_t size) : size_(size) {
  ++counters().buffers_created;
  counters().device_bytes += size;
}

Buffer::~Buffer() { counters().device_bytes -= size_; }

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
      all.list = kBackends[row].list_adapters();
    } catch (const Error& error) {
      all.problem = error.what();
    }
    std::ranges::stable_sort(all.list, {},
                             [](const Adapter& adapter) { return adapter.capabilities.kind; });
  });
  return all;
}

const Adapter& find_adapter(const std::string& backend, size_t id) {
  const Adapters& all = adapters(backend);
  if (all.list.empty()) fail(Fault::device, all.problem);
  require(id < all.list.size(), "deviceId ", id, " names no adapter: the allowed values are 0 to ",
          all.list.size() - 1);
  return all.list[id];
}

std::shared_ptr<Device> open_device(const Adapter& adapter, Debugging wanted) {
  // A driver's threads and locks are the whole process's, so another adapter would hang as well.
  static const Health& first_user = *new Health;
  first_user.check();
  support_only(wanted == Debugging::none || adapter.has_frames, "the backend ", adapter.backend,
               " has no frames to capture: captureFrames and enablePIXCapture need another");
  const std::lock_guard lock(registry().mutex);
  Opened& opened = registry().opened[&adapter];
  if (!opened.device || opened.device->is_lost()) {
    opened = {adapter.open(std::max(wanted, debugging_of_process()))};
    // Registered after the driver's own handlers, so it runs before them.
    std::atexit(finish_all_devices);
  }
  opened.device->check();
  return opened.device;
}

void finish_all_devices() noexcept {
  try {
    std::vector<std::shared_ptr<Device>> devices;
    {
      const std::lock_guard lock(registry().mutex);
      for (const auto& [adapter, opened] : registry().opened) devices.push_back(opened.device);
    }
    for (const auto& device : devices) {
      if (!device || device->is_lost()) continue;
      device->finish();
      device->save_pipelines(true);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
  }
}

PipelinePtr cached_pipeline(const std::shared_ptr<Device>& device, const shader::Source& source,
                            bool checked, bool* compiled) {
  const std::string key = cat(checked, source.text);
  {
    const std::lock_guard lock(registry().mutex);
    if (Opened* opened = registry().find(device)) {
      if (PipelinePtr known = opened->pipelines[key].lock()) return known;
    }
  }
  PipelinePtr made = device->create_pipeline(source, checked);
  ++counters().shader_compilations;
  if (compiled != nullptr) *compiled = true;
  const std::lock_guard lock(registry().mutex);
  if (Opened* opened = registry().find(device)) {
    opened->pipelines[key] = made;
    opened->recent.push_back(made);
    if (opened->recent.size() > kRecentPipelines) opened->recent.pop_front();
    if (opened->pipelines.size() > opened->sweep_at) {
      std::erase_if(opened->pipelines, [](const auto& entry) { return entry.second.expired(); });
      opened->sweep_at = opened->pipelines.size() + kRecentPipelines;
    }
  }
  return made;
}

}  // namespace reprise
