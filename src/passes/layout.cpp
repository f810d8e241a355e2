#include <algorithm>
#include <unordered_set>

#include "ir/build.h"
#include "passes/passes.h"

namespace reprise {
namespace {

std::vector<int> inverse(const std::vector<int>& order) {
  std::vector<int> undone(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) undone[order[axis]] = static_cast<int>(axis);
  return undone;
}

/// The reshapes and transposes that end in `x`, last first, and what they start from.
struct Chain {
  explicit Chain(Tensor x) : base(x) {
    constexpr size_t kLongest = 8;
    while ((base->is(Primitive::reshape) || base->is(Primitive::transpose)) &&
           views.size() < kLongest) {
      views.push_back(base);
      base = base->inputs[0];
    }
  }

  Tensor undo(Tensor x) const {
    for (const Tensor step : views) {
      x = step->is(Primitive::reshape) ? reshape(x, step->inputs[0]->shape)
                                       : transpose(x, inverse(step->as<prim::Transpose>().order));
    }
    return x;
  }

  Tensor redo(Tensor x) const {
    for (auto step = views.rbegin(); step != views.rend(); ++step) {
      x = (*step)->is(Primitive::reshape) ? reshape(x, (*step)->shape)
                                          : transpose(x, (*step)->as<prim::Transpose>().order);
    }
    return x;
  }

  Tensor base;
  std::vector<Tensor> views;
};

/// A concat of the same transpose of several tensors, as that transpose of their concat.
Tensor joined_first(Tensor node) {
  const auto* order = node->inputs[0]->as_if<prim::Transpose>();
  std::vector<Tensor> pieces;
  for (const Tensor piece : node->inputs) {
    if (order == nullptr || piece->operation != Operation(*order)) return {};
    pieces.push_back(piece->inputs[0]);
  }
  return transpose(concat(pieces, order->order[node->as<prim::Concat>().axis]), order->order);
}

}  // namespace

GraphPtr sink_views(const Graph& graph) {
  // For each element-wise node, the latest anchor that reaches it through element-wise nodes alone.
  std::unordered_map<int, int> latest;
  const auto anchor_of = [&](Tensor x) {
    if (is_anchor(x->primitive())) return x->id;
    const auto found = latest.find(x->id);
    return found == latest.end() ? -1 : found->second;
  };
  std::unordered_set<int> pinned;  // functions of placeholders, which an anchor evaluates
  return rewrite(graph, [&](Tensor, Tensor node) {
    if (node->is(Primitive::placeholder)) pinned.insert(node->id);
    const auto is_computed = [&](Tensor x) { return anchor_of(Chain(x).base) >= 0; };
    if (node->is(Primitive::concat) && std::ranges::all_of(node->inputs, is_computed)) {
      const Tensor joined = joined_first(node);
      // What follows keeps this layout too, unless an anchor has another.
      if (joined) latest.try_emplace(Chain(joined).base->id, 0);
      return joined ? joined : node;
    }
    if (!node->is(Primitive::elementwise)) return node;
    if (std::ranges::any_of(node->inputs, [&](Tensor x) { return pinned.contains(x->id); })) {
      pinned.insert(node->id);
      return node;
    }
    const Chain chain(*std::ranges::max_element(
        node->inputs, {}, [&](Tensor x) { return anchor_of(Chain(x).base); }));
    const int anchor = anchor_of(chain.base);
    if (anchor < 0) return node;
    Node sunk = *node;
    sunk.shape = chain.base->shape;
    for (Tensor& input : sunk.inputs) input = chain.undo(input);
    const Tensor result = node->graph->add(std::move(sunk));
    latest[result->id] = anchor;
    return chain.redo(result);
  });
}

}  // namespace reprise
