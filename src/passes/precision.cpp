// The forms in which the operands of f32 products are stored for a matrix unit.
#include <algorithm>

#include "base/contains.h"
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

/// How a matrix unit's operands are stored: in f16, or in words that are split for bf16x3.
struct Form {
  DType type;

  Tensor from(Tensor x) const {
    if (type == DType::f16) return cast(apply(ScalarOp::fit_half, {x}), type);
    return x->graph->add({prim::Elementwise{ScalarOp::split_bf16}, type, x->shape, {x}});
  }
  Tensor to_f32(Tensor x) const {
    if (type == DType::f16) return widen(x);
    return x->graph->add({prim::Elementwise{ScalarOp::join_bf16}, DType::f32, x->shape, {x}});
  }
};

constexpr Form kHalves{DType::f16};
constexpr Form kSplit{DType::u32};

/// `x` is converted before it is moved, where the kernel that makes it can store it so. Null if
/// the host would have to do it, in folding constants.
Tensor converted(Tensor x, Form form, int moves_left = 16) {
  if (x->type != DType::f32 || x->is(Primitive::fill) || provably_at_most(x->count(), kSmallTensor))
    return {};
  if (moves_left == 0 || !moves_values(x)) return form.from(x);
  Node moved = *x;
  moved.type = form.type;
  for (Tensor& input : moved.inputs) {
    input = converted(input, form, x->inputs.size() > 1 ? moves_left / 4 : moves_left - 1);
    if (!input) return {};
  }
  return x->graph->add(std::move(moved));
}

/// Converts all of these operands, or none.
bool convert(std::span<Tensor> operands, Form form) {
  std::vector<Tensor> stored(operands.size());
  std::ranges::transform(operands, stored.begin(), [&](Tensor x) { return converted(x, form); });
  if (contains(stored, Tensor())) return false;
  std::ranges::transform(stored, operands.begin(), [&](Tensor x) { return form.to_f32(x); });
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
  if (on_unit && convert(std::span(node.inputs).first(is_weight ? 1 : 2), kHalves))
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
      !node.graph->symbols().less(kFewQueries, node.dim(-2)) ||
      !convert(std::span(node.inputs).first(3), kHalves))
    return attention;
  std::get<Attention>(node.operation).is_narrowed = true;
  return attention->graph->add(std::move(node));
}

/// What `x` holds before it is repeated, as in a convolution's windows. Null if the model has that
/// in fewer bits.
Tensor origin_of(Tensor x) {
  while (moves_values(x) && !x->is(Primitive::concat)) x = x->inputs[0];
  const bool is_narrow =
      x->type != DType::f32 || x->is(ScalarOp::cast) || x->is(Primitive::dequantize);
  return is_narrow ? Tensor() : x;
}

double least(Dim size) { return static_cast<double>(size.range().low); }

Tensor split_operands(Tensor x) {
  // Below this, the gain is less than a dispatch takes.
  constexpr double kFewestProducts = 1.5e9;
  constexpr double kTileSide = 128;
  Node node = *x;
  const std::span operands = std::span(node.inputs).first(x->is(Primitive::matmul) ? 2 : 3);
  const double products = least(operands[0]->count()) * least(operands[1]->dim(-1));
  if (products < kFewestProducts || checks_range(node) ||
      !std::ranges::all_of(operands, [](Tensor y) { return static_cast<bool>(origin_of(y)); }))
    return x;
  if (x->is(Primitive::attention)) {
    if (least(x->dim(-2)) >= 2 * kTileSide) convert(operands, kSplit);
    return x->graph->add(std::move(node));
  }
  for (Tensor& operand : operands) {
    // A weight stays as the model has it, so each run splits it in a dispatch of its own.
    const Tensor origin = origin_of(operand);
    const double fewest_reads = origin->is(Primitive::constant) ? 16 : 2;
    if (!provably_at_most(operands[0]->dim(-1), kLongestFullSum) &&
        products >= fewest_reads * kTileSide * least(origin->count()))
      convert({&operand, 1}, kSplit);
  }
  return x->graph->add(std::move(node));
}

}  // namespace

GraphPtr split_ahead(const Graph& graph) {
  return rewrite(graph, [](Tensor, Tensor node) {
    const bool multiplies = node->is(Primitive::matmul) || node->is(Primitive::attention);
    return multiplies && node->type == DType::f32 && !has_few_rows(*node) ? split_operands(node)
                                                                          : node;
  });
}

GraphPtr narrow_products(const Graph& graph, const Limits& limits) {
  const auto has_unit = static_cast<bool>(limits.matrix);
  return rewrite(graph, [&](Tensor, Tensor node) {
    if (node->type != DType::f32) return node;
    if (node->is(Primitive::matmul)) return narrow_product(node, has_unit);
    return has_unit && node->is(Primitive::attention) ? narrow_attention(node, limits) : node;
  });
}

}  // namespace reprise
