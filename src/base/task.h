// Work that may have to wait for a device, written as a coroutine.
//
// A native device blocks in its calls, so there a Task has ended by the time that it is returned. A
// browser's cannot: it hands out a `Signal`, the Task stops at it, and goes on when it is set.
#pragma once

#include <coroutine>
#include <exception>
#include <list>
#include <memory>
#include <utility>

#include "base/error.h"

namespace reprise {

/// Says that something has happened. It belongs to one thread.
class Signal {
 public:
  /// Resumes the Tasks that wait for it.
  void set() {
    is_set_ = true;
    while (!waiting_.empty()) {
      const std::coroutine_handle<> next = waiting_.front();
      waiting_.pop_front();
      next.resume();
    }
  }

 private:
  friend class Wait;
  bool is_set_ = false;
  std::list<std::coroutine_handle<>> waiting_;
};
using SignalPtr = std::shared_ptr<Signal>;

/// `co_await Wait(signal)`. A null signal needs no waiting.
class Wait {
 public:
  explicit Wait(SignalPtr signal) : signal_(std::move(signal)) {}
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() {
    if (waiter_) signal_->waiting_.remove(waiter_);
  }

  bool await_ready() const { return !signal_ || signal_->is_set_; }
  void await_suspend(std::coroutine_handle<> waiter) {
    signal_->waiting_.push_back(waiter_ = waiter);
  }
  void await_resume() const {}

 private:
  SignalPtr signal_;
  std::coroutine_handle<> waiter_;
};

/// It starts when it is called, and what its arguments refer to must outlive it. Destroying one
/// that has not ended cancels it.
///
/// GCC 12 destroys some temporaries of a `co_await` expression twice, so give arguments names.
class [[nodiscard]] Task {
 public:
  struct promise_type {
    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> own) noexcept {
        return own.promise().caller;
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_never initial_suspend() { return {}; }
    ResumeCaller final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { failure = std::current_exception(); }

    std::coroutine_handle<> caller = std::noop_coroutine();
    std::exception_ptr failure;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool has_ended() const { return handle_.done(); }
  /// Throws what the work threw. It has ended, as it always has on a native device.
  void get() const {
    ensure(has_ended(), "this would block, and the device cannot");
    if (handle_.promise().failure) std::rethrow_exception(handle_.promise().failure);
  }

  bool await_ready() const { return has_ended(); }
  void await_suspend(std::coroutine_handle<> caller) const { handle_.promise().caller = caller; }
  void await_resume() const { get(); }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace reprise
