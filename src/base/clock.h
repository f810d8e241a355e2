// The host's clock, on which every time is reported.
#pragma once

#include <chrono>
#include <cstdint>

namespace reprise {

/// Nanoseconds since an arbitrary start. It never goes back.
inline int64_t host_time() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// In nanoseconds.
struct Interval {
  int64_t start = 0;
  int64_t end = 0;
  int64_t length() const { return end - start; }
};

}  // namespace reprise
