#include "shader/math.h"

#include <limits>
#include <numbers>

#include "base/scalar_op.h"
#include "shader/fence.h"
#include "shader/number.h"

namespace reprise::shader {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr uint32_t kSign = 0x80000000;
constexpr uint32_t kInfinityBits = 0x7F800000;

Value bits(Value x) { return bitcast(x, Type::u32); }
/// A compiler that saw the mask could turn a test of these bits back into one of the float.
Value magnitude_bits(Value x) { return bits(x) & hidden(~kSign, x); }
Value with_sign(Value size, Value sign) {
  return bitcast((bits(size) & ~kSign) | (bits(sign) & kSign), Type::f32);
}
Value is_finite(Value x) { return magnitude_bits(x) < kInfinityBits; }
Value is_infinite(Value x) { return equal(magnitude_bits(x), kInfinityBits); }
Value is_negative_or_nan(Value x) { return bits(x) > hidden(kInfinityBits, x); }
Value is_zero(Value x) { return equal(magnitude_bits(x), 0); }

/// No API promises that `fma` rounds once. The square of 1 + 2 ^ -12 has a last bit that shows it.
Value fuses_multiply_add(Value beside) {
  const Value x = bitcast(hidden(bits(1 + 0x1p-12).bits(), beside), Type::f32);
  return fma(x, x, -(1 + 0x1p-11)) > 0.0;
}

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

/// log((1 + s) / (1 - s)), for s below 1 / 9.
Value log_of_ratio(Value s) { return s * polynomial(s * s, {2 / 7.0, 2 / 5.0, 2 / 3.0, 2}); }

/// Near 1 the built-in logarithms have an absolute error, not a relative one.
Value is_near_one(Value x) { return abs(x - 1.0) < 0.2; }
Value log_near_one(Value x) { return log_of_ratio((x - 1.0) / (x + 1.0)); }

constexpr uint32_t kExactPowers = 128;

/// By multiplication, for a whole exponent from 0 up to kExactPowers.
Value counted_power(Value base, Value exponent) {
  const Value count = convert(min(abs(exponent), kExactPowers), Type::u32);
  Value product = 1.0;
  for (uint32_t bit = 1; bit < kExactPowers; bit *= 2) {
    product = select(equal(count & bit, 0), product, product * base);
    base = base * base;
  }
  return product;
}

/// The size of a finite float is `digits` * 2 ^ (`exponent` - 150).
struct Parts {
  Value digits;
  Value exponent;
};

Parts parts_of(Value x) {
  const Value exponent = max(magnitude_bits(x) >> 23, 1);
  return {magnitude_bits(x) - ((exponent - 1) << 23), exponent};
}

/// The part of a turn that an angle of at least 2 ^ -9 leaves over, in 64 bits (Payne and Hanek).
Number fraction_of_turn(Builder& k, Value angle) {
  // 1 / (2 pi), from the 32 bits before its point on.
  constexpr std::array<uint32_t, 7> kWords{0,          0x28BE60DB, 0x9391054A, 0x7F09D5F4,
                                           0x7D4D3770, 0x36D8A566, 0x4F10E410};
  const Parts parts = parts_of(angle);
  const Value skipped = parts.exponent - 118;
  const auto word = [&](size_t offset) {
    Value found = kWords[offset];
    for (size_t i = 1; i < 5; ++i)
      found = select(equal(skipped >> 5, i), kWords[offset + i], found);
    return found;
  };
  const auto window = [&](size_t offset) {
    return word(offset) << (skipped & 31) | (word(offset + 1) >> 1) >> (31 - (skipped & 31));
  };
  return apply(k, ScalarOp::multiply, {DType::u64, window(1), window(0)},
               {DType::u64, parts.digits});
}

/// sin(x + quarters * pi / 2). The built-ins promise nothing outside one turn.
Value shifted_sine(Builder& k, Value x, uint32_t quarters) {
  const Value turns = compute(Op::round, x * (2 / std::numbers::pi));
  // Pi / 2 in three parts, of which the first two multiply exactly while x is small.
  Value near = x;
  for (const double piece : {1.5703125, 4.837512969970703125e-4, 7.54978995489188216e-8})
    near = fenced(fma(turns, -piece, near));
  const Variable angle = k.variable("angle", near);
  const Variable whole = k.variable("quarters", bitcast(convert(turns, Type::i32), Type::u32));
  k.when(abs(x) > 8192.0, [&] {
    const Number turn = fraction_of_turn(k, x);
    const Value nearest = (turn.high + (1U << 29U)) >> 30;
    const Value steps = convert(bitcast(turn.high - (nearest << 30), Type::i32), Type::f32);
    const Value rest =
        fma(convert(turn.low, Type::f32), 0x1p-32, steps) * (std::numbers::pi * 0x1p-31);
    angle.set(select(x < 0.0, -rest, rest));
    whole.set(select(x < 0.0, 4 - nearest, nearest));
  });
  const Value r = angle.get();
  const Value square = r * r;
  const Value sine =
      fma(polynomial(square, {1 / 362880.0, -1 / 5040.0, 1 / 120.0, -1 / 6.0}) * square, r, r);
  const Value cosine =
      polynomial(square, {-1 / 3628800.0, 1 / 40320.0, -1 / 720.0, 1 / 24.0, -0.5, 1});
  const Value quadrant = whole.get() + quarters;
  const Value size = select(equal(quadrant & 1, 0), sine, cosine);
  return select(is_finite(x), select(equal(quadrant & 2, 0), size, -size), kNaN);
}

}  // namespace

