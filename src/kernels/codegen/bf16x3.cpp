#include "kernels/codegen/bf16x3.h"

#include <algorithm>

namespace reprise {

using shader::Type;
using shader::Value;
using shader::Vec4;

bool prefers_bf16x3(const Target& target) {
  const auto splits = [](const Tile& tile) { return tile.matrix == MatrixType::bf16; };
  return target.limits.matrix.bf16 && std::ranges::any_of(target.device.tiles, splits);
}

// Drivers may convert to bf16 towards zero, which would make every product too small.
std::array<Vec4, 2> split_octet(std::span<const Value> values, bool bounded) {
  constexpr uint32_t kBf16 = 0xFFFF0000;
  // The high part stays finite, or else the low one would be NaN. So an infinity is in the low part,
  // where it meets only the other operand's high part, which has that operand's sign.
  const auto high_of = [&](Value x) {
    const Value rounded = bitcast(x, Type::u32) + 0x8000;
    if (bounded) return rounded & kBf16;
    // Negative floats are the largest unsigned numbers, and positive ones the largest signed.
    const Value above_lowest = bitcast(min(rounded, 0xFF7FFFFFU), Type::i32);
    return bitcast(min(above_lowest, Value::literal(Type::i32, 0x7F7FFFFF)), Type::u32) & kBf16;
  };
  // This adds about half a last place. Unlike a sum of bits, it keeps a NaN.
  constexpr double kRounding = 1.00276;
  const auto low_of = [&](Value x) {
    return bitcast((x - bitcast(high_of(x), Type::f32)) * kRounding, Type::u32) & kBf16;
  };
  Vec4 high;
  Vec4 low;
  for (size_t i = 0; i < 4; ++i) {
    high[i] = high_of(values[2 * i]) >> 16 | high_of(values[2 * i + 1]);
    low[i] = low_of(values[2 * i]) >> 16 | low_of(values[2 * i + 1]);
  }
  return {high, low};
}

// The high parts go first. Beside an infinity's, a low part could overflow with the other sign.
Value multiply_parts(const MatrixParts& left, const MatrixParts& right, Value sums) {
  sums = multiply_matrices(left[0], right[0], sums);
  if (left.size() == 1) return sums;
  return multiply_matrices(left[1], right[0], multiply_matrices(left[0], right[1], sums));
}

}  // namespace reprise
