// Convolution, for the operators that are built on it.
#pragma once

#include "ops/nn/window.h"

namespace reprise {

inline Tensor channels_last(Tensor x) { return move_axis(x, 1, -1); }
inline Tensor channels_first(Tensor x) { return move_axis(x, -1, 1); }

/// The window of a Conv node's attributes. Fails unless those, `input` and `weights` fit each
/// other.
Window convolution_window(const Context& c, Tensor input, Tensor weights);

/// Convolves `input` and `weights`, which have ONNX's layouts and one type, as the attributes of a
/// Conv node say. The padding is zero. The result has no bias, and its channels are last.
Tensor convolve(const Context& c, Tensor input, Tensor weights);

}  // namespace reprise
