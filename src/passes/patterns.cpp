#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/contains.h"
#include "ir/build.h"
#include "passes/passes.h"

namespace reprise {
namespace {

/// Whether `x` is `value`, as closely as its type can say it.
bool is_near(Tensor x, double value) {
  const double tolerance = x->type == DType::f32 ? 1e-6 : 1e-3;
  return x->is(Primitive::fill) && std::abs(x->fill_value().real - value) <= tolerance * value;
}

/// If `x` is `op` of `value` and something else, that other operand.
Tensor beside(Tensor x, ScalarOp op, double value) {
  if (!x->is(op)) return {};
  if (is_near(x->inputs[1], value)) return x->inputs[0];
  return op != ScalarOp::divide && is_near(x->inputs[0], value) ? x->inputs[1] : Tensor();
}

/// The x of 1 + erf(x / sqrt 2).
Tensor gelu_gate_argument(Tensor gate) {
  const Tensor erf = beside(gate, ScalarOp::add, 1);
  if (!erf || !erf->is(ScalarOp::erf)) return {};
  const Tensor divided = beside(erf->inputs[0], ScalarOp::divide, std::numbers::sqrt2);
  return divided ? divided : beside(erf->inputs[0], ScalarOp::multiply, 1 / std::numbers::sqrt2);
}

/// The product of x, 0.5 and the gate, in any order.
Tensor match_gelu(Tensor root) {
  if (!root->is(ScalarOp::multiply)) return {};
  for (size_t side = 0; side < 2; ++side) {
    const Tensor pair = root->inputs[side];
    if (!pair->is(ScalarOp::multiply)) continue;
    const std::vector<Tensor> factors{pair->inputs[0], pair->inputs[1], root->inputs[1 - side]};
    if (std::ranges::none_of(factors, [](Tensor factor) { return is_near(factor, 0.5); })) continue;
    for (const Tensor gate : factors) {
      const Tensor x = gelu_gate_argument(gate);
      if (!x || !contains(factors, x)) continue;
      const Tensor result = apply(ScalarOp::gelu, {x});
      absorb(result, root, {x});
      return result;
    }
  }
  return {};
}

/// The statistic that `x` repeats along its last axis, and along no other.
Tensor row_statistic(Tensor x) {
  x = through_casts(x);
  if (!x->is(Primitive::broadcast) || x->inputs[0]->shape != joined(part(x->shape, 0, -1), {1}))
    return {};
  return through_casts(x->inputs[0]);
}

Tensor averaged(Tensor mean) {
  const bool is_mean =
      mean && mean->is(Primitive::reduce) && mean->as<prim::Reduce>().reduction == Reduction::mean;
  return is_mean ? through_casts(mean->inputs[0]) : Tensor();
}

/// `root` is `rows` over `deviation`. Matches deviation = sqrt(mean(rows * rows) + epsilon).
Tensor match_norm(Tensor root, Tensor rows, Tensor deviation) {
  if (!deviation || !deviation->is(ScalarOp::sqrt)) return {};
  const Tensor sum = through_casts(deviation->inputs[0]);
  if (!sum->is(ScalarOp::add)) return {};
  const size_t side = sum->inputs[0]->is(Primitive::fill) ? 0 : 1;
  const Tensor epsilon = sum->inputs[side];
  const Tensor square = averaged(through_casts(sum->inputs[1 - side]));
  rows = through_casts(rows);
  if (!epsilon->is(Primitive::fill) || !square || !square->is(ScalarOp::multiply) ||
      through_casts(square->inputs[0]) != rows || through_casts(square->inputs[1]) != rows ||
      rows->shape != root->shape) {
    return {};
  }
  const bool centred = rows->is(ScalarOp::subtract) &&
                       averaged(row_statistic(rows->inputs[1])) == through_casts(rows->inputs[0]);
  const Tensor x = centred ? rows->inputs[0] : rows;
  const Tensor result = normalize(x, epsilon->fill_value().real, centred);
  absorb(result, root, {x, through_casts(x)});
  return cast(result, root->type);
}

Tensor match_norm(Tensor root) {
  if (root->is(ScalarOp::divide))
    return match_norm(root, root->inputs[0], row_statistic(root->inputs[1]));
  for (size_t side = 0; side < 2 && root->is(ScalarOp::multiply); ++side) {
    const Tensor inverse = row_statistic(root->inputs[side]);
    if (inverse && inverse->is(ScalarOp::divide) && is_filled_with(inverse->inputs[0], 1)) {
      return match_norm(root, root->inputs[1 - side], through_casts(inverse->inputs[1]));
    }
  }
  return {};
}

/// `x` without a constant factor behind its views, which is multiplied into `scale`.
Tensor unscaled(Tensor x, double& scale, int depth = 0) {
  constexpr int kDeepest = 8;
  if (rearranges(x->primitive()) && depth < kDeepest) {
    const Tensor inner = unscaled(x->inputs[0], scale, depth + 1);
    return inner == x->inputs[0] ? x : with_input(*x, inner);
  }
  const bool divides = x->is(ScalarOp::divide);
  if (!divides && !x->is(ScalarOp::multiply)) return x;
  const size_t side = !divides && x->inputs[0]->is(Primitive::fill) ? 0 : 1;
  if (!x->inputs[side]->is(Primitive::fill)) return x;
  const double factor = x->inputs[side]->fill_value().real;
  // An extreme factor may be what keeps the sums in range.
  if (!(std::abs(factor) > 1e-3 && std::abs(factor) < 1e3)) return x;
  scale *= divides ? 1 / factor : factor;
  return x->inputs[1 - side];
}

/// Exporters scale queries and keys. Scaling the scores instead lets their projections merge.
Tensor hoist_scales(Tensor root) {
  if (!root->is(Primitive::matmul) || root->rank() < 3 || as_weight(root[prim::MatMul::kRight]))
    return {};
  double scale = 1;
  Node product = *root;
  for (Tensor& operand : product.inputs) operand = unscaled(operand, scale);
  return root->graph->add(product) * scale;
}

}  // namespace

GraphPtr recognize_patterns(const Graph& graph) {
  return rewrite(graph, [](Tensor, Tensor node) {
    if (!is_float(node->type)) return node;
    if (const Tensor gelu = match_gelu(node)) return gelu;
    if (const Tensor norm = match_norm(node)) return norm;
    const Tensor product = hoist_scales(node);
    return product ? product : node;
  });
}

}  // namespace reprise
