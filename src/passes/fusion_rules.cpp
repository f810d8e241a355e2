#include "passes/fusion_rules.h"

#include <algorithm>
#include <unordered_map>

#include "base/contains.h"
#include "ir/kv_cache.h"

namespace reprise {
namespace {

bool has_static_rows(Tensor x) { return x->is(Primitive::normalize) && x->dim(-1).is_constant(); }

bool writes_cache(Tensor root) {
  return root->is(Primitive::update) ||
         (root->is(Primitive::copy) && joined_cache(root->inputs[0]) &&
          provably_multiple(root->count(), 4));
}

}  // namespace

bool is_gemv(Tensor x) { return has_few_rows(*x) && is_float(x->type) && x->rank() == 2; }

bool chooses_matrices(Tensor x) {
  x = beneath_views(x);
  if (!x->is(Primitive::gather) || x->inputs.size() != 2 || x->rank() < 3) return false;
  const Tensor positions = x[prim::Gather::positions(0)];
  return positions->is(Primitive::broadcast) && positions->inputs[0]->dim(-1) == 1 &&
         positions->inputs[0]->dim(-2) == 1 &&
         is_source(beneath_views(x[prim::Gather::kData])->primitive());
}

int bindings_to_spare(const Limits& limits) {
  constexpr int kSpare = 8;
  return limits.storage_bindings >= 2 * kSpare ? kSpare : 0;
}

std::vector<Tensor> prologue_of_products(Tensor norm, const Consumers& consumers) {
  if (!has_static_rows(norm)) return {};
  // A chain: at most a weight and a bias, among casts and reshapes.
  std::vector<Tensor> chain{norm};
  for (int operations = 0; operations <= 2;) {
    const Tensor last = chain.back();
    const std::vector<Tensor>& readers = consumers[last->id];
    if (readers.empty() || contains(norm->graph->outputs, last)) break;
    if (std::ranges::all_of(readers, [&](Tensor reader) {
          return is_gemv(reader) && reader[prim::MatMul::kRight] != last &&
                 last->dim(-1) == norm->dim(-1);
        })) {
      return chain;
    }
    const Tensor next = readers[0];
    const bool only_adapts =
        next->is(Primitive::reshape) || next->is(ScalarOp::cast) || next->is(ScalarOp::check_half);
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

bool is_prologue_of_attention(Tensor norm, const Consumers& consumers) {
  constexpr int64_t kLongestRow = 512;
  constexpr size_t kMostNodes = 64;
  if (!has_static_rows(norm) || norm->dim(-1).hint() > kLongestRow) return false;
  const auto rows_of = [](Tensor x) { return product(part(x->shape, 0, -1)); };
  bool attends = false;
  std::vector<Tensor> reached{norm};
  for (size_t i = 0; i < reached.size(); ++i) {
    if (i == kMostNodes || consumers[reached[i]->id].empty()) return false;
    for (const Tensor reader : consumers[reached[i]->id]) {
      // Copying a joined cache would measure the norm again for each element of the past.
      if (joined_cache(reader)) return false;
      if (is_decoding(*reader) && provably_at_most(rows_of(norm), rows_of(reader))) {
        attends = true;
      } else if (!is_anchor(reader->primitive())) {
        if (!contains(reached, reader)) reached.push_back(reader);
      } else if (!writes_cache(reader)) {
        return false;
      }
    }
  }
  return attends;
}

bool are_siblings(Tensor a, Tensor b) {
  return is_gemv(a) && is_gemv(b) && a[prim::MatMul::kLeft] == b[prim::MatMul::kLeft] &&
         a->shape == b->shape;
}

std::vector<Tensor> caches_joined_in_decoding(const Graph& graph, const Limits& limits) {
  std::vector<Tensor> caches;
  for (const Tensor node : graph.live_nodes()) {
    if (!is_decoding(*node) || bindings_to_spare(limits) == 0) continue;
    for (const Tensor heads : {node[prim::Attention::kKey], node[prim::Attention::kValue]}) {
      const Tensor cache = joined_cache(beneath_views(through_casts(beneath_views(heads))));
      if (cache && cache->inputs[1]->dim(2) == 1) caches.push_back(cache);
    }
  }
  return caches;
}

void attach_side_outputs(std::vector<Group>& groups, const Consumers& consumers,
                         const std::function<bool(const Group&)>& has_spare_binding) {
  for (Group& host : groups) {
    if (!host.anchor || !is_decoding(*host.anchor)) continue;
    for (Group& guest : groups) {
      if (!guest.root || !writes_cache(guest.root) || !consumers[guest.root->id].empty() ||
          !std::ranges::all_of(guest.reads, [&](Tensor x) { return contains(host.reads, x); })) {
        continue;
      }
      Group both = host;
      both.fused.side_outputs.push_back(guest.root);
      both.nodes.insert(both.nodes.end(), guest.nodes.begin(), guest.nodes.end());
      if (!has_spare_binding(both)) continue;
      host = std::move(both);
      guest = {};
    }
  }
  std::erase_if(groups, [](const Group& group) { return !group.root; });
}

Tensor converted_from(Tensor x) {
  if (x->is(ScalarOp::split_bf16)) return x->inputs[0];
  const bool narrows = x->is(ScalarOp::cast) && x->inputs[0]->is(ScalarOp::fit_half);
  return narrows ? x->inputs[0]->inputs[0] : Tensor();
}

void attach_conversions(std::vector<Group>& groups, const Limits& limits,
                        const std::function<bool(const Group&)>& has_spare_binding) {
  // The other kernels store an element more than once, or only some of them.
  constexpr std::array kHosts{Primitive::matmul, Primitive::stencil, Primitive::normalize,
                              Primitive::softmax, Primitive::reduce};
  std::unordered_map<int, Group*> hosts;
  for (Group& guest : groups) {
    if (guest.anchor ? contains(kHosts, guest.anchor->primitive())
                     : !is_anchor(guest.root->primitive()))
      hosts[guest.root->id] = &guest;
    const Tensor source = converted_from(guest.root);
    if (!source || !hosts.contains(source->id) || is_packed(guest.root->type, limits)) continue;
    Group both = *hosts[source->id];
    if (both.fused.converted) continue;
    both.fused.converted = guest.root;
    both.fused.checks_range |= guest.fused.checks_range;
    both.nodes.insert(both.nodes.end(), guest.nodes.begin(), guest.nodes.end());
    if (!has_spare_binding(both)) continue;
    *hosts[source->id] = std::move(both);
    hosts.erase(guest.root->id);
    guest = {};
  }
  std::erase_if(groups, [](const Group& group) { return !group.root; });
}

}  // namespace reprise
