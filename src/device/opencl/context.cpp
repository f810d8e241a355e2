#include "device/opencl/context.h"

#include <array>

#include "base/error.h"

namespace reprise::opencl {

Context::Context(cl_platform_id platform, cl_device_id device, Capabilities capabilities)
    : device_(device), capabilities_(std::move(capabilities)) {
  if (opencl::is_forked()) {
    fail(Fault::device,
         "this process was forked after OpenCL's adapters were listed, which starts their drivers, "
         "and cannot use them. Start it with spawn");
  }
  const std::array<cl_context_properties, 3> properties{
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform), 0};
  cl_int code = CL_SUCCESS;
  context_.reset(api().CreateContext(properties.data(), 1, &device, nullptr, nullptr, &code));
  if (code != CL_SUCCESS)
    fail(Fault::device, "cannot open the adapter ", capabilities_.name, ": ", error_text(code));
  plain_ = make_queue();
  current_ = plain_.get();
}

QueueHandle Context::make_queue(cl_command_queue_properties properties) {
  cl_int code = CL_SUCCESS;
  QueueHandle queue(api().CreateCommandQueue(get(), device_, properties, &code));
  check(code, properties == 0 ? "make a queue" : "make a queue with profiling");
  return queue;
}

Context::Turn Context::take_turn() {
  check();
  return {std::unique_lock(queue_mutex_), current_};
}

Context::Turn Context::take_turn(bool timed) {
  Turn turn = take_turn();
  if (timed && !timed_) timed_ = make_queue(CL_QUEUE_PROFILING_ENABLE);
  cl_command_queue wanted = (timed ? timed_ : plain_).get();
  if (wanted == current_) return turn;
  const EventHandle earlier = mark(turn);
  cl_event awaited = earlier.get();
  check(api().EnqueueBarrierWithWaitList(wanted, 1, &awaited, nullptr), "order its queues");
  turn.queue = current_ = wanted;
  return turn;
}

EventHandle Context::mark(const Turn& turn) {
  cl_event event = nullptr;
  check(api().EnqueueMarkerWithWaitList(turn.queue, 0, nullptr, &event), "mark its work");
  EventHandle marker(event);
  check(api().Flush(turn.queue), "start its work");
  return marker;
}

void Context::wait(cl_event event) {
  check();
  const cl_int code = api().WaitForEvents(1, &event);
  if (code != CL_SUCCESS) lose(cat("its work failed: ", error_text(code)));
  check();
}

void Context::check(cl_int code, std::string_view action) {
  if (code == CL_SUCCESS) return;
  // OpenCL has no code for a lost device. Drivers answer that the queue or the context is invalid.
  if (code == CL_INVALID_COMMAND_QUEUE || code == CL_INVALID_CONTEXT)
    lose(cat("it failed to ", action, ": ", error_text(code)));
  check();
  fail(Fault::device, "the device failed to ", action, ": ", error_text(code));
}

}  // namespace reprise::opencl
