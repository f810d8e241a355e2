// JavaScript's objects, failures and promises, as C++ has them.
#pragma once

#include "base/task.h"
#include "device/browser/imports.h"

namespace reprise::browser {

/// Fails if an import did.
int checked(int result, Fault fault = Fault::device);

class Handle {
 public:
  /// `number` is an import's result.
  explicit Handle(int number) : number_(checked(number)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { js::release(number_); }

  int get() const { return number_; }

 private:
  int number_;
};

/// The number under which JavaScript can `settle` it, once.
int awaited(const SignalPtr& signal);
void settle(int number);

}  // namespace reprise::browser
