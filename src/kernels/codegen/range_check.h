// Finds the values that f16 cannot hold, in a kernel of `precision=auto`.
#pragma once

#include <functional>

#include "shader/builder.h"

namespace reprise {

class RangeCheck {
 public:
  using Value = shader::Value;

  RangeCheck(shader::Builder& k, const Limits& limits);

  /// Whether this invocation has found any.
  Value has_failed() const { return failed_.get(); }

  /// See `ScalarOp::check_half` and `fit_half`.
  void check_size(Value x) const;
  Value fitted_to_half(Value x) const;

  /// Checks a row of a narrowed product, of which `sums` gives `count` vec4s, and `shares` their
  /// `MatMul::kShares`.
  using Source = std::function<shader::Vec4(Value vec4)>;
  void check_row(Value count, const Source& sums, const Source& shares) const;

 private:
  void fail_if(Value condition) const { failed_.set(failed_.get() | condition); }

  shader::Builder& k_;
  bool rounds_halves_;
  shader::Variable failed_;
};

}  // namespace reprise
