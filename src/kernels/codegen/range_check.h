// Finds the values that f16 cannot hold, in a kernel of `precision=auto`.
#pragma once

#include <span>

#include "shader/builder.h"

namespace reprise {

class RangeCheck {
 public:
  using Value = shader::Value;

  RangeCheck(shader::Builder& k, const Limits& limits);

  /// Whether this invocation has found any.
  Value has_failed() const { return failed_.get(); }

  /// See `ScalarOp::fit_half`.
  Value fitted_to_half(Value x) const;
  /// Attention's results are means of its values, so they show when those have underflowed.
  void check_means(std::span<const Value> means) const;

  /// `bits` is the OR of words of halves. Whether all those are so small that underflow costs them
  /// more than rounding does.
  static Value are_tiny(Value bits);
  /// Likewise, of a whole row or column.
  void check_line(Value bits) const;

 private:
  void fail_if(Value condition) const { failed_.set(failed_.get() | condition); }

  shader::Variable failed_;
};

}  // namespace reprise
