#include "kernels/codegen/bf16x3.h"

#include <algorithm>

namespace reprise {

using shader::Type;
using shader::Value;
using shader::Vec4;

namespace {

/// The bits of the high and the low part, as f32s. A u32 has been split already. Drivers may
/// convert to bf16 towards zero, which would make every product too small.
std::array<Value, 2> parts_of(Value x, bool bounded) {
  constexpr uint32_t kBf16 = 0xFFFF0000;
  if (x.type() == Type::u32) return {x & kBf16, x << 16};
  Value high = bitcast(x, Type::u32) + 0x8000;
  // The high part stays finite, or else the low one would be NaN. So an infinity is in the low
  // part, where it meets only the other operand's high part, which has that operand's sign.
  if (!bounded) {
    // Negative floats are the largest unsigned numbers, and positive ones the largest signed.
    high = bitcast(min(high, 0xFF7FFFFFU), Type::i32);
    high = bitcast(min(high, Value::literal(Type::i32, 0x7F7FFFFF)), Type::u32);
  }
  high = high & kBf16;
  // This adds about half a last place. Unlike a sum of bits, it keeps a NaN.
  constexpr double kRounding = 1.00276;
  return {high, bitcast((x - bitcast(high, Type::f32)) * kRounding, Type::u32) & kBf16};
}

}  // namespace

bool prefers_bf16x3(const Target& target) {
  const auto splits = [](const Tile& tile) { return tile.matrix == MatrixType::bf16; };
  return target.limits.matrix.bf16 && std::ranges::any_of(target.device.tiles, splits);
}

Tensor split_or_whole(const Job& job, Tensor x) {
  return x->is(ScalarOp::join_bf16) && !job.format_of(x) ? x->inputs[0] : x;
}

Value split_bf16(Value x) {
  const auto [high, low] = parts_of(x, false);
  return high | low >> 16;
}

Value join_bf16(Value word) {
  const auto [high, low] = parts_of(word, false);
  return bitcast(high, Type::f32) + bitcast(low, Type::f32);
}

std::array<Vec4, 2> split_octet(std::span<const Value> values, bool bounded) {
  std::array<Vec4, 2> parts;
  for (size_t i = 0; i < 4; ++i) {
    const std::array even = parts_of(values[2 * i], bounded);
    const std::array odd = parts_of(values[2 * i + 1], bounded);
    for (size_t part = 0; part < 2; ++part) parts[part][i] = even[part] >> 16 | odd[part];
  }
  return parts;
}

// The high parts go first. Beside an infinity's, a low part could overflow with the other sign.
Value multiply_parts(const MatrixParts& left, const MatrixParts& right, Value sums) {
  sums = multiply_matrices(left[0], right[0], sums);
  if (left.size() == 1) return sums;
  return multiply_matrices(left[1], right[0], multiply_matrices(left[0], right[1], sums));
}

}  // namespace reprise
