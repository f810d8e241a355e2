#include "device/exit.h"

#include <atomic>
#include <chrono>

#include "base/error.h"
#include "base/platform.h"
#include "device/open_devices.h"

namespace reprise {
namespace {

std::atomic<int> uses;
thread_local int own_uses;
std::atomic<std::thread::id> exiting;

}  // namespace

DriverUse::DriverUse() {
  // Counted first, so that either this thread sees the end, or the end sees this use.
  ++uses;
  try {
    stop_if_exiting();
  } catch (const Error&) {
    --uses;
    throw;
  }
  ++own_uses;
}

DriverUse::~DriverUse() {
  --own_uses;
  --uses;
}

void stop_if_exiting(std::thread::id thread) {
  const std::thread::id ender = exiting;
  if (ender != std::thread::id() && ender != thread) fail(Fault::device, "the process is ending");
}

void prepare_exit() noexcept {
  using namespace std::chrono_literals;
  const bool is_first = exiting.exchange(std::this_thread::get_id()) == std::thread::id();
  // A forked process has its parent's count, and none of its threads. A driver may never return.
  if (is_first && kThreadsRunAtExit && !has_inherited_devices()) {
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (uses > own_uses && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(1ms);
  }
  finish_all_devices();
}

}  // namespace reprise
