#include "shader/math.h"

#include <limits>
#include <numbers>

namespace reprise::shader {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr uint32_t kSign = 0x80000000;
constexpr uint32_t kInfinityBits = 0x7F800000;

Value bits(Value x) { return bitcast(x, Type::u32); }
Value magnitude_bits(Value x) { return bits(x) & ~kSign; }
Value with_sign(Value size, Value sign) {
  return bitcast(magnitude_bits(size) | (bits(sign) & kSign), Type::f32);
}
Value is_finite(Value x) { return magnitude_bits(x) < kInfinityBits; }
Value is_infinite(Value x) { return equal(magnitude_bits(x), kInfinityBits); }
Value is_zero(Value x) { return equal(magnitude_bits(x), 0); }

/// The coefficients start with the highest power.
Value polynomial(Value x, std::initializer_list<double> coefficients) {
  Value total = *coefficients.begin();
  for (const auto* next = coefficients.begin() + 1; next != coefficients.end(); ++next)
    total = fma(total, x, *next);
  return total;
}

/// For x >= 0, to 1.5e-7 (Abramowitz and Stegun, 7.1.26).
Value erfc(Value x) {
  const Value t = 1.0 / fma(x, 0.3275911, 1.0);
  return polynomial(t, {1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592}) * t *
         exp(-(x * x));
}

/// sin(x + quarters * pi / 2). The built-ins promise nothing outside one turn.
Value shifted_sine(Value x, uint32_t quarters) {
  const Value turns = compute(Op::round, x * (2 / std::numbers::pi));
  // Pi / 2 in three parts, of which the first two multiply exactly.
  Value r = x;
  for (const double piece : {1.5703125, 4.837512969970703125e-4, 7.54978995489188216e-8})
    r = fma(turns, -piece, r);
  r = min(max(r, -1.0), 1.0);
  const Value square = r * r;
  const Value sine =
      fma(polynomial(square, {1 / 362880.0, -1 / 5040.0, 1 / 120.0, -1 / 6.0}) * square, r, r);
  const Value cosine =
      polynomial(square, {-1 / 3628800.0, 1 / 40320.0, -1 / 720.0, 1 / 24.0, -0.5, 1});
  const Value quadrant = bitcast(convert(turns, Type::i32), Type::u32) + quarters;
  const Value size = select(equal(quadrant & 1, 0), sine, cosine);
  return select(is_finite(x), select(equal(quadrant & 2, 0), size, -size), kNaN);
}

}  // namespace

Value is_nan(Value x) { return magnitude_bits(x) > kInfinityBits; }

Value exact_divide(Value a, Value b) {
  const Value rough = a / b;
  // The residual is exact only with a fused multiply-add. Without one it is still no worse.
  const Value better = rough + fma(-rough, b, a) / b;
  const Value by_zero = select(is_zero(a) | is_nan(a), kNaN,
                               with_sign(kInfinity, bitcast(bits(a) ^ bits(b), Type::f32)));
  return select(is_zero(b), by_zero, select(is_finite(better) & ~is_zero(rough), better, rough));
}

Value float_remainder(Value a, Value b) {
  const Value divisor = abs(b);
  Value rest = abs(a);
  // The second round takes what rounding left of a large quotient.
  for (int round = 0; round < 2; ++round)
    rest = fma(-compute(Op::floor, rest / divisor), divisor, rest);
  rest = select(rest < 0.0, rest + divisor, select(rest >= divisor, rest - divisor, rest));
  const Value undefined = ~is_finite(a) | is_zero(b) | is_nan(b);
  return select(undefined, kNaN, select(is_infinite(b), a, with_sign(rest, a)));
}

Value log(Value x) {
  // Near 1 the built-in has an absolute error, not a relative one.
  const Value s = (x - 1.0) / (x + 1.0);
  const Value near_one = s * polynomial(s * s, {2 / 7.0, 2 / 5.0, 2 / 3.0, 2});
  const Value ordinary = select(abs(x - 1.0) < 0.2, near_one, compute(Op::log, x));
  return select(is_zero(x), -kInfinity,
                select(bits(x) > kInfinityBits, kNaN, select(is_finite(x), ordinary, x)));
}

Value sqrt(Value x) {
  return select(
      is_zero(x), x,
      select(bits(x) > kInfinityBits, kNaN, select(is_finite(x), compute(Op::sqrt, x), x)));
}

Value pow(Value base, Value exponent) {
  if (exponent.is_literal() && exponent.bits() == bits(0.5).bits()) return sqrt(base);
  const Value size = abs(base);
  const Value at_edge = is_zero(base) | is_infinite(base) | is_infinite(exponent);
  const Value edge = select((size > 1.0) ^ (exponent < 0.0), kInfinity, 0.0);
  const Value power = select(at_edge, edge, compute(Op::exp2, exponent * compute(Op::log2, size)));
  const Value whole = equal(compute(Op::floor, exponent), exponent);
  const Value odd = whole & ~equal(compute(Op::floor, exponent * 0.5) * 2.0, exponent);
  // A whole power of a whole number is whole, and the estimate is close enough to say which.
  const Value counts = whole & (exponent > 0.0) & equal(compute(Op::floor, size), size);
  const Value unit =
      select(equal(size, 1.0), 1.0, select(counts, compute(Op::round, power), power));
  const Value undefined =
      is_nan(base) | is_nan(exponent) | ((base < 0.0) & is_finite(base) & ~whole);
  return select(is_zero(exponent) | equal(bits(base), bits(1.0)), 1.0,
                select(undefined, kNaN, select(odd, with_sign(unit, base), unit)));
}

Value tanh(Value x) {
  const Value size = min(abs(x), 10.0);
  const Value small =
      size * polynomial(size * size, {62 / 2835.0, -17 / 315.0, 2 / 15.0, -1 / 3.0, 1});
  const Value large = 1.0 - 2.0 / (exp(2.0 * size) + 1.0);
  return select(is_nan(x), x, with_sign(select(size < 0.3, small, large), x));
}

Value erf(Value x) {
  const Value size = min(abs(x), 5.0);
  const Value small = size * (2 * std::numbers::inv_sqrtpi) *
                      polynomial(size * size, {1 / 216.0, -1 / 42.0, 0.1, -1 / 3.0, 1});
  return select(is_nan(x), x, with_sign(select(size < 0.4, small, 1.0 - erfc(size)), x));
}

Value gelu(Value x) {
  const Value tail = 0.5 * erfc(min(abs(x) * (1 / std::numbers::sqrt2), 12.0));
  return x * select(x < 0.0, tail, 1.0 - tail);
}

Value sin(Value x) { return shifted_sine(x, 0); }
Value cos(Value x) { return shifted_sine(x, 1); }

Value round_to(DType type, Value x) {
  const uint32_t dropped = type == DType::f16 ? 13 : 16;
  const uint32_t mask = (1U << dropped) - 1;
  const Value size = magnitude_bits(x);
  Value rounded = (size + (mask >> 1U) + ((size >> dropped) & 1)) & ~mask;
  if (type == DType::f16) {
    const Value tiny = bits(compute(Op::round, abs(x) * 0x1p24) * 0x1p-24);
    rounded =
        select(size < bits(0x1p-14), tiny, select(rounded > bits(65504.0), kInfinityBits, rounded));
  }
  return bitcast(select(is_nan(x), bits(kNaN), rounded | (bits(x) & kSign)), Type::f32);
}

}  // namespace reprise::shader
