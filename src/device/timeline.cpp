#include "device/timeline.h"

#include <algorithm>

namespace reprise {

void Timeline::place(std::span<Interval> times, Interval seen) {
  // Clocks drift apart, so a bound loosens by one part in this many of its age.
  constexpr int64_t kDrift = 5000;
  if (times.empty()) return;
  // Where dispatches overlap, the time they share counts for the first.
  int64_t end = times.front().start;
  for (Interval& time : times) {
    time.start = std::max(time.start, end);
    end = time.end = std::max(time.end, time.start);
  }
  const std::lock_guard lock(mutex_);
  int64_t offset = std::max(seen.start, last_end_) - times.front().start;
  if (offset_) {
    const int64_t earlier = *offset_ - (seen.start - last_submit_) / kDrift;
    offset = std::max(offset, std::min(earlier, seen.end - end));
  }
  for (Interval& time : times) time = {time.start + offset, time.end + offset};
  offset_ = offset;
  last_submit_ = seen.start;
  last_end_ = std::min(end + offset, seen.end);
}

}  // namespace reprise
