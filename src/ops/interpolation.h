// What the operators that work with coordinates share.
#pragma once

#include "ops/context.h"

namespace reprise {

/// `value` as a scalar of the type of `like`.
inline Tensor size_like(Tensor like, Dim value) {
  return cast(sizes(*like->graph, {}, {value}), like->type);
}

/// The numbers from 0 to `count` - 1, along `axis` of a tensor of `rank`.
inline Tensor counting(Graph& graph, DType type, Dim count, int axis = 0, int rank = 1) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return cast(iota(graph, shape, axis), type);
}

/// `x` with one more axis, of size 1, at the end.
inline Tensor with_last_axis(Tensor x) { return reshape(x, joined(x->shape, {1})); }

/// Reduces the last axis and drops it.
inline Tensor reduce_last(Reduction reduction, Tensor x) {
  return reshape(reduce(reduction, x, {x->rank() - 1}), part(x->shape, 0, -1));
}

/// The weight of a sample at a signed `distance`.
inline Tensor linear_weight(Tensor distance) { return maximum(1 - abs(distance), 0); }

/// The same for Keys's cubic convolution, whose slope at distance 1 is `a`.
inline Tensor cubic_weight(Tensor distance, double a) {
  const Tensor d = minimum(abs(distance), 2);
  return where(less(d, 1), ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2));
}

}  // namespace reprise
