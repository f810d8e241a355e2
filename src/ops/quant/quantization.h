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

struct Quantized {
  Tensor values;
  Tensor scale;
  Tensor zero;
};

/// `x` in u8, with the scale that fits its range.
Quantized quantize_dynamically(Tensor x);

}  // namespace reprise
