// The scalar operations that every element-wise operator is composed of.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/dtype.h"

namespace reprise {

/// Integer results wrap. Integer division by zero gives zero. min and max pass NaN on.
enum class ScalarOp : uint8_t {
  cast,
  bitcast,  ///< between a float and an integer of its width
  negate,
  abs,
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  sin,
  cos,
  atan,
  tanh,
  erf,
  gelu,
  sigmoid,
  floor,
  ceil,
  round,  ///< halves go to the even neighbour
  /// An f32 as it is. The device, which alone computes it, reports one that is too large for f16.
  check_half,
  /// The same, before it becomes an f16. The smallest values are also kept from becoming zero.
  fit_half,
  /// Between an f32 and a u32 with its two parts for bf16x3, the high one above. The device alone
  /// computes these too.
  split_bf16,
  join_bf16,
  is_nan,
  invert,  ///< logical for bools, bitwise for integers; so are the three bit_ operations
  add,
  subtract,
  multiply,
  divide,     ///< integers round towards zero
  remainder,  ///< has the sign of the dividend
  /// The f32 quotient, rounded as by `round` and held within `kMostSteps`. A NaN gives the lowest.
  count_steps,
  pow,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  random,  ///< 64 random bits from a counter and a key of 64 bits each
  equal,
  less,
  less_equal,
  select,  ///< condition, if true, if false
};

/// More than any zero point is from either end of a quantised type.
constexpr double kMostSteps = 1 << 17;

std::string to_string(ScalarOp op);
bool yields_bool(ScalarOp op);
/// Roughly how many instructions the operation takes.
int cost(ScalarOp op);

/// The operation on the host. `from` is the type of the last argument, and `to` the result's.
Scalar evaluate(ScalarOp op, DType from, DType to, std::span<const Scalar> arguments);

}  // namespace reprise
