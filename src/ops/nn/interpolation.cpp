#include "ops/nn/interpolation.h"

#include "ops/compose.h"
#include "ops/context.h"

namespace reprise {

Taps taps_around(Tensor coordinates, Filter filter) {
  constexpr double kFarthest = 1 << 30;
  const Tensor at = clamp(with_last_axis(coordinates), -kFarthest, kFarthest);
  if (filter == Filter::nearest) {
    return {cast(apply(ScalarOp::round, {at}), DType::i32),
            broadcast_to(literal(at, 1), at->shape)};
  }
  const bool cubic = filter == Filter::cubic;
  const Tensor step = counting(*at->graph, DType::i32, cubic ? 4 : 2) - (cubic ? 1 : 0);
  const Tensor whole = apply(ScalarOp::floor, {at});
  const Tensor distance = cast(step, DType::f32) - (at - whole);
  return {cast(whole, DType::i32) + step,
          cubic ? cubic_weight(distance, -0.75) : linear_weight(distance)};
}

Tensor sampled(Tensor x, const std::vector<Taps>& axes, Reduction reduction, Tensor images) {
  Shape counts;
  for (const Taps& axis : axes) counts.push_back(axis.positions->dim(2));
  const Shape table = joined(part(axes[0].positions->shape, 0, 2), {1, product(counts)});
  const Shape shape{table[0], table[1], x->dim(-1), table[3]};
  const Index in_table = axis_variables(x->graph->symbols(), table);
  const Index tap = unflatten(in_table[3], counts);

  std::vector<Tensor> positions;
  if (images) positions.push_back(along(images, 0, 4));
  Tensor weights = literal(widen(x), 1);
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const Index index{in_table[0], in_table[1], tap[axis]};
    Tensor along_axis = axes[axis].positions;
    // One gather checks all of its positions or none.
    if (images) along_axis = clamp(along_axis, 0, size_like(along_axis, x->dim(axis + 1) - 1));
    positions.push_back(view(along_axis, table, index));
    weights = weights * view(axes[axis].weights, table, index);
  }
  const Index at = axis_variables(x->graph->symbols(), shape);
  const Tensor values = gather(x, shape, joined(joined({at[0]}, Index(axes.size())), {at[2]}),
                               axes_between(images ? 0 : 1, x->rank() - 1), positions,
                               images ? Bounds::natural : Bounds::clamp);
  return reduce_last(reduction, widen(values) * weights);
}

}  // namespace reprise
