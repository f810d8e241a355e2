// The verbose log: CSV on standard output. docs/profiling.md describes its lines.
#pragma once

#include <functional>
#include <string_view>

#include "trace/kernel_times.h"

namespace reprise {

/// What the environment asks for. Lines come out whole, and in the order of the calls.
class Verbose {
 public:
  /// Fails on a bad value, with the allowed ones.
  static Verbose from_environment();

  bool shows_anything() const { return errors_ || dispatch_ || create_ || exec_; }
  bool shows_dispatch() const { return dispatch_; }
  bool shows_create() const { return create_; }
  bool shows_exec() const { return exec_; }
  /// Whether each kernel is to be waited for, and timed on the host.
  bool is_synchronous() const { return exec_ && !asynchronous_; }

  // Each of these does nothing unless its kind of line was asked for.
  /// The version and the columns, unless they are out already, and a session's device.
  void header(uint64_t session, std::string_view device) const;
  void info(uint64_t session, std::string_view text) const;
  void error(std::string_view text) const;
  void dispatch(uint64_t session, std::string_view text) const;
  void create(const RunInfo& run, const KernelInfo& kernel, bool cache_hit, Interval time) const;
  /// Prints at once, so only a job of the delivery queue may call it.
  void exec(const KernelTimes& submit) const;

 private:
  bool set(std::string_view word);
  bool passes(const KernelInfo& kernel) const;
  std::string start_of_line(std::string_view operation, int64_t time) const;
  std::string kernel_line(std::string_view operation, const RunInfo& run, const KernelInfo& kernel,
                          Interval time) const;

  bool errors_ = false;
  bool dispatch_ = false;
  bool create_ = false;
  bool exec_ = false;
  bool timestamps_ = false;
  bool asynchronous_ = true;
  std::function<bool(std::string_view)> filter_;
};

}  // namespace reprise
