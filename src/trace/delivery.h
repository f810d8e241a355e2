// One queue for the process, whose thread waits for timings and prints lines, so that runs do
// neither. Jobs are done one at a time, in the order in which they were posted.
#pragma once

#include <cstddef>
#include <functional>

namespace reprise {

/// The bounds of the queue. They are reached only if the device or the reader of the log is this
/// far behind.
constexpr size_t kMostPendingJobs = 1024;
constexpr size_t kMostPendingKernels = size_t{1} << 17U;

/// `job` holds the timings of `kernels` dispatches. If the queue is full, this waits for room, so
/// nothing is lost.
void post_delivery(std::function<void()> job, size_t kernels);

/// Does `job` at once if no other is pending, and posts it otherwise.
void deliver_in_order(std::function<void()> job);

/// Returns when the jobs posted so far are done. The end of the process does this too.
void flush_deliveries() noexcept;

}  // namespace reprise
