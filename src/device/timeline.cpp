#include "device/timeline.h"

#include <algorithm>
#include <cmath>

namespace reprise {

std::vector<Interval> intervals_between(std::span<const uint64_t> ticks,
                                        std::span<const size_t> ends, double period) {
  // A double could not hold a whole count. So the period, a float, scales the two halves of the
  // first count apart, and then only the distances from it.
  const uint64_t low = ticks[0] & UINT32_MAX;
  const auto scaled = [&](uint64_t part) {
    return static_cast<uint64_t>(std::fmod(static_cast<double>(part) * period, 0x1p62));
  };
  const auto origin = static_cast<int64_t>(scaled(ticks[0] - low) + scaled(low));
  const auto time = [&](size_t stamp) -> int64_t {
    const auto distance = static_cast<int64_t>(ticks[stamp] - ticks[0]);
    return origin + std::llround(static_cast<double>(distance) * period);
  };
  std::vector<Interval> times;
  times.reserve(ends.size());
  for (const size_t end : ends) times.push_back({time(end - 1), time(end)});
  return times;
}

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
