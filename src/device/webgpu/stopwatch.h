// Timestamps around dispatches, and their way back to the host.
#pragma once

#include "device/timeline.h"
#include "device/webgpu/context.h"

namespace reprise::webgpu {

/// A query set and the buffers that its results go through. A submit takes as many as it needs.
struct Sheet {
  static constexpr uint32_t kStamps = 512;
  QuerySetHandle queries;
  BufferHandle resolved;
  BufferHandle readback;
  uint32_t used = 0;
};

/// What the timed submits of one device share.
class Stopwatch {
 public:
  explicit Stopwatch(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  Context& context() const { return *context_; }
  Timeline& timeline() { return timeline_; }
  Sheet take();
  /// The device has finished with it, and it is not mapped.
  void give_back(Sheet sheet);

 private:
  std::shared_ptr<Context> context_;
  Timeline timeline_;
  std::mutex mutex_;
  std::vector<Sheet> spare_;
};

/// The timestamps of one command buffer.
class Stamps final : public PendingTimes {
 public:
  explicit Stamps(std::shared_ptr<Stopwatch> stopwatch) : stopwatch_(std::move(stopwatch)) {}

  /// Times a pass that holds one dispatch.
  WGPUPassTimestampWrites around_pass();
  /// Inside a pass, one timestamp ends a dispatch and starts the next.
  void start_pass(WGPUComputePassEncoder pass);
  void end_dispatch(WGPUComputePassEncoder pass);
  /// After the last pass.
  void resolve(WGPUCommandEncoder encoder) const;
  /// Submits the commands, and asks for the timestamps without waiting.
  void submit(WGPUCommandBuffer commands);

  std::vector<Interval> read() override;

 private:
  /// The first of `count` neighbouring queries of the last sheet.
  uint32_t reserve(uint32_t count);

  std::shared_ptr<Stopwatch> stopwatch_;
  std::vector<Sheet> sheets_;
  size_t count_ = 0;
  std::vector<size_t> ends_;  ///< the stamp that ends each dispatch; the one before it starts it
  int64_t submitted_ = 0;
  std::vector<std::shared_ptr<Signal>> mapped_;  ///< one for each sheet
};

}  // namespace reprise::webgpu
