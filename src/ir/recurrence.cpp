#include "ir/recurrence.h"

namespace reprise {

Recurred recur(Dim steps, Tensor matrices, const std::vector<Tensor>& initial, const Cell& cell) {
  Graph& graph = *matrices->graph;
  const Shape& shape = initial[0]->shape;
  const Dim phases = matrices->dim(0);
  std::vector<Tensor> sums(matrices->dim(2).constant());
  std::vector<Tensor> states(initial.size());
  for (std::vector<Tensor>* tensors : {&sums, &states}) {
    for (Tensor& x : *tensors) x = placeholder(graph, DType::f32, joined({steps, phases}, shape));
  }
  const std::vector<Tensor> next = cell(sums, states);
  if (sums[0]->empty()) return {fill(graph, DType::f32, joined({steps}, shape), {}), initial};

  const Dim rounds = steps * phases;
  Node node{prim::Recur{states.size()},
            DType::f32,
            joined({std::ssize(states), rounds + 1}, shape),
            {matrices}};
  for (size_t i = 0; i < states.size(); ++i)
    node.inputs.insert(node.inputs.end(), {initial[i], states[i], next[i]});
  node.inputs.insert(node.inputs.end(), sums.begin(), sums.end());
  const Tensor all = graph.add(std::move(node));

  const Tensor history = slice(slice(all, 0, 0, 1), 1, phases, steps, phases);
  Recurred result{reshape(history, joined({steps}, shape))};
  for (int state = 0; state < std::ssize(states); ++state)
    result.last.push_back(reshape(slice(slice(all, 0, state, 1), 1, rounds, 1), shape));
  return result;
}

}  // namespace reprise
