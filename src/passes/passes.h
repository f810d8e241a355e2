// Rewrites of a Graph. Each returns a new graph with the same outputs.
#pragma once

#include "base/capabilities.h"
#include "ir/constants.h"
#include "ir/graph.h"

namespace reprise {

/// The passes below, in their order, up to `pack_weights`.
GraphPtr optimize(const Graph& graph, const Limits& limits);

/// Decomposed norms and Gelu become primitives, and scales move from a product's operands to its
/// result.
GraphPtr recognize_patterns(const Graph& graph);

/// Reductions take their rows in the order of memory. Those of long rows, and norms of long rows,
/// become several stages that fill the device.
GraphPtr arrange_reductions(GraphPtr graph);

/// Moves element-wise work across reshapes and transposes, towards the anchor that feeds it. It
/// then fuses into that anchor's store, and the transposes around convolutions meet and cancel.
GraphPtr sink_views(const Graph& graph);

/// Softmax between two products becomes attention, which never stores the scores.
GraphPtr recognize_attention(const Graph& graph, const Limits& limits);

/// The softmaxes that are left become stages too, where their rows are long or lie across memory.
GraphPtr split_long_softmaxes(GraphPtr graph);

/// Products of one tensor with several weights become one product.
GraphPtr merge_projections(const Graph& graph);

/// What a matrix unit will round to f16, to multiply it by a quantised weight, is rounded where it
/// is made, and so stored in half the bytes.
GraphPtr narrow_activations(GraphPtr graph, const Limits& limits);

/// Weights are stored in the order that their kernel reads them, and arithmetic on them is done
/// once.
GraphPtr pack_weights(const Graph& graph);

/// For `precision=auto`, after `optimize`. The weights of f32 products become f16, with a scale for
/// each column. So do the other operands of a matrix unit, whose range each run has to check.
GraphPtr narrow_products(GraphPtr graph, const Limits& limits);

/// For a device that multiplies f32 as bf16x3. What the tiles of a large product would each split
/// again is split once, and stored so.
GraphPtr split_ahead(const Graph& graph);

/// For a device with packed dot products, after `optimize`. What meets a weight that `takes_bytes`
/// is rounded to bytes, with a scale for each block.
GraphPtr quantize_activations(GraphPtr graph, const Limits& limits);

/// Credits `result` with the operators of the nodes from `root` back to, but not including, `kept`.
void absorb(Tensor result, Tensor root, const std::vector<Tensor>& kept);

}  // namespace reprise
