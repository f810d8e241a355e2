// Functions of f32 that shader languages lack, or leave undefined at their edges.
#pragma once

#include "base/dtype.h"
#include "shader/builder.h"

namespace reprise::shader {

/// By the bits, because drivers may assume that no comparison meets a NaN.
Value is_nan(Value x);
/// Exact when the quotient is, which the built-in division is not.
Value exact_divide(Value a, Value b);
/// See `ScalarOp::count_steps`. Most of the work depends only on `step`.
Value count_steps(Value x, Value step);
/// Exact, however large the quotient.
Value float_remainder(Builder& k, Value a, Value b);
Value pow(Value base, Value exponent);
Value expm1(Value x);
Value log(Value x);
Value log1p(Value x);
Value sqrt(Value x);
Value tanh(Value x);
Value erf(Value x);
Value gelu(Value x);
Value sigmoid(Value x);
Value sin(Builder& k, Value x);
Value cos(Builder& k, Value x);
Value atan(Value x);
/// The nearest value that `type`, f16 or bf16, holds. Built-in conversions may round towards zero.
Value round_to(DType type, Value x);
/// The 16 bits of `x` as an f16.
Value half_bits(Value x);

}  // namespace reprise::shader
