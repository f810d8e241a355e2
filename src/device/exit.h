// The end of the process. It destroys the static objects of drivers and shader compilers, while
// threads that the host has not joined may still be inside them.
#pragma once

#include <thread>

namespace reprise {

/// Held around all work that may reach a driver. The end of the process waits for it.
///
/// From then on, other threads are held at both ends of one: they must not enter a driver, and
/// Python's end the process if they return. After some seconds they are let go, since the host is
/// then evidently waiting for them.
class DriverUse {
 public:
  DriverUse();
  DriverUse(const DriverUse&) = delete;
  DriverUse& operator=(const DriverUse&) = delete;
  ~DriverUse();
};

/// Fails if another thread than `thread` is ending the process. Long work calls it now and then.
void stop_if_exiting(std::thread::id thread = std::this_thread::get_id());

bool has_begun_exit();

/// Waits until other threads have left the drivers, and every device is idle.
void prepare_exit() noexcept;

/// Software drivers compile a kernel on their own threads when it first runs. Their compiler's
/// static objects are made then, and so are destroyed before an exit handler of ours could wait for
/// that work. But the objects of the thread that exits are destroyed before them all.
void prepare_thread_for_exit();

}  // namespace reprise
