// The kernels of one profile, and the events that they become.
#pragma once

#include <functional>
#include <mutex>

#include "trace/kernel_times.h"

namespace reprise {

/// Users' text is in the name, and in the argument `nodes`, which is a JSON list.
struct ProfileEvent {
  std::string name;
  int64_t start_us;
  int64_t duration_us;
  std::vector<std::pair<const char*, std::string>> arguments;
};

class Profile {
 public:
  /// `origin` is the host's time at the start of the profile.
  Profile(uint64_t session, int64_t origin) : session_(session), origin_(origin) {}

  uint64_t session() const { return session_; }
  void add(KernelTimes submit);
  /// Waits for the timings that are on their way, and gives up every event in order.
  void finish(const std::function<void(const ProfileEvent&)>& take);

 private:
  uint64_t session_;
  int64_t origin_;
  std::mutex mutex_;
  std::vector<KernelTimes> submits_;
};

}  // namespace reprise
