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

/// Such a device would hide an underflow.
Value flushes_halves(shader::Builder& k, const Limits& limits) {
  if (limits.rounds_halves) return false;
  const Value smallest = bitcast(k.unknown_zero() + Value(kSmallestHalf).bits(), Type::f32);
  return equal(pack_halves(smallest, smallest), 0);
}

}  // namespace

RangeCheck::RangeCheck(shader::Builder& k, const Limits& limits)
    : failed_(k.variable("out_of_range", flushes_halves(k, limits))) {}

// A row of zeros is exact, and one that has underflowed must not look like it.
Value RangeCheck::fitted_to_half(Value x) const {
  const Value size = magnitude_of(x);
  fail_if(is_between(size, kLargestHalf, std::numeric_limits<float>::infinity()));
  return select(is_between(size, 0, kSmallestHalf), kSmallestHalf, x);
}

void RangeCheck::check_means(std::span<const Value> means) const {
  Value largest = 0;
  for (const Value mean : means) largest = max(largest, magnitude_of(mean));
  fail_if(is_between(largest, 0, 0x1p-16F));
}

// A half has one of these bits from 2 ^ -13 up.
Value RangeCheck::are_tiny(Value bits) { return equal(bits & 0x78007800, 0); }

void RangeCheck::check_line(Value bits) const {
  fail_if(are_tiny(bits) & ~equal(bits & 0x7FFF7FFF, 0));
}

}  // namespace reprise
