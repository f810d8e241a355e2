// Integer arithmetic that is defined for every operand.
#pragma once

#include <cstdint>

namespace reprise {

constexpr int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

constexpr int64_t wrapping_multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

/// Rounds towards minus infinity. Division by zero gives zero.
constexpr int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return wrapping_multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

constexpr int64_t floor_modulo(int64_t a, int64_t b) {
  return wrapping_add(a, wrapping_multiply(wrapping_multiply(floor_divide(a, b), b), -1));
}

constexpr int64_t ceil_divide(int64_t a, int64_t b) {
  return floor_divide(a, b) + (b != 0 && floor_modulo(a, b) != 0 ? 1 : 0);
}
constexpr int64_t round_up(int64_t a, int64_t step) { return ceil_divide(a, step) * step; }

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9E3779B97F4A7C15ULL;
  return mixed ^ (mixed >> 29U);
}

}  // namespace reprise