Value is_nan(Value x) { return magnitude_bits(x) > kInfinityBits; }

Value exact_divide(Value a, Value b) {
  // A GPU multiplies by the reciprocal, which for the largest divisors it flushes to zero.
  const Value huge = abs(b) > 0x1p126;
  a = select(huge, a * 0.25, a);
  b = select(huge, b * 0.25, b);
  // A compiler would take the rounded reciprocal of a literal, unless that is a power of two.
  const bool hides = b.is_literal() && b.bits() << 9U != 0;
  const Value rough = a / (hides ? bitcast(hidden(b.bits(), a), Type::f32) : b);
  // A driver that sees where the quotient came from may take the residual for zero.
  const Value opaque = fenced(rough);
  // The residual is exact only with a fused multiply-add. Without one it would spoil the quotient.
  const Value better = opaque + fma(-opaque, b, a) / b;
  // Under fast-math, dividing by zero or an infinity may give anything, and mostly gives NaN.
  const Value above = magnitude_bits(a);
  const Value below = magnitude_bits(b);
  const Value limit =
      select(above < below, 0, hidden(kInfinityBits, rough)) | ((bits(a) ^ bits(b)) & kSign);
  const Value special = select(equal(above, below) | (max(above, below) > kInfinityBits), kNaN,
                               bitcast(limit, Type::f32));
  return select(
      is_zero(b) | is_nan(rough), special,
      select(fuses_multiply_add(rough) & is_finite(better) & ~is_zero(rough), better, rough));
}

Value count_steps(Value x, Value step) {
  const auto limited = [](Value steps) { return min(max(steps, -kMostSteps), kMostSteps); };
  const auto rounded = [&](Value steps) {
    return select(is_nan(steps), -kMostSteps, compute(Op::round, limited(steps)));
  };
  if (step.is_literal() && step.bits() == bits(1.0).bits()) return rounded(x);
  // The reciprocal has to be a normal number.
  const Value factor = select(abs(step) > 0x1p126, 0.25, select(abs(step) < 0x1p-126, 0x1p64, 1.0));
  const Value a = fenced(x * factor);
  const Value b = fenced(step * factor);
  const Value reciprocal = fenced(exact_divide(1.0, b));
  const Value rough = fenced(limited(a * reciprocal));
  const Value residual = fma(-rough, select(is_infinite(b), 0.0, b), a);
  const Value is_exact = fuses_multiply_add(b) | is_zero(b) | is_infinite(b);
  return rounded(select(is_exact, fma(residual, reciprocal, rough), a / b));
}

Value float_remainder(Builder& k, Value a, Value b) {
  const Parts dividend = parts_of(a);
  const Parts divisor = parts_of(b);
  const Value modulus = max(divisor.digits, 1);
  const Value gap = max(dividend.exponent, divisor.exponent) - divisor.exponent;
  // Long division, with the eight bits a step that a word has to spare.
  const Variable rest = k.variable("rest", dividend.digits % modulus);
  k.loop("bit", 0, gap, 8,
         [&](Value done) { rest.set((rest.get() << min(gap - done, 8)) % modulus); });
  const Value size =
      convert(rest.get(), Type::f32) * 0x1p-23 * bitcast(divisor.exponent << 23, Type::f32);
  const Value undefined = ~is_finite(a) | is_zero(b) | is_nan(b);
  return select(undefined, kNaN,
                select(magnitude_bits(a) < magnitude_bits(b), a, with_sign(size, a)));
}

Value log(Value x) {
  const Value ordinary = select(is_near_one(x), log_near_one(x), compute(Op::log, x));
  return select(is_zero(x), -kInfinity,
                select(is_negative_or_nan(x), kNaN, select(is_finite(x), ordinary, x)));
}

