#include "provider/coexistence.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "base/platform.h"
#include "provider/addresses.h"
#include "provider/offers.h"

namespace reprise {
namespace {

/// "REPR", which is beyond PCI's 16 bits.
constexpr uint32_t kOwnVendor = 0x52455052;

std::atomic<bool> came_second = false;

/// What this thread's run has allocated, if the memory is contested.
thread_local std::optional<std::vector<const void*>> watched;

/// ONNX Runtime offers a plugin no list of the others.
bool plugin_is_loaded() { return is_library_loaded("onnxruntime_providers_webgpu"); }

/// As in the package onnxruntime-webgpu.
bool is_built_in() {
  char** names = nullptr;
  int count = 0;
  check(ort().GetAvailableProviders(&names, &count));
  const bool found = std::ranges::any_of(
      std::span(names, count), [](std::string_view name) { return name == kMicrosoftsName; });
  check(ort().ReleaseAvailableProviders(names, count));
  return found;
}

bool is_contested() { return !came_second && plugin_is_loaded(); }

OrtAllocator* share_microsofts_allocator() {
  // There is one environment in a process, and this is a further reference to it.
  const Owned<OrtEnv> env(get<OrtEnv*>(ort().CreateEnv, ORT_LOGGING_LEVEL_WARNING, ""),
                          ort().ReleaseEnv);
  const OrtEpDevice* const* devices = nullptr;
  size_t count = 0;
  check(ort().GetEpDevices(env.get(), &devices, &count));
  for (const OrtEpDevice* device : std::span(devices, count)) {
    if (std::string_view(ort().EpDevice_EpName(device)) != kMicrosoftsName ||
        std::string_view(ort().EpDevice_EpVendor(device)) == kVendor)
      continue;
    return get<OrtAllocator*>(ort().CreateSharedAllocator, env.get(), device,
                              OrtDeviceMemoryType_DEFAULT, OrtDeviceAllocator, nullptr);
  }
  return nullptr;
}

}  // namespace

void choose_memory_vendor() { came_second = plugin_is_loaded() || is_built_in(); }

const char* provider_name(std::string_view registered) {
  if (registered != kMicrosoftsName) return kProviderName;
  require(!plugin_is_loaded() && !is_built_in(), "Microsoft's provider already has the name ",
          kMicrosoftsName, " in this process. Register Reprise as ", kProviderName,
          ", or do not load Microsoft's");
  return kMicrosoftsName;
}

uint32_t memory_vendor() { return came_second ? kOwnVendor : kWebGpuVendor; }

void require_uncontested_memory() {
  require(!is_contested(),
          "Microsoft's WebGPU provider was registered after Reprise, and ONNX Runtime cannot tell "
          "their device tensors apart. Use host tensors, or register Microsoft's provider first");
}

OrtAllocator* contesting_allocator() noexcept {
  static std::mutex mutex;
  static OrtAllocator* theirs = nullptr;
  if (!is_contested()) return nullptr;
  const std::lock_guard lock(mutex);
  if (theirs == nullptr)
    ort().ReleaseStatus(guarded([] { theirs = share_microsofts_allocator(); }));
  return theirs;
}

void watch_allocations() {
  watched.reset();
  if (is_contested()) watched.emplace();
}

void note_allocation(const void* address) {
  if (watched) watched->push_back(address);
}

void require_none_escaped() {
  const auto made = std::exchange(watched, std::nullopt);
  if (made && std::ranges::any_of(*made, is_allocated)) require_uncontested_memory();
}

}  // namespace reprise
