// Times a session's submits, and describes its Programs, for the profile and the verbose log.
#pragma once

#include "plan/submits.h"
#include "runtime/executable.h"
#include "trace/profile.h"
#include "trace/verbose.h"

namespace reprise {

struct TraceOptions {
  Verbose verbose;
  bool device_timestamps = true;  ///< whether they may be used where the device has them
  /// Tells the user something, if the verbose log is off.
  std::function<void(const std::string&)> warn;
};

class Tracer;

/// Where the timings of one run go.
struct RunTrace {
  Tracer& tracer;
  RunInfo run;
  std::shared_ptr<Profile> profile;  ///< null if the run is not profiled
  bool inject_failure = false;       ///< behaves as if the driver lost this run's timestamps
};

/// A slice has its share of the flops and the bytes.
KernelList describe_kernels(const Layout& layout, const Submit& submit, const Sizes& sizes);

class Tracer {
 public:
  Tracer(uint64_t session, std::shared_ptr<Device> device, TraceOptions options);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  /// Prints what is left.
  ~Tracer();

  const Verbose& verbose() const { return shared_->verbose; }
  bool times(const RunTrace& trace) const { return trace.profile || verbose().shows_exec(); }
  /// A `dispatch` line.
  void explain(std::string_view text) const { verbose().dispatch(session_, text); }

  /// Submits `recording`, which was made from `commands`. It waits only in the synchronous mode.
  void submit(Recording& recording, const std::vector<Command>& commands, const RunTrace& trace,
              KernelList kernels, bool replayed);

  /// On a device that cannot block, this must follow a run that was timed.
  Task deliver_late();

  /// Logs what compiling a Program decided, and what each of its shaders cost.
  void compiled(const Executable& executable, const std::vector<int64_t>& symbols,
                const RunInfo& run) const;

 private:
  /// What the jobs of the delivery queue need.
  struct Shared {
    Verbose verbose;
    std::atomic<bool> synchronous = false;
    std::mutex mutex;
    std::string reason;  ///< for falling back, until it has been told

    void fall_back(std::string why);
    void deliver(KernelTimes submit, Profile* profile) const;
  };

  bool submit_timed(Recording& recording, const RunTrace& trace, const KernelTimes& submit);
  std::vector<Interval> run_one_by_one(const std::vector<Command>& commands) const;
  void tell_of_fallback();
  void explain_exact_guards(const Program& program, std::vector<int64_t> symbols) const;

  uint64_t session_;
  std::shared_ptr<Device> device_;
  std::function<void(const std::string&)> warn_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::atomic<bool> used_ = false;
  std::vector<std::pair<SignalPtr, std::function<void()>>> late_;  ///< deliveries
};

}  // namespace reprise
