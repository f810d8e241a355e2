#include "passes/passes.h"

#include "base/contains.h"

namespace reprise {
namespace {

/// In development builds, a fault is then found in the pass that made it.
GraphPtr verified(GraphPtr graph) {
#ifndef NDEBUG
  verify(*graph);
#endif
  return graph;
}

}  // namespace

GraphPtr optimize(const Graph& graph, const Limits& limits) {
  GraphPtr result = verified(recognize_patterns(graph));
  result = verified(arrange_reductions(std::move(result)));
  result = verified(sink_views(*result));
  result = verified(recognize_attention(*result, limits));
  result = verified(split_long_softmaxes(std::move(result)));
  result = verified(merge_projections(*result));
  result = verified(narrow_activations(std::move(result), limits));
  return pack_weights(*result);
}

void absorb(Tensor result, Tensor root, const std::vector<Tensor>& kept) {
  constexpr size_t kLargestPattern = 48;
  std::vector<Tensor> seen{root};
  for (size_t i = 0; i < seen.size() && i < kLargestPattern; ++i) {
    result->graph->add_origins(result, std::vector(seen[i]->origins));
    for (const Tensor input : seen[i]->inputs) {
      if (!contains(kept, input) && !contains(seen, input)) seen.push_back(input);
    }
  }
}

}  // namespace reprise
