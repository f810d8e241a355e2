// The forms in which the operands of f32 products are stored for a matrix unit.
#include <algorithm>
#include <cmath>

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

/// Whether the host will leave work on `x` to the device, and not fold it as a constant.
bool is_left_to_device(Tensor x) {
  return x->type == DType::f32 && !x->is(Primitive::fill) &&
         !(is_source(x->primitive()) && !x->is(Primitive::input) &&
           provably_at_most(x->count(), kSmallTensor));
}

/// `x` is converted before it is moved, where the kernel that makes it can store it so. May be
/// null.
Tensor converted(Tensor x, Form form, int moves_left = 16) {
  if (!is_left_to_device(x)) return {};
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

/// Only one with a weight: the checks rest on knowing the size of one operand.
Tensor narrow_product(Tensor product, bool has_unit) {
  Graph& graph = *product->graph;
  const Tensor right = product[MatMul::kRight];
  const Tensor matrix = right->is(Primitive::broadcast) ? right->inputs[0] : right;
  if (right->type != DType::f32 || !matrix->is(Primitive::constant) ||
      part(matrix->shape, matrix->rank() - 2) != part(right->shape, right->rank() - 2) ||
      provably_at_most(right->dim(-2), kLongestFullSum) ||
      provably_at_most(right->dim(-1), kFewRows) || !is_left_to_device(product[MatMul::kLeft]))
    return product;
  const Tensor both = constant(graph, column_scales(matrix->weight()));
  const auto row = [&](int number) { return slice(both, both->rank() - 2, number, 1); };
  Node node = *product;
  if (has_unit && graph.symbols().less(kFewRows, product->dim(-2))) {
    if (!convert(std::span(node.inputs).first(1), kHalves)) return product;
    node.inputs.push_back(
        broadcast_to(row(1), joined(part(right->shape, 0, -2), {1, right->dim(-1)})));
  } else {
    // Without a matrix unit, only a GEMV gains: it reads half the bytes. A huge activation would
    // magnify the weights that have underflowed.
    if (!has_few_rows(node)) return product;
    node.inputs[0] = apply(ScalarOp::check_half, {node.inputs[0]});
  }
  node.inputs[1] =
      widen(broadcast_to(constant(graph, scaled_to_halves(matrix->weight())), right->shape));
  return graph.add(std::move(node)) * row(0);
}

/// The most by which `logits` magnify an error in the scores.
double gain_of(Tensor logits, std::unordered_map<int, double>& known) {
  using enum ScalarOp;
  if (!logits->is(Primitive::elementwise)) return logits->is(Primitive::placeholder) ? 1 : 0;
  if (const auto found = known.find(logits->id); found != known.end()) return found->second;
  double gain = 0;
  for (const Tensor input : logits->inputs) gain += gain_of(input, known);
  const auto factor = std::ranges::find(logits->inputs, Primitive::fill, &Node::primitive);
  if (logits->is(multiply) && factor != logits->inputs.end()) {
    gain *= std::abs((*factor)->fill_value().real);
  } else if (logits->is(divide) && logits->inputs[1]->is(Primitive::fill)) {
    gain /= std::abs(logits->inputs[1]->fill_value().real);
  } else if (gain > 0 &&
             !contains(std::array{add, subtract, select, min, max, tanh}, logits->op())) {
    gain = INFINITY;
  }
  return known[logits->id] = gain;
}

/// Underflow in the queries and keys moves the scores little, unless the logits magnify it. In the
/// values it moves the results no more than narrowing those does, which their reader checks.
Tensor narrow_attention(Tensor attention) {
  std::unordered_map<int, double> gains;
  Node node = *attention;
  const bool narrows = gain_of(node[Attention::kLogits], gains) <= 1 &&
                       node.graph->symbols().less(kFewQueries, node.dim(-2)) &&
                       convert(std::span(node.inputs).first(3), kHalves);
  return narrows ? node.graph->add(std::move(node)) : attention;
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
    const auto* product = node->as_if<MatMul>();
    const bool multiplies = product ? !product->ieee : node->is(Primitive::attention);
    return multiplies && node->type == DType::f32 && !has_few_rows(*node) ? split_operands(node)
                                                                          : node;
  });
}

GraphPtr narrow_products(GraphPtr graph, const Limits& limits) {
  // A cache is mostly updated in place, and such a run could not be done again.
  const auto writes_cache = [](Tensor x) {
    return x->is(Primitive::update) && x->as<prim::Update>().of == prim::Update::Of::cache;
  };
  if (std::ranges::any_of(graph->live_nodes(), writes_cache)) return graph;
  graph = rewrite(*graph, [&](Tensor, Tensor node) {
    const bool is_product = node->is(Primitive::matmul) && node->type == DType::f32;
    return is_product ? narrow_product(node, static_cast<bool>(limits.matrix)) : node;
  });
  const auto consumers = consumers_of(*graph);
  return rewrite(*graph, [&](Tensor old, Tensor node) {
    const std::vector<Tensor>& readers = consumers[old->id];
    const bool is_checked = node->is(Primitive::attention) && readers.size() == 1 &&
                            readers[0]->is(ScalarOp::fit_half) && !contains(graph->outputs, old);
    return is_checked ? narrow_attention(node) : node;
  });
}

}  // namespace reprise
