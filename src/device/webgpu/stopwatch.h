// Timestamps around dispatches, and their way back to the host.
#pragma once

#include "device/timeline.h"
#include "device/webgpu/context.h"

namespace reprise::webgpu {

/// Timestamps are written to a query set, which is resolved to a buffer. Metal allows a process 32
/// sets, so a device has a few, which every command buffer uses in turn and copies out at once.
struct QuerySet {
  static constexpr uint32_t kStamps = 512;
  QuerySetHandle queries;
  BufferHandle resolved;
};

/// The timestamps of one turn of a query set, on their way to the host.
struct Sheet {
  BufferHandle readback;
  const QuerySet* set = nullptr;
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
  std::array<QuerySet, 7> sets_;
  size_t turns_ = 0;
};

/// The timestamps of one submit of a recording.
class Stamps final : public PendingTimes {
 public:
  Stamps(std::shared_ptr<Stopwatch> stopwatch, int64_t most_sheets);

  /// Times a pass that holds one dispatch.
  WGPUPassTimestampWrites around_pass();
  /// Inside a pass, one timestamp ends a dispatch and starts the next.
  void start_pass(WGPUComputePassEncoder pass);
  void end_dispatch(WGPUComputePassEncoder pass);
  /// Whether the sheet has to be resolved before another dispatch.
  bool is_full() const { return is_open_ && sheets_.back().used + 2 > QuerySet::kStamps; }
  /// Between passes, and in the command buffer that wrote them, copies out the sheet's stamps.
  void resolve(WGPUCommandEncoder encoder);
  void submit_part(WGPUCommandBuffer commands);
  /// Submits the last commands, and asks for the timestamps without waiting.
  void submit(WGPUCommandBuffer commands);

  std::vector<Interval> read() override;

 private:
  /// The first of `count` neighbouring queries of the last sheet.
  uint32_t reserve(uint32_t count);

  std::shared_ptr<Stopwatch> stopwatch_;
  std::vector<Sheet> blank_;
  std::vector<Sheet> sheets_;
  bool is_open_ = false;  ///< the last sheet has not been resolved
  size_t count_ = 0;
  std::vector<size_t> ends_;  ///< the stamp that ends each dispatch; the one before it starts it
  int64_t submitted_ = 0;
  std::vector<std::shared_ptr<Signal>> mapped_;  ///< one for each sheet
};

}  // namespace reprise::webgpu
