// The times of dispatches, from their own events. A callback says when they are known.
#pragma once

#include "device/device.h"
#include "device/opencl/context.h"
#include "device/timeline.h"

namespace reprise::opencl {

/// What the timed submits of one device share.
class Stopwatch : public std::enable_shared_from_this<Stopwatch> {
 public:
  explicit Stopwatch(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  Context& context() const { return *context_; }
  Timeline& timeline() { return timeline_; }

  /// Fails, before any work is queued, if the driver refuses profiling or callbacks.
  Context::Turn take_turn();
  /// In the same turn, with the event of each dispatch. It does not wait.
  std::unique_ptr<PendingTimes> watch(std::vector<EventHandle> events, int64_t submitted);

 private:
  std::shared_ptr<Context> context_;
  Timeline timeline_;
  bool callbacks_work_ = false;  ///< guarded by the turn
};

}  // namespace reprise::opencl
