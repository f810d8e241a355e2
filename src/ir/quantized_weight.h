// The one form in which passes and kernels know a block-quantised weight.
#pragma once

#include "ir/build.h"
#include "ir/pattern.h"

namespace reprise {

struct QuantizedWeight {
  using Pattern = pattern::Pattern;

  QuantizedWeight(const Pattern& words, const Pattern& scales, const Pattern& zero_points)
      : packed(pattern::op(Primitive::dequantize, {words, scales, zero_points})),
        matrix(pattern::op(Primitive::transpose, {packed})) {}

  Pattern packed;  ///< [batch..., n, k]
  Pattern matrix;  ///< the right operand of a GEMM
};

/// The `Dequantize` of `matrix`, if that is a quantised weight.
inline Tensor quantized_weight(Tensor matrix) {
  using pattern::any;
  static const auto& weight = *new QuantizedWeight(any("words"), any("scales"), any("zero points"));
  const pattern::Match found = weight.matrix.match(matrix);
  return found ? found[weight.packed] : Tensor();
}

/// How many activations share a scale when they are rounded to bytes, and their zero point.
constexpr int kByteBlock = 32;
constexpr int kByteZero = 128;

/// Whether the rows of `packed`, a `Dequantize`, are whole such blocks, with levels that fit a
/// signed byte once their zero point is taken off.
inline bool has_byte_blocks(Tensor packed) {
  const auto& format = packed->as<prim::Dequantize>();
  const Tensor zeros = packed[prim::Dequantize::kZeroPoints];
  return provably_multiple(format.block, kByteBlock) &&
         provably_multiple(packed->dim(-1), kByteBlock) && !is_float(zeros->type) &&
         (format.bits == 4 || (format.bits == 8 && is_filled_with(zeros, kByteZero)));
}

/// Also in another arrangement, which only the general kernels read.
inline bool is_quantized_weight(Tensor x) { return beneath_views(x)->is(Primitive::dequantize); }

}  // namespace reprise
