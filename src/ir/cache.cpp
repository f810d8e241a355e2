#include "ir/cache.h"

#include "ir/order.h"

namespace reprise {

Tensor workspace(Tensor value, Tensor past) {
  Graph& graph = *value->graph;
  // The number keeps two updates of one tensor apart. Those of outputs are not negative.
  Node node{.primitive = Primitive::copy,
            .type = value->type,
            .shape = value->shape,
            .inputs = {value},
            .number = -2 - static_cast<int>(graph.size())};
  if (past && past->is(Primitive::input)) node.axes = {past->number};
  return graph.add(std::move(node));
}

Tensor update(Tensor base, Tensor values, Tensor positions, int axis) {
  if (values->empty()) return base;
  return base->graph->add({Primitive::update,
                           base->type,
                           base->shape,
                           {base, values, broadcast_to(positions, values->shape)},
                           {},
                           {axis}});
}

bool can_update(Tensor x, int axis) {
  return provably_multiple(product(part(x->shape, axis + 1)) * bits(x->type), 32);
}

Tensor checked_starts(Tensor positions, Dim extent) {
  Graph& graph = *positions->graph;
  // Where the check fails, the gather gives 0, which is not the position that failed.
  const Tensor checked = gather(positions_along(graph, {extent}, 0), positions->shape, {0}, {0},
                                {positions}, Bounds::natural);
  const Tensor valid = cast(equal(cast(checked, positions->type), positions), DType::i32);
  return where(equal(reduce(Reduction::min, valid, {0}), 1), cast(positions, DType::i32), kNowhere);
}

Tensor stored(Tensor x) {
  if (is_source(x->primitive)) return x;
  return x->graph->add({.primitive = Primitive::copy,
                        .type = x->type,
                        .shape = x->shape,
                        .inputs = {x},
                        .number = -1});
}

}  // namespace reprise
