// The one form in which passes and kernels know a block-quantised weight.
#pragma once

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

/// Also in another arrangement, which only the general kernels read.
inline bool is_quantized_weight(Tensor x) { return beneath_views(x)->is(Primitive::dequantize); }

}  // namespace reprise
