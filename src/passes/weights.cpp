#include <algorithm>
#include <numeric>

#include "ir/build.h"
#include "ir/quantized_weight.h"
#include "passes/near_misses.h"
#include "passes/passes.h"

namespace reprise {
namespace {

/// Arithmetic on constants up to this size is done on the host: it is per-channel statistics.
constexpr int64_t kLargestFolded = 1 << 14;

Tensor fold_constants(Tensor node) {
  if (!is_static(node->shape) || element_count(hints(node->shape)) > kLargestFolded) return node;
  std::vector<WeightPtr> weights;
  for (const Tensor input : node->inputs) {
    weights.push_back(as_weight(input));
    if (!input->is(Primitive::fill) && (!weights.back() || !weights.back()->is_at_hand()))
      return node;
  }
  std::vector<Scalar> results(node->count().hint());
  std::vector<Scalar> arguments(weights.size());
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t n = 0; n < weights.size(); ++n) {
      arguments[n] = weights[n] ? read_scalar(weights[n]->type, weights[n]->data.data(), i)
                                : node->inputs[n]->fill_value();
    }
    results[i] = evaluate(node->op(), node->inputs.back()->type, node->type, arguments);
  }
  return constant(*node->graph, weight_of(node->type, hints(node->shape), results));
}

/// `x` read from a weight that is stored in its own order, or with its last axis outermost.
Tensor packed(Tensor x, bool last_axis_first) {
  if (x->is(Primitive::broadcast) || x->is(ScalarOp::cast)) {
    const Tensor inner = x->inputs[0];
    return inner->is(ScalarOp::cast) ? x : with_input(*x, packed(inner, last_axis_first));
  }
  const WeightPtr weight = as_weight(last_axis_first ? move_axis(x, -1, 0) : x);
  if (!weight) return x;
  const Tensor stored = constant(*x->graph, weight);
  return last_axis_first ? move_axis(stored, 0, -1) : stored;
}

/// A product with a constant matrix, and the bias that follows it.
struct Projection {
  Tensor product;
  Tensor result;
  WeightPtr matrix;
  WeightPtr bias;
  Tensor quantized;  ///< in place of `matrix`: the dequantize node of its transpose
};

/// The constant that `x`, a matrix, repeats in every row.
WeightPtr repeated_row(Tensor x) {
  Index index = axis_variables(x->graph->symbols(), x->shape);
  const Dim column = index[1];
  const Dim width = x->dim(1);
  while (rearranges(x->primitive())) {
    index = source_index(*x, index);
    x = x->inputs[0];
  }
  const bool is_row =
      x->is(Primitive::constant) && x->count() == width && flatten(index, x->shape) == column;
  return is_row ? reshaped(x->weight(), {width.hint()}) : nullptr;
}

/// The `Dequantize` of the weight of `product`, if it is made of constants.
Tensor quantized_constant(Tensor product, NearMisses& misses) {
  const auto known = [] {
    return pattern::any("").where("a constant", [](Tensor x) { return as_weight(x) != nullptr; });
  };
  static const auto& weight =
      *new QuantizedWeight(known(), known(), pattern::either({known(), pattern::scalar()}));
  const pattern::Match found = weight.matrix.match(product[prim::MatMul::kRight]);
  if (found) return found[weight.packed];
  return misses.note(product, "a product with a quantised weight that can be merged",
                     found.near_miss(weight.packed));
}

bool can_merge(const Projection& first, const Projection& second) {
  const Tensor a = first.quantized;
  const Tensor b = second.quantized;
  if (!a || !b) return !a && !b;
  return a->operation == b->operation &&
         std::ranges::equal(a->inputs, b->inputs, [](Tensor x, Tensor y) {
           const bool uniform = x->is(Primitive::fill);
           return x->type == y->type && uniform == y->is(Primitive::fill) &&
                  (!uniform || x->operation == y->operation);
         });
}

std::optional<Projection> match_projection(Tensor node,
                                           const std::vector<std::vector<Tensor>>& consumers,
                                           NearMisses& misses) {
  if (!node->is(Primitive::matmul) || !is_float(node->type) || node->rank() != 2 ||
      !provably_multiple(node->dim(1), 4))
    return std::nullopt;
  Projection projection{node, node, as_weight(node[prim::MatMul::kRight])};
  projection.quantized = quantized_constant(node, misses);
  if (const auto& next = consumers[node->id]; next.size() == 1 && next[0]->is(ScalarOp::add)) {
    projection.bias = repeated_row(next[0]->inputs[next[0]->inputs[0] == node ? 1 : 0]);
    if (projection.bias) projection.result = next[0];
  }
  // Merging would cost a projection its own epilogue, or a copy for an output.
  Tensor last = projection.result;
  while (consumers[last->id].size() == 1 && consumers[last->id][0]->is(ScalarOp::cast))
    last = consumers[last->id][0];
  const auto& readers = consumers[last->id];
  if ((!projection.matrix && !projection.quantized) ||
      std::ranges::all_of(readers, [](Tensor x) { return x->is(Primitive::elementwise); }) ||
      std::ranges::any_of(readers, [&](Tensor x) {
        return consumers[x->id].empty() && !is_anchor(x->primitive());
      })) {
    return std::nullopt;
  }
  return projection;
}

