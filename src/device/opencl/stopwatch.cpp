#include "device/opencl/stopwatch.h"

#include <future>

namespace reprise::opencl {
namespace {

/// Orders a promise's making before its use on the driver's thread. The driver's locks do that too,
/// but a sanitizer cannot see them.
std::atomic<uint64_t> promises_made;

/// It runs on a thread of the driver, in no promised order, and must not block. So it only notes
/// the time, and readers take their submits in order.
void CL_CALLBACK on_end(cl_event, cl_int, void* data) {
  std::ignore = promises_made.load(std::memory_order_acquire);
  const std::unique_ptr<std::promise<int64_t>> promise(static_cast<std::promise<int64_t>*>(data));
  promise->set_value(host_time());
}

/// `end` gets the host's time once `event` has completed or failed.
cl_int call_back(cl_event event, std::future<int64_t>& end) {
  auto promise = std::make_unique<std::promise<int64_t>>();
  std::future<int64_t> future = promise->get_future();
  promises_made.fetch_add(1, std::memory_order_release);
  const cl_int code = api().SetEventCallback(event, CL_COMPLETE, on_end, promise.get());
  if (code != CL_SUCCESS) return code;
  std::ignore = promise.release();
  end = std::move(future);
  return code;
}

struct EventTimes final : PendingTimes {
  std::shared_ptr<Stopwatch> stopwatch;
  std::vector<EventHandle> events;
  int64_t submitted = 0;
  std::future<int64_t> end;  ///< not valid if the callback was refused

  int64_t await() {
    Context& context = stopwatch->context();
    cl_event last = events.back().get();
    // A driver that has lost its device may never call.
    for (bool called = false; end.valid() && status_of(last) >= 0; context.check()) {
      if (called) return end.get();
      called = end.wait_for(std::chrono::milliseconds(100)) == std::future_status::ready;
    }
    // If the work failed, this marks the device as lost.
    context.wait(last);
    return host_time();
  }

  std::vector<Interval> read() override {
    if (events.empty()) return {};
    const int64_t seen = await();
    Context& context = stopwatch->context();
    context.check();
    const auto time = [&](const EventHandle& event, cl_profiling_info which) {
      cl_ulong nanoseconds = 0;
      context.check(api().GetEventProfilingInfo(event.get(), which, sizeof(nanoseconds),
                                                &nanoseconds, nullptr),
                    "deliver timestamps");
      return static_cast<int64_t>(nanoseconds);
    };
    std::vector<Interval> times;
    times.reserve(events.size());
    for (const EventHandle& event : events)
      times.push_back(
          {time(event, CL_PROFILING_COMMAND_START), time(event, CL_PROFILING_COMMAND_END)});
    stopwatch->timeline().place(times, {submitted, seen});
    return times;
  }
};

}  // namespace

Context::Turn Stopwatch::take_turn() {
  Context::Turn turn = context_->take_turn(true);
  if (!callbacks_work_) {
    std::future<int64_t> unused;
    context_->check(call_back(context_->mark(turn).get(), unused), "set an event callback");
    callbacks_work_ = true;
  }
  return turn;
}

std::unique_ptr<PendingTimes> Stopwatch::watch(std::vector<EventHandle> events, int64_t submitted) {
  auto times = std::make_unique<EventTimes>();
  times->stopwatch = shared_from_this();
  times->events = std::move(events);
  times->submitted = submitted;
  // The queue is in order, so the last event speaks for all. If its callback is refused, the work
  // is already under way: the reader waits for it, and the next submit asks the driver first.
  if (!times->events.empty())
    callbacks_work_ = call_back(times->events.back().get(), times->end) == CL_SUCCESS;
  return times;
}

}  // namespace reprise::opencl
