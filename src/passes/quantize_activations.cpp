// Dynamic quantisation of what meets a quantised weight, as MatMulNBits' `accuracy_level` 4 allows.
#include <algorithm>
#include <cfloat>

#include "ir/build.h"
#include "ir/kv_cache.h"
#include "ir/quantized_weight.h"
#include "passes/passes.h"

namespace reprise {
namespace {

bool takes_bytes(Tensor node, const Limits& limits) {
  if (!node->is(Primitive::matmul)) return false;
  const Tensor weight = quantized_weight(node[prim::MatMul::kRight]);
  if (!weight || !weight->as<prim::Dequantize>().takes_bytes || !has_byte_blocks(weight))
    return false;
  Symbols& symbols = node->graph->symbols();
  // A GEMV waits for memory and not for arithmetic, so it would only lose digits.
  if (symbols.at_most(node->dim(-1), kFewRows) || symbols.at_most(node->dim(-2), kFewRows))
    return false;
  // The scales take a binding, which tensors in several segments may not leave.
  return std::ranges::all_of(
      std::array{node, node[prim::MatMul::kLeft], weight[prim::Dequantize::kWords]},
      [&](Tensor x) { return symbols.at_most(x->count(), limits.binding_bytes / 4); });
}

/// The largest element of each block becomes 127 steps. An infinity or a NaN spoils its scale.
Tensor rounded_to_bytes(Tensor x) {
  Graph& graph = *x->graph;
  const auto rows_of = [&](Dim length) { return joined(part(x->shape, 0, -1), {length}); };
  const Shape each_block = rows_of(x->dim(-1) / kByteBlock);
  const Tensor blocks = reshape(x, joined(each_block, {kByteBlock}));
  const Tensor scales = maximum(reduce(Reduction::max, abs(blocks), {x->rank()}) / 127, FLT_MIN);
  const Tensor levels = cast(apply(ScalarOp::count_steps, blocks, scales) + kByteZero, DType::u8);
  const Tensor words =
      graph.add({prim::Pack{}, DType::u32, rows_of(x->dim(-1) / 4), {reshape(levels, x->shape)}});
  return graph.add({prim::Dequantize{8, kByteBlock},
                    x->type,
                    x->shape,
                    {materialized(words), reshape(scales, each_block),
                     fill(graph, DType::u8, each_block, {.integer = kByteZero})}});
}

}  // namespace

GraphPtr quantize_activations(GraphPtr graph, const Limits& limits) {
  const auto rounds = [&](Tensor node) { return takes_bytes(node, limits); };
  if (std::ranges::none_of(graph->live_nodes(), rounds)) return graph;
  return rewrite(*graph, [&](Tensor, Tensor node) {
    return rounds(node) ? with_input(*node, rounded_to_bytes(node[prim::MatMul::kLeft])) : node;
  });
}

}  // namespace reprise
