// One WebGPU device and its queue, with the error handling that keeps wgpu-native from aborting.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "device/device.h"
#include "device/webgpu/encoded.h"

namespace reprise::webgpu {

/// Set by a callback, which may come on any thread that polls or submits.
struct Signal {
  std::atomic<bool> done = false;
  bool succeeded = false;
  int64_t time = 0;  ///< the host's, when it was raised

  /// A callback's user data, which keeps `signal` alive until `raise` is called with it.
  static void* token(const std::shared_ptr<Signal>& signal);
  static void raise(void* token, bool succeeded);
};

/// Asks for `bytes` of a buffer, once the work submitted so far has done with them.
std::shared_ptr<Signal> start_mapping(WGPUBuffer buffer, size_t bytes,
                                      WGPUMapMode mode = WGPUMapMode_Read, size_t offset = 0);
/// The first `bytes`, to read, once the signal is raised.
const void* mapped_range(WGPUBuffer buffer, size_t bytes);

WGPULimits adapter_limits(WGPUAdapter adapter);

/// Where a device comes from. Both handles last as long as the process.
struct Origin {
  WGPUInstance instance;
  WGPUAdapter adapter;
  Debugging debugging = Debugging::none;
};

class Context : public Health {
 public:
  Context(Origin origin, Capabilities capabilities);
  ~Context();

  const Origin& origin() const { return origin_; }
  WGPUDevice device() const { return device_.get(); }
  WGPUQueue queue() const { return queue_.get(); }
  const Capabilities& capabilities() const { return capabilities_; }
  /// Without this, each timed dispatch needs a pass of its own.
  bool stamps_inside_passes() const { return stamps_inside_passes_; }

  using Health::check;
  /// Also fails if a call that this thread made since the last check did. An invalid object must
  /// not reach a submit, where any error ends the process.
  void check(std::string_view action) const;

  /// A null buffer submits only the pending writes.
  void submit(WGPUCommandBuffer commands);
  uint64_t submits() const { return submits_; }
  /// Each write holds staging memory until a submit has carried it out, so this makes one if much
  /// is held.
  void note_write(size_t bytes);

  /// Keeps commands that were encoded ahead of their submit, and returns their ticket. Each holds a
  /// pool that wgpu-native reuses but never frees, so only the latest are kept.
  uint64_t keep(std::unique_ptr<Encoded> commands);
  /// Not while too many wait to be submitted, since Metal limits them.
  bool may_keep();
  /// Counts the commands whose discarding has been put off.
  void note_put_off(int change) { put_off_ += change; }
  /// Null if they are gone.
  std::unique_ptr<Encoded> redeem(uint64_t ticket);

  /// The driver, and not Reprise, says that the device is lost.
  void lose_to_driver(const std::string& reason);

  /// No thread submits while the lock is held.
  std::unique_lock<std::mutex> hold_queue() { return std::unique_lock(queue_mutex_); }
  /// Polls without blocking, since a blocking poll would hold up other threads' submits.
  void wait(const Signal& signal) const;

 private:
  Origin origin_;
  Capabilities capabilities_;
  bool stamps_inside_passes_ = false;
  std::mutex queue_mutex_;
  std::atomic<size_t> unsubmitted_bytes_ = 0;
  std::atomic<uint64_t> submits_ = 0;
  std::atomic<bool> lost_to_driver_ = false;
  DeviceHandle device_;
  QueueHandle queue_;
  std::atomic<int> put_off_ = 0;
  std::mutex kept_mutex_;
  uint64_t last_ticket_ = 0;
  std::map<uint64_t, std::unique_ptr<Encoded>> kept_;
};

std::shared_ptr<Device> open(Origin origin, const Capabilities& capabilities);

}  // namespace reprise::webgpu
