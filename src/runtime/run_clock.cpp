#include "runtime/run_clock.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "device/exit.h"

namespace reprise {
namespace {

/// The host keeps the commands of all the work that the device has not done.
constexpr int64_t kMostPending = 2048;
constexpr double kMostPendingSeconds = 4;
constexpr const char* kAdvice = ". Raise it, or set it to 0 for no limit";

}  // namespace

Task RunClock::wait() {
  stop_if_exiting();
  co_await Wait(device_.request_finish());
  device_.finish();
  ++waits_;
  pending_ = 0;
  pending_seconds_ = 0;
}

Task RunClock::advance(double seconds) {
  pending_seconds_ += seconds;
  if (++pending_ >= kMostPending ||
      (limit_ > 0 && pending_seconds_ >= std::min(limit_ / 4, kMostPendingSeconds)))
    co_await wait();
  if (would_pass(0))
    fail(Fault::invalid, "the run has taken longer than maxRunSeconds, which is ", limit_, kAdvice);
}

bool RunClock::would_pass(double seconds) const {
  return limit_ > 0 && elapsed() + seconds > limit_;
}

void RunClock::expect(double seconds, const std::string& what) const {
  if (!would_pass(seconds)) return;
  fail(Fault::invalid, what, " would take about ", std::ceil(seconds),
       " s or more, and maxRunSeconds is ", limit_, kAdvice);
}

Task Forecast::count(int64_t steps) {
  done_ += steps;
  if ((done_ < next_ && clock_.waits_ == waits_seen_) || clock_.limit_ == 0 || done_ == steps_)
    co_return;
  co_await clock_.wait();
  waits_seen_ = clock_.waits_;
  next_ = 2 * done_;
  const Mark now{done_, clock_.elapsed()};
  // The first stretch has earlier work in it, and any may have another session's. So it takes two
  // more, and half of the faster.
  if (last_) {
    const double pace =
        (now.seconds - last_->seconds) / static_cast<double>(now.done - last_->done);
    if (fastest_)
      clock_.expect(std::min(*fastest_, pace) / 2 * static_cast<double>(steps_ - done_), what_);
    fastest_ = std::min(fastest_.value_or(pace), pace);
  }
  last_ = now;
}

}  // namespace reprise
