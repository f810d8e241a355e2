// Keeps a run within the option maxRunSeconds.
#pragma once

#include <optional>
#include <string>

#include "base/clock.h"
#include "device/device.h"

namespace reprise {

class RunClock {
 public:
  /// A `limit` of 0 seconds is none.
  RunClock(Device& device, double limit) : device_(device), limit_(limit) {}

  /// Compiling does not count: the first run should not fail where the second would not.
  void leave_out(Interval time) { start_ += time.length(); }
  /// Notes a submit, or a step of a Loop, that is estimated to take `seconds`. Now and then it
  /// waits for the device, and fails if the time is up.
  Task advance(double seconds);
  /// Whether `seconds` more would pass the limit.
  bool would_pass(double seconds) const;
  /// Fails if so, saying that `what` needs them.
  void expect(double seconds, const std::string& what) const;

 private:
  friend class Forecast;

  double elapsed() const { return static_cast<double>(host_time() - start_) * 1e-9; }
  Task wait();

  Device& device_;
  double limit_;
  int64_t start_ = host_time();
  int64_t waits_ = 0;
  // Since the last wait:
  double pending_seconds_ = 0;
  int64_t pending_ = 0;
};

/// Times the first of many like steps, and fails early if the rest could not end in time.
class Forecast {
 public:
  /// It makes the host wait for the device after `patience` steps, and whenever their number has
  /// doubled.
  Forecast(RunClock& clock, int64_t steps, int64_t patience, std::string what)
      : clock_(clock), steps_(steps), next_(patience), what_(std::move(what)) {}

  /// After so many more steps.
  Task count(int64_t steps = 1);

 private:
  struct Mark {
    int64_t done;
    double seconds;
  };

  RunClock& clock_;
  int64_t steps_;
  int64_t next_;
  std::string what_;
  int64_t done_ = 0;
  int64_t waits_seen_ = clock_.waits_;
  std::optional<Mark> last_;
  std::optional<double> fastest_;  ///< seconds for a step
};

}  // namespace reprise
