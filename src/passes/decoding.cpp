#include "passes/decoding.h"

#include <algorithm>

#include "base/contains.h"
#include "ir/kv_cache.h"

namespace reprise {
namespace {

constexpr int kSpare = 8;

bool has_bindings_to_spare(const Limits& limits) { return limits.storage_bindings >= 2 * kSpare; }

bool writes_cache(Tensor root) {
  return root->is(Primitive::update) ||
         (root->is(Primitive::copy) && joined_cache(root->inputs[0]) &&
          provably_multiple(root->count(), 4));
}

}  // namespace

int spare_bindings(Tensor anchor, const Limits& limits) {
  const bool one_row = anchor->is(Primitive::matmul) && is_float(anchor->type) &&
                       anchor->rank() == 2 && anchor->dim(0) == 1;
  return one_row && has_bindings_to_spare(limits) ? kSpare : 0;
}

std::vector<Tensor> prologue_from(Tensor norm, const std::vector<std::vector<Tensor>>& consumers,
                                  const Limits& limits) {
  if (!norm->is(Primitive::normalize) || !norm->dim(-1).is_constant() ||
      norm->count() != norm->dim(-1)) {
    return {};
  }
  // A chain: at most a weight and a bias, among casts and reshapes.
  std::vector<Tensor> chain{norm};
  for (int operations = 0; operations <= 2;) {
    const Tensor last = chain.back();
    const std::vector<Tensor>& readers = consumers[last->id];
    if (readers.empty() || contains(norm->graph->outputs, last)) break;
    if (std::ranges::all_of(readers, [&](Tensor reader) {
          return spare_bindings(reader, limits) > 0 && reader[prim::MatMul::kRight] != last;
        })) {
      return chain;
    }
    const Tensor next = readers[0];
    const bool only_adapts = next->is(Primitive::reshape) || next->is(ScalarOp::cast);
    const bool weighs = (next->is(ScalarOp::multiply) || next->is(ScalarOp::add)) &&
                        std::ranges::all_of(next->inputs, [&](Tensor x) {
                          while (x != last && x->inputs.size() == 1 && !is_anchor(x->primitive()))
                            x = x->inputs[0];
                          return x == last || is_source(x->primitive());
                        });
    if (readers.size() > 1 || (!only_adapts && !weighs)) break;
    operations += weighs ? 1 : 0;
    chain.push_back(next);
  }
  return {};
}

bool are_siblings(Tensor a, Tensor b, const Limits& limits) {
  return spare_bindings(a, limits) > 0 && spare_bindings(b, limits) > 0 &&
         a[prim::MatMul::kLeft] == b[prim::MatMul::kLeft] && a->shape == b->shape;
}

std::vector<Tensor> caches_joined_in_decoding(const Graph& graph, const Limits& limits) {
  std::vector<Tensor> caches;
  for (const Tensor node : graph.live_nodes()) {
    if (!is_decoding(*node) || !has_bindings_to_spare(limits)) continue;
    for (const Tensor heads : {node[prim::Attention::kKey], node[prim::Attention::kValue]}) {
      const Tensor cache = joined_cache(beneath_views(through_casts(beneath_views(heads))));
      if (cache && cache->inputs[1]->dim(2) == 1) caches.push_back(cache);
    }
  }
  return caches;
}

void attach_updates(std::vector<Group>& groups, const std::vector<std::vector<Tensor>>& consumers,
                    const std::function<bool(const Group&)>& has_spare_binding) {
  for (Group& host : groups) {
    if (!host.anchor || !is_decoding(*host.anchor)) continue;
    for (Group& guest : groups) {
      if (!guest.root || !writes_cache(guest.root) || !consumers[guest.root->id].empty() ||
          !std::ranges::all_of(guest.reads, [&](Tensor x) { return contains(host.reads, x); })) {
        continue;
      }
      Group both = host;
      both.updates.push_back(guest.root);
      both.nodes.insert(both.nodes.end(), guest.nodes.begin(), guest.nodes.end());
      if (!has_spare_binding(both)) continue;
      host = std::move(both);
      guest = {};
    }
  }
  std::erase_if(groups, [](const Group& group) { return !group.root; });
}

}  // namespace reprise
