// Finding the weight behind a tensor.
#pragma once

#include "ir/graph.h"

namespace reprise {

/// The weight that `x` is, through reshapes and transposes, or null.
WeightPtr as_weight(Tensor x);

/// If the right operand of a GEMM is a block-quantised weight: its `Dequantize`, which is [n, k].
Tensor quantized_weight(Tensor matrix);

}  // namespace reprise
