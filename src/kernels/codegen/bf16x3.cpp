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

// The high part stays finite, or else the low one would be NaN. So an infinity is in the low part,
// where it meets only the other operand's high part, which has that operand's sign.
std::array<Vec4, 2> split_octet(shader::Builder& k, std::span<const Value> values, bool bounded) {
  const Value largest = Value::literal(Type::f32, 0x7F7F0000);
  const auto finite = [&](Value x) {
    return bounded || knob("K_NOCLAMP") ? x : min(max(x, -largest), largest);
  };
  const auto pack = [&](Value a, Value b) {
    if (knob("K_INT"))                                                                     // KNOB
      return (bitcast(a, Type::u32) + 0x8000) >> 16 | ((bitcast(b, Type::u32) + 0x8000) & 0xFFFF0000U);  // KNOB
    return k.emit(shader::Op::pack_bfloats, Type::u32, {a, b});
  };
  Vec4 high;
  Vec4 low;
  for (size_t i = 0; i < 4; ++i) {
    const Value even = values[2 * i];
    const Value odd = values[2 * i + 1];
    high[i] = pack(finite(even), finite(odd));
    low[i] = pack(even - bitcast(high[i] << 16, Type::f32),
                  odd - bitcast(high[i] & 0xFFFF0000U, Type::f32));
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
