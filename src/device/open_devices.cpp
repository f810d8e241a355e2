#include "device/open_devices.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/error.h"
#include "base/platform.h"
#include "device/exit.h"

namespace reprise {
namespace {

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

/// Of the process that opened the first device.
std::atomic<const Health*> first_user;

Debugging debugging_of_process() {
  const std::string value = environment_variable("REPRISE_DEBUGGER");
  require(value.empty() || value == "none" || value == "labels" || value == "renderdoc",
          "REPRISE_DEBUGGER cannot be '", value,
          "': the allowed values are none, labels, renderdoc");
  if (value == "renderdoc") return Debugging::renderdoc;
  return value == "labels" ? Debugging::labels : Debugging::none;
}

}  // namespace

std::shared_ptr<Device> open_device(const Adapter& adapter, Debugging wanted) {
  // A driver's threads and locks are the whole process's, so another adapter would hang as well.
  static const Health& health = *(first_user = new Health);
  health.check();
  support_only(wanted == Debugging::none || adapter.has_frames, "the backend ", adapter.backend,
               " has no frames to capture: captureFrames and enablePIXCapture need another");
  const std::lock_guard lock(registry().mutex);
  Opened& opened = registry().opened[&adapter];
  if (!opened.device || opened.device->is_lost()) {
    opened = {adapter.open(std::max(wanted, debugging_of_process()))};
    // Registered after the driver's own handlers, so it runs before them.
    if (!kIsWeb) at_process_exit(prepare_exit);
  }
  opened.device->check();
  return opened.device;
}

void close_device(const Adapter& adapter) {
  const std::lock_guard lock(registry().mutex);
  registry().opened.erase(&adapter);
}

bool has_inherited_devices() {
  const Health* health = first_user;
  return health != nullptr && health->is_forked();
}

void finish_all_devices() noexcept {
  if (has_inherited_devices()) return;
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
                            bool checked, bool& compiled) {
  const std::string key = cat(checked, source.code);
  {
    const std::lock_guard lock(registry().mutex);
    if (Opened* opened = registry().find(device)) {
      if (PipelinePtr known = opened->pipelines[key].lock()) return known;
    }
  }
  PipelinePtr made = device->create_pipeline(source, checked);
  compiled = true;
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
