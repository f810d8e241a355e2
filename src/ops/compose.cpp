#include "ops/compose.h"

#include "ir/order.h"

namespace reprise {

Tensor size_as(Graph& graph, DType type, Dim value) {
  return cast(sizes(graph, {}, {value}), type);
}

Tensor counting(Graph& graph, DType type, Dim count, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return type == DType::i64 ? iota(graph, shape, axis)
                            : cast(positions_along(graph, shape, axis), type);
}

Tensor as_rows(Tensor x, int first) {
  return reshape(x, joined(part(x->shape, 0, first), {product(part(x->shape, first))}));
}

Tensor reversed(Tensor x, int axis) {
  return slice(x, axis < 0 ? axis + x->rank() : axis, x->dim(axis) - 1, x->dim(axis), -1);
}

Tensor framed(Tensor x, int axis, Dim before, Dim length) {
  return pad_axis(x, axis, before, length - before - x->dim(axis));
}

Tensor take_along(Tensor x, int axis, Tensor positions, Bounds bounds) {
  Shape shape = x->shape;
  shape[axis] = positions->dim(axis);
  return gather(x, shape, axis_variables(x->graph->symbols(), shape), {axis}, {positions}, bounds);
}

Tensor reduce_last(Reduction reduction, Tensor x) {
  return reshape(reduce(reduction, x, {x->rank() - 1}), part(x->shape, 0, -1));
}

}  // namespace reprise