Tensor merged_matrix(Graph& graph, const std::vector<Projection>& siblings) {
  const auto joined_weights = [&](int axis, const std::function<WeightPtr(const Projection&)>& of) {
    std::vector<WeightPtr> parts(siblings.size());
    std::ranges::transform(siblings, parts.begin(), of);
    return constant(graph, concatenated(parts, axis));
  };
  if (siblings[0].matrix) return joined_weights(1, [](const Projection& p) { return p.matrix; });
  Node node = *siblings[0].quantized;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor own = node.inputs[i];
    node.inputs[i] = own->is(Primitive::fill)
                         ? fill(graph, own->type, node.inputs[1]->shape, own->fill_value())
                         : joined_weights(0, [i](const Projection& p) {
                             return as_weight(p.quantized->inputs[i]);
                           });
  }
  node.shape[0] = node.inputs[0]->dim(0);
  return transpose(graph.add(std::move(node)), {1, 0});
}

/// All of `siblings` side by side, computed from `rows`.
Tensor merged_product(Tensor rows, const std::vector<Projection>& siblings) {
  Graph& graph = *rows->graph;
  std::vector<WeightPtr> biases;
  for (const Projection& sibling : siblings) {
    const int64_t width = sibling.product->dim(1).hint();
    biases.push_back(sibling.bias ? sibling.bias
                                  : weight_of(rows->type, {width}, std::vector<Scalar>(width)));
  }
  graph.set_origins({});
  const Tensor product = matmul(rows, merged_matrix(graph, siblings));
  for (const Tensor Projection::* part : {&Projection::product, &Projection::result}) {
    for (const Projection& sibling : siblings) graph.add_origins(product, (sibling.*part)->origins);
  }
  const bool biased =
      std::ranges::any_of(siblings, [](const Projection& p) { return p.bias != nullptr; });
  return biased ? product + constant(graph, concatenated(biases, 0)) : product;
}

Tensor rounded_to_halves(Tensor x) {
  if (x->is(Primitive::reshape)) return with_input(*x, rounded_to_halves(x->inputs[0]));
  const bool is_computed = x->is(Primitive::elementwise) || is_anchor(x->primitive());
  const bool is_wide = x->type == DType::f32 && !x->is(ScalarOp::cast);
  return is_computed && is_wide ? cast(cast(x, DType::f16), DType::f32) : x;
}

bool takes_matrix_unit(Tensor node) {
  if (!node->is(Primitive::matmul) || has_few_rows(*node)) return false;
  const Tensor weight = quantized_weight(node[prim::MatMul::kRight]);
  return weight && weight[prim::Dequantize::kScales]->type == DType::f16;
}

}  // namespace

GraphPtr narrow_activations(GraphPtr graph, const Limits& limits) {
  if (!limits.matrix || std::ranges::none_of(graph->live_nodes(), takes_matrix_unit)) return graph;
  return rewrite(*graph, [](Tensor, Tensor node) {
    if (!takes_matrix_unit(node)) return node;
    Node copy = *node;
    copy.inputs[0] = rounded_to_halves(node[prim::MatMul::kLeft]);
    return node->graph->add(std::move(copy));
  });
}

GraphPtr merge_projections(const Graph& graph) {
  constexpr size_t kMostSiblings = 8;
  const auto consumers = consumers_of(graph);
  std::unordered_map<int, std::vector<Projection>> by_rows;
  std::unordered_map<int, Tensor> rows_of_result;
  NearMisses misses;
  for (const Tensor node : graph.live_nodes()) {
    const auto projection = match_projection(node, consumers, misses);
    if (!projection) continue;
    std::vector<Projection>& siblings = by_rows[node[prim::MatMul::kLeft]->id];
    if (siblings.size() == kMostSiblings ||
        (!siblings.empty() && !can_merge(siblings[0], *projection)))
      continue;
    siblings.push_back(*projection);
    rows_of_result[projection->result->id] = node[prim::MatMul::kLeft];
  }
  misses.report(graph);
  std::vector<Tensor> copies(graph.size());
  return rewrite(graph, [&](Tensor old, Tensor node) {
    const auto rows = rows_of_result.find(old->id);
    if (rows != rows_of_result.end() && by_rows[rows->second->id].size() > 1) {
      const std::vector<Projection>& siblings = by_rows[rows->second->id];
      Dim start = 0;
      for (size_t i = 0; siblings[i].result != old; ++i) start = start + siblings[i].result->dim(1);
      node = slice(merged_product(copies[rows->second->id], siblings), 1, start, old->dim(1));
    }
    return copies[old->id] = node;
  });
}

GraphPtr pack_weights(const Graph& graph) {
  return rewrite(graph, [](Tensor, Tensor node) {
    if (node->is(Primitive::elementwise)) return fold_constants(node);
    if (!node->is(Primitive::matmul) && !node->is(Primitive::stencil)) return node;
    Node copy = *node;
    if (node->is(Primitive::matmul)) copy.inputs[0] = packed(copy.inputs[0], false);
    copy.inputs[1] = packed(copy.inputs[1], node->is(Primitive::stencil));
    return node->graph->add(std::move(copy));
  });
}

}  // namespace reprise
