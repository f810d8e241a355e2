#include "device/exit.h"

#include <atomic>
#include <chrono>

#include "base/clock.h"
#include "base/error.h"
#include "base/platform.h"
#include "device/open_devices.h"

namespace reprise {
namespace {

using namespace std::chrono_literals;

std::atomic<int> threads_inside;
thread_local int own_uses;
std::atomic<std::thread::id> exiting;
std::atomic<int64_t> held_until = INT64_MAX;

int64_t time_in(std::chrono::nanoseconds span) { return host_time() + span.count(); }

bool is_held(std::thread::id thread = std::this_thread::get_id()) {
  const std::thread::id ender = exiting;
  return ender != std::thread::id() && ender != thread && host_time() < held_until;
}

void leave() {
  --threads_inside;
  while (is_held()) std::this_thread::sleep_for(10ms);
}

}  // namespace

DriverUse::DriverUse() {
  if (own_uses++ > 0) return;
  // Counted first, so that either this thread sees the end, or the end sees this thread.
  for (++threads_inside; is_held(); ++threads_inside) leave();
}

DriverUse::~DriverUse() {
  if (--own_uses == 0) leave();
}

void stop_if_exiting(std::thread::id thread) {
  if (is_held(thread)) fail(Fault::device, "the process is ending");
}

bool has_begun_exit() { return exiting.load() != std::thread::id(); }

void prepare_thread_for_exit() {
  struct Finisher {
    ~Finisher() { prepare_exit(); }
  };
  if (thread_locals_precede_exit()) {
    thread_local const Finisher finisher;
  }
}

void prepare_exit() noexcept {
  const bool is_first = exiting.exchange(std::this_thread::get_id()) == std::thread::id();
  // A forked process has its parent's count, and none of its threads. A driver may never return.
  if (is_first && !has_inherited_devices()) {
    const int64_t deadline = time_in(60s);
    while (threads_inside > (own_uses > 0 ? 1 : 0) && host_time() < deadline)
      std::this_thread::sleep_for(1ms);
  }
  finish_all_devices();
  if (is_first) held_until = time_in(5s);
}

}  // namespace reprise