Value log1p(Value x) {
  return select(magnitude_bits(x) < bits(0.2), log_of_ratio(x / (x + 2.0)), log(x + 1.0));
}

Value expm1(Value x) {
  const Value small =
      x * polynomial(x, {1 / 5040.0, 1 / 720.0, 1 / 120.0, 1 / 24.0, 1 / 6.0, 0.5, 1});
  return select(magnitude_bits(x) < bits(0.35), small, exp(x) - 1.0);
}

Value sqrt(Value x) {
  // The built-in may miss the root of a square by a last place, which a cast then makes a whole 1.
  const Value estimate = compute(Op::sqrt, x);
  const Value whole = compute(Op::round, estimate);
  const Value root = select(equal(whole * whole, x), whole, estimate);
  return select(is_zero(x), x, select(is_negative_or_nan(x), kNaN, select(is_finite(x), root, x)));
}

Value pow(Value base, Value exponent) {
  if (exponent.is_literal() && exponent.bits() == bits(0.5).bits()) return sqrt(base);
  const Value size = abs(base);
  const Value at_edge = is_zero(base) | is_infinite(base) | is_infinite(exponent);
  const Value edge = select((size > 1.0) ^ (exponent < 0.0), kInfinity, 0.0);
  const Value logarithm =
      select(is_near_one(size), log_near_one(size) * std::numbers::log2e, compute(Op::log2, size));
  const Value power = select(at_edge, edge, compute(Op::exp2, exponent * logarithm));
  const Value whole = equal(compute(Op::floor, exponent), exponent);
  const Value odd = whole & ~equal(compute(Op::floor, exponent * 0.5) * 2.0, exponent);
  // The estimate is off by several last places, which must not show in 10 ^ 7 or in a square root.
  const Value counts =
      whole & (exponent > 0.0) & (exponent < kExactPowers) & equal(compute(Op::floor, size), size);
  const Value exact = select(counts, counted_power(size, exponent),
                             select(equal(exponent, 0.5), sqrt(size), power));
  const Value unit = select(equal(size, 1.0), 1.0, exact);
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

Value sigmoid(Value x) {
  // The divisor is from 1 to 2, so it needs none of the care of `exact_divide`.
  const Value small = exp(-min(abs(x), 110.0));
  return select(is_nan(x), x, select(x < 0.0, small, 1.0) / (1.0 + small));
}

Value sin(Builder& k, Value x) { return shifted_sine(k, x, 0); }
Value cos(Builder& k, Value x) { return shifted_sine(k, x, 1); }

Value atan(Value x) {
  // Turning by an eighth or a quarter of the circle leaves a tangent below tan(pi / 8).
  const Value size = min(abs(x), 1e30);
  const Value steep = size > std::numbers::sqrt2 + 1;
  const Value flat = size < std::numbers::sqrt2 - 1;
  const Value t =
      select(flat, size, select(steep, -1.0, size - 1.0) / select(steep, size, size + 1.0));
  const Value turned = select(flat, 0.0, select(steep, std::numbers::pi / 2, std::numbers::pi / 4));
  const Value series =
      polynomial(t * t, {-1 / 15.0, 1 / 13.0, -1 / 11.0, 1 / 9.0, -1 / 7.0, 1 / 5.0, -1 / 3.0, 1});
  return select(is_nan(x), x, with_sign(fma(t, series, turned), x));
}

Value half_bits(Value x) {
  // Packing an infinity or a NaN may give anything. On SwiftShader it spoils the other half too.
  const Value rounded = round_to(DType::f16, x);
  const Value special = (bits(rounded) >> 16 & 0x8000) | (bits(rounded) >> 13 & 0x7FFF);
  return select(is_finite(rounded), compute(Op::to_half, rounded), special);
}

Value round_to(DType type, Value x) {
  const uint32_t dropped = type == DType::f16 ? 13 : 16;
  const uint32_t mask = (1U << dropped) - 1;
  const Value size = magnitude_bits(x);
  Value rounded = (size + (mask >> 1U) + ((size >> dropped) & 1)) & ~mask;
  if (type == DType::f16) {
    const Value tiny = bits(compute(Op::round, abs(x) * 0x1p24) * 0x1p-24);
    rounded = select(size < bits(0x1p-14), tiny,
                     select(rounded > bits(65504.0), hidden(kInfinityBits, x), rounded));
  }
  return bitcast(select(is_nan(x), hidden(bits(kNaN).bits(), x), rounded | (bits(x) & kSign)),
                 Type::f32);
}

}  // namespace reprise::shader
