// Softmax and the norms.
#include "ops/table.h"

namespace reprise {
namespace {

/// `x` with the axes from `first` on made into one.
Tensor as_rows(Tensor x, int first) {
  return reshape(x, joined(part(x->shape, 0, first), {product(part(x->shape, first))}));
}

Lowering softmax_operator(bool logarithm) {
  return [logarithm](Context& c) {
    const Tensor x = c[0];
    // Before opset 13 the axis started a block of axes, and defaulted to 1.
    const bool old = c.version() < 13;
    const int axis = resolve_axis(c.integer("axis", old ? 1 : -1), x->rank());
    if (old) return reshape(softmax(as_rows(x, axis), logarithm), x->shape);
    return move_axis(softmax(move_axis(x, axis, -1), logarithm), -1, axis);
  };
}

Tensor normalized(Context& c, int first_axis, bool centred) {
  return reshape(normalize(as_rows(widen(c[0]), first_axis), c.real("epsilon", 1e-5), centred),
                 c[0]->shape);
}

Tensor fitted(Tensor parameter, Tensor x) { return broadcast_to(widen(parameter), x->shape); }

Outputs layer_norm(Context& c) {
  const Tensor x = widen(c[0]);
  const int axis = resolve_axis(c.integer("axis", -1), x->rank());
  Tensor y = normalized(c, axis, true) * fitted(c[1], x);
  if (c.has(2)) y = y + fitted(c[2], x);
  const std::vector<int> axes = axes_between(axis, x->rank());
  const Tensor mean = reduce(Reduction::mean, x, axes);
  const Tensor variance = reduce(Reduction::mean, (x - mean) * (x - mean), axes);
  return {cast(y, c[0]->type), mean, 1 / sqrt(variance + c.real("epsilon", 1e-5))};
}

Tensor rms_norm(Context& c) {
  const int axis = resolve_axis(c.integer("axis", -1), c[0]->rank());
  return cast(normalized(c, axis, false) * fitted(c[1], c[0]), c[1]->type);
}

Tensor per_channel(Context& c, size_t input) {
  const int axis = c[0]->rank() > 1 ? 1 : 0;
  const Dim channels = c[0]->rank() > 1 ? c[0]->dim(1) : 1;
  return along(reshape(widen(c[input]), {channels}), axis, c[0]->rank());
}

Tensor instance_norm(Context& c) {
  require_rank(c[0], 3);
  return cast(normalized(c, 2, true) * per_channel(c, 1) + per_channel(c, 2), c[0]->type);
}

Tensor batch_norm(Context& c) {
  support_only(c.output_count() == 1 && !c.flag("training_mode") && c.flag("spatial", true),
               "BatchNormalization is in training mode, or is not spatial");
  require_rank(c[0], 1);
  const Tensor scale = per_channel(c, 1) / sqrt(per_channel(c, 4) + c.real("epsilon", 1e-5));
  return cast((widen(c[0]) - per_channel(c, 3)) * scale + per_channel(c, 2), c[0]->type);
}

}  // namespace

void add_normalization_operators(OperatorTable& table) {
  table.add("Softmax", 1, softmax_operator(false));
  table.add("LogSoftmax", 1, softmax_operator(true));
  table.add("LayerNormalization", 1, layer_norm);
  table.add("RMSNormalization", 23, rms_norm);
  table.add("InstanceNormalization", 6, instance_norm);
  table.add("BatchNormalization", 7, batch_norm);
}

}  // namespace reprise
