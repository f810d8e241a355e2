// Softmax and the norms.
#include "ops/compose.h"
#include "ops/math/reduction.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// `body` works on the last axis.
Lowering row_operator(Tensor (*body)(Tensor)) {
  return [body](Context& c) {
    const Tensor x = c[0];
    // Before opset 13 the axis started a block of axes, and defaulted to 1.
    const bool old = c.version() < 13;
    const int axis = resolve_axis(c.integer("axis", old ? 1 : -1), x->rank());
    if (old) return reshape(body(as_rows(x, axis)), x->shape);
    return move_axis(body(move_axis(x, axis, -1)), -1, axis);
  };
}

Tensor hardmax(Tensor x) {
  if (x->empty()) return x;
  const int last = x->rank() - 1;
  const Tensor winner = reduce(Reduction::arg_max, x, {last});
  return cast(equal(iota(*x->graph, x->shape, last), winner), x->type);
}

Tensor normalized(Context& c, int first_axis, bool centred) {
  return reshape(normalize(as_rows(widen(c[0]), first_axis), c.real("epsilon", 1e-5), centred),
                 c[0]->shape);
}

Tensor fitted(Tensor parameter, Tensor x) { return broadcast_to(widen(parameter), x->shape); }

Outputs layer_norm(Context& c) {
  const DType stash =
      c.has("stash_type") && c.output_count() > 1 ? c.type("stash_type") : DType::f32;
  const Tensor x = widen(c[0]);
  const int axis = resolve_axis(c.integer("axis", -1), x->rank());
  Tensor y = normalized(c, axis, true) * fitted(c[1], x);
  if (c.has(2)) y = y + fitted(c[2], x);
  // Before opset 17 the operator is ONNX Runtime's own, and its result has the scale's type.
  y = cast(y, c[1]->type);
  if (!c.wants(1) && !c.wants(2)) return y;
  const Moments found = moments(x, axes_between(axis, x->rank()));
  return {y, cast(found.mean, stash),
          cast(found.inverse_deviation(c.real("epsilon", 1e-5)), stash)};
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

Tensor group_norm(Context& c) {
  const Tensor x = widen(c[0]);
  require_rank(x, 2);
  const int64_t groups = c.integer("num_groups");
  require(groups > 0 && c.symbols().equal(x->dim(1) % groups, 0), x->dim(1).hint(),
          " channels do not make ", groups, " groups");
  const Tensor rows =
      reshape(x, {x->dim(0), groups, x->dim(1) / groups * product(part(x->shape, 2))});
  const Tensor y = normalize(rows, c.real("epsilon", 1e-5), true);
  // Before opset 21 the scale and the bias had one value for each group.
  if (c.version() >= 21)
    return cast(reshape(y, x->shape) * per_channel(c, 1) + per_channel(c, 2), c[0]->type);
  const auto per_group = [&](size_t input) { return reshape(widen(c[input]), {groups, 1}); };
  return reshape(cast(y * per_group(1) + per_group(2), c[0]->type), x->shape);
}

Outputs batch_norm_in_training(Context& c) {
  const Tensor x = widen(c[0]);
  std::vector<int> axes = axes_between(0, x->rank());
  std::erase(axes, 1);
  const auto [mean, variance] = moments(x, axes);
  const Tensor inverse = 1 / sqrt(variance + c.real("epsilon", 1e-5));
  const double momentum = c.real("momentum", 0.9);
  const auto like = [&](size_t input, Tensor value) {
    return reshape(cast(value, c[input]->type), c[input]->shape);
  };
  const auto running = [&](size_t input, Tensor now) {
    return like(input, per_channel(c, input) * momentum + now * (1 - momentum));
  };
  // The last two ended with opset 14. Like the CPU provider, the very last is not the variance.
  return {like(0, (x - mean) * (inverse * per_channel(c, 1)) + per_channel(c, 2)), running(3, mean),
          running(4, variance), like(3, mean), like(4, inverse)};
}

Outputs batch_norm(Context& c) {
  const bool spatial = c.flag("spatial", true);
  const bool training = c.output_count() > 1 || c.flag("training_mode");
  support_only(spatial || !training, "BatchNormalization is in training mode, and is not spatial");
  require_rank(c[0], 1);
  if (training) return batch_norm_in_training(c);
  const auto parameter = [&](size_t input) {
    return spatial ? per_channel(c, input) : reshape(widen(c[input]), part(c[0]->shape, 1));
  };
  const Tensor scale = parameter(1) / sqrt(parameter(4) + c.real("epsilon", 1e-5));
  return cast((widen(c[0]) - parameter(3)) * scale + parameter(2), c[0]->type);
}

Tensor lp_norm(Context& c) {
  const int64_t power = c.integer("p", 2);
  support_only(power == 1 || power == 2, "p is ", power, ", not 1 or 2");
  const Tensor x = widen(c[0]);
  const std::vector axes{resolve_axis(c.integer("axis", -1), x->rank())};
  const Tensor norm =
      power == 1 ? reduce(Reduction::sum, abs(x), axes) : sqrt(reduce(Reduction::sum, x * x, axes));
  return cast(where(equal(norm, 0), 0, x / norm), c[0]->type);
}

Tensor mean_variance_norm(Context& c) {
  const Tensor x = widen(c[0]);
  const auto [mean, variance] = moments(x, resolve_axes(c.integers("axes", {0, 2, 3}), x->rank()));
  return cast((x - mean) / (sqrt(variance) + 1e-9), c[0]->type);
}

}  // namespace

void add_normalization_operators(OperatorTable& table) {
  table.add("Softmax", 1, row_operator([](Tensor x) { return softmax(x); })).reads("axis");
  table.add("LogSoftmax", 1, row_operator([](Tensor x) { return softmax(x, true); })).reads("axis");
  table.add("Hardmax", 1, row_operator(hardmax)).reads("axis");
  table.add("LayerNormalization", 1, layer_norm).reads("axis epsilon stash_type");
  table.add("RMSNormalization", 23, rms_norm).reads("axis epsilon").ignores("stash_type");
  table.add("InstanceNormalization", 6, instance_norm).reads("epsilon");
  table.add("BatchNormalization", 7, batch_norm)
      .reads("epsilon momentum")
      .flags("spatial training_mode");
  table.add("GroupNormalization", 18, group_norm).reads("epsilon num_groups").ignores("stash_type");
  table.add("LpNormalization", 1, lp_norm).reads("axis p");
  table.add("MeanVarianceNormalization", 9, mean_variance_norm).reads("axes");
}

}  // namespace reprise
