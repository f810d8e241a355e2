// In a QDQ model, a product reads two results of DequantizeLinear. It is then computed from the
// integers themselves. These return null for any other operands.
#pragma once

#include "ops/context.h"

namespace reprise {

/// As `matmul`.
Tensor qdq_matmul(Tensor a, Tensor b);

/// As `convolve`.
Tensor qdq_convolve(const Context& c, Tensor x, Tensor w);

}  // namespace reprise
