// Exact products of 8-bit tensors, with four values in each word that the kernels move.
#pragma once

#include "ops/context.h"

namespace reprise {

/// The last axis of `bytes` as u32 words, the first byte lowest, filled up with zeros.
Tensor as_words(Tensor bytes);

/// (a - a_zero) by (b - b_zero), in i32, for ranks of 2 and above. A zero point may be null, and
/// otherwise broadcasts to [batch..., m, 1] or [batch..., 1, n].
Tensor integer_matmul(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero);

/// As `convolve`, in i32. `x_zero` is a scalar, and `w_zero` a scalar or one for each filter.
Tensor integer_convolve(const Context& c, Tensor x, Tensor x_zero, Tensor w, Tensor w_zero);

}  // namespace reprise
