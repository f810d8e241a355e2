// Places a device's times on the host's clock, for APIs that cannot read both clocks at once.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"

namespace reprise {

/// From the stamp before each of `ends` to that one. A tick lasts `period` nanoseconds.
std::vector<Interval> intervals_between(std::span<const uint64_t> ticks,
                                        std::span<const size_t> ends, double period);

/// Work starts after it was submitted, so each submit bounds the distance between the clocks. The
/// tightest bound so far is used: work appears no later than it really ran.
class Timeline {
 public:
  /// Moves the device's `times` of one submit, keeping their lengths. `seen` runs from the submit
  /// until the host learnt that it was done. Submits are given in their order.
  void place(std::span<Interval> times, Interval seen);

 private:
  std::mutex mutex_;
  std::optional<int64_t> offset_;
  int64_t last_submit_ = 0;
  int64_t last_end_ = 0;
};

}  // namespace reprise
