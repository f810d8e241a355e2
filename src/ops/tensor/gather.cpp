// Operators that read at positions which are data.
#include "ops/table.h"

namespace reprise {
namespace {

Tensor gather_operator(Context& c) {
  const Tensor x = c[0];
  const Tensor positions = c[1];
  const int axis = resolve_axis(c.integer("axis", 0), x->rank());
  const Shape tail = part(x->shape, axis + 1);
  const Shape shape = joined(joined(part(x->shape, 0, axis), positions->shape), tail);
  const Index at = axis_variables(c.symbols(), shape);
  const Index index = joined(joined(part(at, 0, axis), {0}), part(at, axis + positions->rank()));
  const Tensor aligned = reshape(positions, joined(positions->shape, Shape(tail.size(), 1)));
  return gather(x, shape, index, {axis}, {aligned}, Bounds::check);
}

Tensor gather_elements(Context& c) {
  const Tensor x = c[0];
  const Shape& shape = c[1]->shape;
  const int axis = resolve_axis(c.integer("axis", 0), x->rank());
  require_rank(c[1], x->rank(), x->rank());
  for (int other = 0; other < x->rank(); ++other) {
    require(other == axis || c.symbols().at_most(shape[other], x->shape[other]),
            "the indices are larger than the data on axis ", other);
  }
  return gather(x, shape, axis_variables(c.symbols(), shape), {axis}, {c[1]}, Bounds::check);
}

Tensor gather_nd(Context& c) {
  const Tensor x = c[0];
  const Tensor tuples = c[1];
  require_rank(tuples, 1);
  const int64_t batch = c.integer("batch_dims", 0);
  const int64_t depth = c.symbols().fix(tuples->dim(-1));
  require(batch >= 0 && batch < tuples->rank() && batch + depth <= x->rank() &&
              same_shape(c.symbols(), part(x->shape, 0, batch), part(tuples->shape, 0, batch)),
          "the indices do not fit the data with batch_dims ", batch);
  const Shape head = part(tuples->shape, 0, -1);
  const Shape tail = part(x->shape, batch + depth);
  const Shape shape = joined(head, tail);
  const Index at = axis_variables(c.symbols(), shape);
  const Index index =
      joined(joined(part(at, 0, batch), Index(depth, 0)), part(at, std::ssize(head)));
  if (depth == 0) return view(x, shape, index);
  std::vector<Tensor> positions(depth);
  for (int64_t i = 0; i < depth; ++i) {
    positions[i] =
        reshape(slice(tuples, tuples->rank() - 1, i, 1), joined(head, Shape(tail.size(), 1)));
  }
  return gather(x, shape, index, axes_between(batch, batch + depth), positions, Bounds::check);
}

}  // namespace

void add_gather_operators(OperatorTable& table) {
  table.add("Gather", 1, gather_operator).reads("axis");
  table.add("GatherElements", 11, gather_elements).reads("axis");
  table.add("GatherND", 11, gather_nd).reads("batch_dims");
}

}  // namespace reprise
