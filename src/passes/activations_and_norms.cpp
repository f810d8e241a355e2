#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/build.h"
#include "ir/pattern.h"
#include "ir/rotary.h"
#include "passes/near_misses.h"
#include "passes/passes.h"

namespace reprise {
namespace {

using namespace pattern;  // NOLINT(google-build-using-namespace)
using std::numbers::sqrt2;

struct Gelu {
  Pattern x = any("the same input");
  Pattern half = about(0.5);
  Pattern erf = op(ScalarOp::erf, {either({x / about(sqrt2), x * about(1 / sqrt2)})});
  Pattern gate = erf + about(1);
  Pattern whole = either({gate * (x * half), (gate * x) * half, (gate * half) * x});
};

Tensor match_gelu(Tensor root, NearMisses& misses) {
  static const Gelu& gelu = *new Gelu;
  const Match found = gelu.whole.match(root);
  if (!found) return misses.note(root, "Gelu", found.near_miss(gelu.erf));
  const Tensor result = apply(ScalarOp::gelu, {found[gelu.x]});
  absorb(result, root, {found[gelu.x]});
  return result;
}

/// A statistic that is repeated along the last axis, and along no other.
Pattern for_each_row(const Pattern& statistic) {
  const auto along_rows = [](Tensor x) {
    return x->inputs[0]->shape == joined(part(x->shape, 0, -1), {1});
  };
  return casts(op(Primitive::broadcast, {casts(statistic)})
                   .where("a statistic of the last axis", along_rows));
}

Pattern mean(const Pattern& x) { return reduction(Reduction::mean, casts(x)); }

struct Norm {
  Pattern rows = any("the same rows");
  Pattern epsilon = scalar();
  Pattern variance = mean(casts(rows) * casts(rows));
  Pattern deviation = op(ScalarOp::sqrt, {casts(casts(variance) + epsilon)});
  Pattern whole = either({casts(rows) / for_each_row(deviation),
                          casts(rows) * for_each_row(exactly(1) / casts(deviation))});
  // What makes `rows` those of LayerNorm, and not of RMSNorm.
  Pattern x = any("the same input");
  Pattern centred = casts(x) - for_each_row(mean(x));
};

Tensor match_norm(Tensor root, NearMisses& misses) {
  static const Norm& norm = *new Norm;
  const Match found = norm.whole.match(root);
  if (!found) return misses.note(root, "a norm", found.near_miss(norm.deviation));
  const Tensor rows = found[norm.rows];
  if (rows->shape != root->shape) return {};
  const bool centred = static_cast<bool>(norm.centred.match(rows));
  const Tensor x = centred ? rows->inputs[0] : rows;
  const Tensor result = normalize(x, found[norm.epsilon]->fill_value().real, centred);
  absorb(result, root, {x, through_casts(x)});
  return cast(result, root->type);
}

/// The first or the second half of the last axis of `x`.
Pattern half_of(const Pattern& x, int which) {
  const auto is_half = [which](Tensor half) {
    if (half->rank() == 0) return false;
    Index source = axis_variables(half->graph->symbols(), half->shape);
    source.back() = source.back() + half->dim(-1) * which;
    return half->as<prim::View>().source == source &&
           half->inputs[0]->shape == joined(part(half->shape, 0, -1), {half->dim(-1) * 2});
  };
  return op(Primitive::view, {x})
      .where(which == 0 ? "the first half of a head" : "the second half of a head", is_half);
}

struct Rotary {
  Pattern x = any("the same heads");
  Pattern cosines = any("cosines");
  Pattern sines = any("sines");
  Pattern negated = op(ScalarOp::negate, {half_of(x, 1)});
  Pattern swapped = op(Primitive::concat, {negated, half_of(x, 0)});
  Pattern whole = swapped * sines + x * cosines;
};

Tensor match_rotary(Tensor root, NearMisses& misses) {
  static const Rotary& rotary = *new Rotary;
  const Match found = rotary.whole.match(root);
  if (!found) return misses.note(root, "a rotary embedding", found.near_miss(rotary.negated));
  const std::vector<Tensor> parts{found[rotary.x], found[rotary.cosines], found[rotary.sines]};
  const Tensor result =
      RotaryPairs(root->graph->symbols(), root->shape, false).turn(parts[0], parts[1], parts[2]);
  absorb(result, root, parts);
  return result;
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
  NearMisses misses;
  GraphPtr result = rewrite(graph, [&](Tensor, Tensor x) {
    if (!is_float(x->type)) return x;
    if (const Tensor gelu = match_gelu(x, misses)) return gelu;
    if (const Tensor norm = match_norm(x, misses)) return norm;
    if (const Tensor turned = match_rotary(x, misses)) return turned;
    const Tensor product = hoist_scales(x);
    return product ? product : x;
  });
  misses.report(*result);
  return result;
}

}  // namespace reprise
