#include "device/webgpu/context.h"

#include <chrono>
#include <thread>
#include <utility>

#include "base/counters.h"
#include "base/error.h"
#include "base/platform.h"

namespace reprise::webgpu {
namespace {

/// Error scopes belong to the device, so threads would see each other's. But wgpu-native reports an
/// uncaptured error at once, on the thread that caused it.
thread_local std::string first_error;

void on_error(const WGPUDevice*, WGPUErrorType type, WGPUStringView message, void*, void*) {
  if (first_error.empty())
    first_error = cat(type == WGPUErrorType_OutOfMemory ? "out of memory: " : "", text_of(message));
}

void on_lost(const WGPUDevice*, WGPUDeviceLostReason, WGPUStringView message, void* context,
             void*) {
  static_cast<Context*>(context)->lose_to_driver(text_of(message));
}

/// Orders a token's making before its use on another thread. wgpu-native's locks do that too, but
/// webgpu.h does not promise it, and a sanitizer cannot see them.
std::atomic<uint64_t> tokens_made;

}  // namespace

void* Signal::token(const std::shared_ptr<Signal>& signal) {
  auto* made = new std::shared_ptr<Signal>(signal);
  tokens_made.fetch_add(1, std::memory_order_release);
  return made;
}

void Signal::raise(void* token, bool succeeded) {
  std::ignore = tokens_made.load(std::memory_order_acquire);
  const std::unique_ptr<std::shared_ptr<Signal>> signal(
      static_cast<std::shared_ptr<Signal>*>(token));
  (*signal)->succeeded = succeeded;
  (*signal)->time = host_time();
  (*signal)->done = true;
}

std::shared_ptr<Signal> start_mapping(WGPUBuffer buffer, size_t bytes, WGPUMapMode mode,
                                      size_t offset) {
  auto signal = std::make_shared<Signal>();
  const auto on_mapped = [](WGPUMapAsyncStatus status, WGPUStringView, void* token, void*) {
    Signal::raise(token, status == WGPUMapAsyncStatus_Success);
  };
  api().BufferMapAsync(
      buffer, mode, offset, bytes,
      {nullptr, WGPUCallbackMode_AllowSpontaneous, on_mapped, Signal::token(signal)});
  return signal;
}

const void* mapped_range(WGPUBuffer buffer, size_t bytes) {
  const void* first = api().BufferGetConstMappedRange(buffer, 0, bytes);
  if (first == nullptr) fail(Fault::device, "the device failed to map ", bytes, " bytes");
  return first;
}

WGPULimits adapter_limits(WGPUAdapter adapter) {
  WGPULimits limits{};
  if (api().AdapterGetLimits(adapter, &limits) != WGPUStatus_Success)
    fail(Fault::device, "an adapter does not tell its limits");
  return limits;
}

Context::Context(Origin origin, Capabilities capabilities)
    : origin_(origin), capabilities_(std::move(capabilities)) {
  WGPUAdapter adapter = origin.adapter;
  WGPULimits limits = adapter_limits(adapter);
  limits.maxImmediateSize = 0;
  std::vector<WGPUFeatureName> features;
  if (capabilities_.limits.f16) features.push_back(WGPUFeatureName_ShaderF16);
  if (capabilities_.limits.timestamps) {
    const auto inside = static_cast<WGPUFeatureName>(WGPUNativeFeature_TimestampQueryInsidePasses);
    stamps_inside_passes_ = api().AdapterHasFeature(adapter, inside) != 0 &&
                            environment_variable("REPRISE_TIMESTAMP_PASSES") != "1";
    features.push_back(WGPUFeatureName_TimestampQuery);
    if (stamps_inside_passes_) features.push_back(inside);
  }
  const auto mappable = static_cast<WGPUFeatureName>(WGPUNativeFeature_MappablePrimaryBuffers);
  capabilities_.unified_memory =
      capabilities_.unified_memory && api().AdapterHasFeature(adapter, mappable) != 0;
  if (capabilities_.unified_memory) features.push_back(mappable);
  WGPUDeviceDescriptor descriptor{};
  descriptor.requiredFeatureCount = features.size();
  descriptor.requiredFeatures = features.data();
  descriptor.requiredLimits = &limits;
  descriptor.deviceLostCallbackInfo = {nullptr, WGPUCallbackMode_AllowSpontaneous, on_lost, this};
  descriptor.uncapturedErrorCallbackInfo = {nullptr, on_error};

  // wgpu-native answers before the call returns.
  std::pair<WGPUDevice, std::string> answer;
  const auto on_device = [](WGPURequestDeviceStatus, WGPUDevice device, WGPUStringView message,
                            void* out, void*) {
    *static_cast<decltype(answer)*>(out) = {device, text_of(message)};
  };
  api().AdapterRequestDevice(adapter, &descriptor,
                             {nullptr, WGPUCallbackMode_AllowSpontaneous, on_device, &answer});
  if (answer.first == nullptr)
    fail(Fault::device, "cannot open the adapter ", capabilities_.name, ": ", answer.second);
  device_.reset(answer.first);
  queue_.reset(api().DeviceGetQueue(device()));
}

Context::~Context() {
  // Releasing a device waits for it, and that aborts if the driver has lost it.
  if (!lost_to_driver_ && !is_forked()) return;
  std::ignore = queue_.release();
  std::ignore = device_.release();
}

void Context::check(std::string_view action) const {
  const std::string error = std::exchange(first_error, {});
  check();
  if (!error.empty()) fail(Fault::device, "the device failed to ", action, ": ", error);
}

void Context::submit(WGPUCommandBuffer commands) {
  check("prepare a submit");
  const std::unique_lock alone = hold_queue();
  api().QueueSubmit(queue(), commands == nullptr ? 0 : 1, &commands);
  unsubmitted_bytes_ = 0;
  ++submits_;
}

void Context::note_write(size_t bytes) {
  constexpr size_t kMostUnsubmitted = 256 << 20;
  // However small, a write is a buffer and a command.
  constexpr size_t kLeastWrite = kMostUnsubmitted / 1024;
  unsubmitted_bytes_ += std::max(bytes, kLeastWrite);
  if (unsubmitted_bytes_ > kMostUnsubmitted) submit(nullptr);
}

uint64_t Context::keep(std::unique_ptr<Encoded> commands) {
  constexpr size_t kMostKept = 128;
  decltype(kept_)::node_type oldest;  // destroyed outside the lock
  const std::lock_guard lock(kept_mutex_);
  if (kept_.size() == kMostKept) oldest = kept_.extract(kept_.begin());
  kept_.emplace_hint(kept_.end(), ++last_ticket_, std::move(commands));
  return last_ticket_;
}

bool Context::may_keep() {
  constexpr int kMostWaiting = 256;
  const std::lock_guard lock(kept_mutex_);
  return std::ssize(kept_) + put_off_ < kMostWaiting;
}

std::unique_ptr<Encoded> Context::redeem(uint64_t ticket) {
  const std::lock_guard lock(kept_mutex_);
  auto found = kept_.extract(ticket);
  return found ? std::move(found.mapped()) : nullptr;
}

void Context::lose_to_driver(const std::string& reason) {
  lost_to_driver_ = true;
  lose(reason);
}

void Context::wait(const Signal& signal) const {
  using namespace std::chrono_literals;
  ++counters().waits;
  // A sleep wakes up to 100 microseconds late, so a short wait spins. A software adapter needs the
  // core.
  const auto spin = capabilities_.kind == AdapterKind::software ? 50us : 10000us;
  const auto start = std::chrono::steady_clock::now();
  for (api().DevicePoll(device(), 0, nullptr); !signal.done;
       api().DevicePoll(device(), 0, nullptr)) {
    if (is_lost()) check();
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < spin) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 256, 1ms));
    }
  }
  check("finish its work");
  if (!signal.succeeded) fail(Fault::device, "the device failed to finish its work");
}

}  // namespace reprise::webgpu
