// Small compositions of primitives that several families of operators share.
#pragma once

#include "ir/build.h"

namespace reprise {

/// `value` as a scalar.
Tensor size_as(Graph& graph, DType type, Dim value);
inline Tensor size_like(Tensor like, Dim value) { return size_as(*like->graph, like->type, value); }

/// The numbers from 0 to `count` - 1, along `axis` of a tensor of `rank`.
Tensor counting(Graph& graph, DType type, Dim count, int axis = 0, int rank = 1);

inline Tensor flat(Tensor x) { return reshape(x, {x->count()}); }
/// `x` with one more axis, of size 1, at the end.
inline Tensor with_last_axis(Tensor x) { return reshape(x, joined(x->shape, {1})); }
/// `x` with the axes from `first` on made into one.
Tensor as_rows(Tensor x, int first);
/// `axis` may be negative.
Tensor reversed(Tensor x, int axis);
/// `x` cut or padded with zeros along `axis`, so that it starts `before` later and has `length`.
Tensor framed(Tensor x, int axis, Dim before, Dim length);

/// `x` at `positions` of `axis`. They have the rank of `x`, and broadcast on the other axes.
Tensor take_along(Tensor x, int axis, Tensor positions, Bounds bounds = Bounds::clamp);

/// NaN stays NaN.
inline Tensor clamp(Tensor x, Operand low, Operand high) {
  return apply(ScalarOp::min, apply(ScalarOp::max, x, low), high);
}

/// Reduces the last axis and drops it.
Tensor reduce_last(Reduction reduction, Tensor x);

}  // namespace reprise
