#include <algorithm>

#include "ir/build.h"
#include "ir/contents.h"
#include "ir/quantized_weight.h"
#include "passes/passes.h"

namespace reprise {
namespace {

using prim::Attention;
using prim::MatMul;

/// Whether `x` only moves its operands' values, and adds no other but zero.
bool moves_values(Tensor x) {
  const auto* pad = x->as_if<prim::Pad>();
  return is_view(x->primitive()) || x->is(Primitive::concat) ||
         (pad != nullptr && pad->filler.value.real == 0);
}

/// `x` in f16. It is rounded before it is moved, where the kernel that makes it can store it so.
/// Null if the host would fold the check away.
Tensor in_halves(Tensor x, int moves_left = 16) {
  if (is_filled_with(x, 0)) return fill(*x->graph, DType::f16, x->shape, {});
  if (x->is(Primitive::fill) || provably_at_most(x->count(), kSmallTensor)) return {};
  if (moves_left == 0 || !moves_values(x)) return cast(apply(ScalarOp::fit_half, {x}), DType::f16);
  Node moved = *x;
  moved.type = DType::f16;
  for (Tensor& input : moved.inputs) {
    input = in_halves(input, x->inputs.size() > 1 ? moves_left / 4 : moves_left - 1);
    if (!input) return {};
  }
  return x->graph->add(std::move(moved));
}

/// Makes these operands f16, or none of them.
bool narrow_operands(Node& node, size_t count) {
  std::vector<Tensor> halves(count);
  for (size_t i = 0; i < count; ++i) {
    halves[i] = node.inputs[i]->type == DType::f32 ? in_halves(node.inputs[i]) : Tensor();
    if (!halves[i]) return false;
  }
  std::ranges::transform(halves, node.inputs.begin(), widen);
  return true;
}

Tensor narrow_product(Tensor product, bool has_unit) {
  Graph& graph = *product->graph;
  const Tensor right = product[MatMul::kRight];
  if (right->type != DType::f32 || is_quantized_weight(right) ||
      provably_at_most(right->dim(-2), kLongestFullSum) ||
      provably_at_most(right->dim(-1), kFewRows))
    return product;
  const Tensor matrix = right->is(Primitive::broadcast) ? right->inputs[0] : right;
  const bool is_weight = matrix->is(Primitive::constant);
  Node node = *product;
  const bool on_unit = has_unit && graph.symbols().less(kFewRows, product->dim(-2));
  if (on_unit && narrow_operands(node, is_weight ? 1 : 2))
    node.operation = MatMul{.is_narrowed = {true, !is_weight}};
  if (!is_weight) return graph.add(std::move(node));
  // Without a matrix unit, only a GEMV gains: it reads half the bytes.
  if (!has_unit && !has_few_rows(node)) return product;
  const WeightPtr& weight = matrix->weight();
  node.inputs[1] = widen(broadcast_to(constant(graph, scaled_to_halves(weight)), right->shape));
  return graph.add(std::move(node)) * constant(graph, column_scales(weight));
}

Tensor narrow_attention(Tensor attention, const Limits& limits) {
  const int64_t head =
      std::max(attention[Attention::kQuery]->dim(-1).hint(), attention->dim(-1).hint());
  Node node = *attention;
  if (head > Attention::widest_head(limits.workgroup_bytes) ||
      !node.graph->symbols().less(kFewQueries, node.dim(-2)) || !narrow_operands(node, 3))
    return attention;
  std::get<Attention>(node.operation).is_narrowed = true;
  return attention->graph->add(std::move(node));
}

}  // namespace

GraphPtr narrow_products(const Graph& graph, const Limits& limits) {
  const auto has_unit = static_cast<bool>(limits.matrix);
  return rewrite(graph, [&](Tensor, Tensor node) {
    if (node->type != DType::f32) return node;
    if (node->is(Primitive::matmul)) return narrow_product(node, has_unit);
    return has_unit && node->is(Primitive::attention) ? narrow_attention(node, limits) : node;
  });
}

}  // namespace reprise
