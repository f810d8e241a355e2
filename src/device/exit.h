// The end of the process. It destroys the static objects of drivers and shader compilers, while
// threads that the host has not joined may still be inside them.
#pragma once

#include <thread>

namespace reprise {

/// Held around all work that may reach a driver. The end of the process waits for it, and from then
/// on only the thread that ends the process can have one.
class DriverUse {
 public:
  DriverUse();
  DriverUse(const DriverUse&) = delete;
  DriverUse& operator=(const DriverUse&) = delete;
  ~DriverUse();
};

/// Fails if the process is ending, and not by `thread`. Long work calls it now and then.
void stop_if_exiting(std::thread::id thread = std::this_thread::get_id());

/// Waits until other threads have left the drivers, and every device is idle.
void prepare_exit() noexcept;

}  // namespace reprise
