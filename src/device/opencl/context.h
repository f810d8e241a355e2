// One OpenCL context and its queues, and what an error means for them.
#pragma once

#include <mutex>

#include "device/device.h"
#include "device/opencl/api.h"

namespace reprise::opencl {

class Context : public Health {
 public:
  /// A queue, on which no other thread puts work for as long as this lives.
  struct Turn {
    std::unique_lock<std::mutex> lock;
    cl_command_queue queue;
  };

  Context(cl_platform_id platform, cl_device_id device, Capabilities capabilities);

  cl_context get() const { return context_.get(); }
  cl_device_id device() const { return device_; }
  const Capabilities& capabilities() const { return capabilities_; }

  /// Profiling slows every launch, so timed work has a queue of its own. Both are in order, and a
  /// change from one to the other makes the device wait, never the host.
  Turn take_turn(bool timed);
  /// On whichever queue was used last.
  Turn take_turn();
  /// A queue that does not wait for any of that work.
  QueueHandle make_queue(cl_command_queue_properties properties = 0);

  /// Starts the work of this turn. The event ends when all the work given so far has.
  EventHandle mark(const Turn& turn);
  /// Work that failed leaves its queue in no defined state, so the device is then lost.
  void wait(cl_event event);

  using Health::check;
  /// Fails if `code`, which a call returned, is an error.
  void check(cl_int code, std::string_view action);

 private:
  cl_device_id device_;
  Capabilities capabilities_;
  ContextHandle context_;
  std::mutex queue_mutex_;
  QueueHandle plain_;
  QueueHandle timed_;  ///< made when it is first needed
  cl_command_queue current_ = nullptr;
};

}  // namespace reprise::opencl
