// Whether a device can still be used.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "base/platform.h"

namespace reprise {

class Health {
 public:
  /// Fails if the device is lost, or belongs to the process that this one was forked from.
  void check() const;
  bool is_lost() const { return lost_; }
  /// Then no call of the driver is safe, not even one that destroys something.
  bool is_forked() const { return process_ != process_id(); }
  void lose(const std::string& reason);

 private:
  int64_t process_ = process_id();
  std::atomic<bool> lost_ = false;
  mutable std::mutex mutex_;
  std::string reason_;
};

}  // namespace reprise
