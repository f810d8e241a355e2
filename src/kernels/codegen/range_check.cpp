#include "kernels/codegen/range_check.h"

#include <bit>
#include <limits>

namespace reprise {
namespace {

using shader::Type;
using shader::Value;

constexpr float kSmallestHalf = 0x1p-24F;
constexpr float kLargestHalf = 65504;

Value magnitude_of(Value x) { return bitcast(x, Type::u32) & 0x7FFFFFFF; }

/// Strictly, and by their bits.
Value is_between(Value magnitude, float low, float high) {
  const uint32_t first = std::bit_cast<uint32_t>(low) + 1;
  return magnitude - first < std::bit_cast<uint32_t>(high) - first;
}

}  // namespace

RangeCheck::RangeCheck(shader::Builder& k, const Limits& limits)
    : k_(k), rounds_halves_(limits.rounds_halves), failed_(k.variable("out_of_range", false)) {}

void RangeCheck::check_size(Value x) const {
  fail_if(is_between(magnitude_of(x), kLargestHalf, std::numeric_limits<float>::infinity()));
}

// A row of zeros is exact, and one that has underflowed must not look like it. On a device that
// flushes the smallest halves it would.
Value RangeCheck::fitted_to_half(Value x) const {
  check_size(x);
  const Value smallest = bitcast(k_.unknown_zero() + Value(kSmallestHalf).bits(), Type::f32);
  if (!rounds_halves_) fail_if(equal(pack_halves(smallest, smallest), 0));
  return select(is_between(magnitude_of(x), 0, kSmallestHalf), kSmallestHalf, x);
}

// A column's norm is under 2 ^ 15, so underflow moves its sum by about 2 ^ -11. The row is sound if
// some result is large beside that error of the largest column. Mostly the first one is.
void RangeCheck::check_row(Value count, const Source& sums, const Source& shares) const {
  constexpr float kLeastSum = 1;
  const shader::Variable is_zero = k_.variable("is_zero", true);
  const shader::Variable is_sound = k_.variable("is_sound", false);
  k_.loop("vector_index", 0, count, 1, [&](Value vec4) {
    const shader::Vec4 given = sums(vec4);
    const shader::Vec4 share = shares(vec4);
    for (size_t i = 0; i < 4; ++i) {
      is_zero.set(is_zero.get() & equal(magnitude_of(given[i]), 0));
      is_sound.set(is_sound.get() | (magnitude_of(given[i] * share[i]) >= Value(kLeastSum).bits()));
    }
    k_.when(is_sound.get(), [&] { k_.leave_loop(); });
  });
  fail_if(~is_sound.get() & ~is_zero.get());
}

}  // namespace reprise
