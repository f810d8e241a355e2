// Functions of f32 that shader languages lack, or leave undefined at their edges.
#pragma once

#include "base/dtype.h"
#include "shader/builder.h"

namespace reprise::shader {

/// By the bits, because drivers may assume that no comparison meets a NaN.
Value is_nan(Value x);
/// Exact when the quotient is, which the built-in division is not.
Value exact_divide(Value a, Value b);
Value float_remainder(Value a, Value b);
Value pow(Value base, Value exponent);
Value log(Value x);
Value sqrt(Value x);
Value tanh(Value x);
Value erf(Value x);
Value gelu(Value x);
Value sin(Value x);
Value cos(Value x);
/// The nearest value that `type`, f16 or bf16, holds. Built-in conversions may round towards zero.
Value round_to(DType type, Value x);

}  // namespace reprise::shader
