#include "device/health.h"

#include "base/error.h"

namespace reprise {

void Health::lose(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!lost_) reason_ = reason;
  lost_ = true;
}

void Health::check() const {
  if (is_forked()) {
    fail(
        Fault::device,
        "this process was forked after the GPU was opened, and cannot use it. Start it with spawn");
  }
  if (!lost_) return;
  const std::lock_guard lock(mutex_);
  fail(Fault::device, "the device was lost (", reason_,
       "). Its sessions and tensors are gone; a new session opens it again");
}

}  // namespace reprise
