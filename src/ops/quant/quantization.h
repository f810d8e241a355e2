// The arithmetic of quantised tensors. Scales and zero points broadcast; a null zero point is 0.
#pragma once

#include "ops/context.h"

namespace reprise {

/// `x` less its zero point, in f32.
Tensor centred(Tensor x, Tensor zero);
Tensor dequantize(Tensor x, Tensor scale, Tensor zero);
/// `steps` from the zero point, rounded and saturated to `type`.
Tensor saturate(Tensor steps, Tensor zero, DType type);
Tensor quantize(Tensor x, Tensor scale, Tensor zero, DType type);

/// The first `count` fields of `width` bits along the last axis of `cells`, the lowest first.
Tensor bit_fields(Tensor cells, int64_t width, Dim count);

/// The f32 entries of `codebook` that `codes` name.
Tensor decoded(std::span<const double> codebook, Tensor codes);

struct Quantized {
  Tensor values;
  Tensor scale;
  Tensor zero;
};

/// `x` in u8, with the scale that fits its range.
Quantized quantize_dynamically(Tensor x);

/// MatMul of the real values, from exact sums of the integers. `bias` may be null.
Tensor product_in_floats(const Quantized& a, const Quantized& b, Tensor bias);

}  // namespace reprise
