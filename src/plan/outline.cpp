#include "plan/outline.h"

#include <algorithm>
#include <unordered_set>

#include "base/arithmetic.h"
#include "kernels/codegen/matrix_tile.h"

namespace reprise {
namespace {

/// Without what only tells a node from its like.
Operation anonymous(const Node& node) {
  if (node.is(Primitive::placeholder)) return prim::Placeholder{};
  if (const auto* copy = node.as_if<prim::Copy>()) return prim::Copy{copy->purpose};
  return node.operation;
}

}  // namespace

Outline::Outline(const Group& group, const Job& job) {
  const Fused& fused = job.fused;
  for (const std::vector<Tensor>& role : {{job.root, job.anchor, fused.prologue, fused.converted},
                                          fused.siblings,
                                          fused.side_outputs}) {
    roles_.push_back(static_cast<int>(role.size()));
    for (const Tensor x : role) roles_.push_back(x ? position_of(x) : -1);
  }
  std::unordered_set<int> computed;
  for (const Tensor x : tensors_) computed.insert(x->id);
  for (const Tensor x : group.nodes) computed.insert(x->id);
  while (entries_.size() < tensors_.size()) {
    const Tensor x = tensors_[entries_.size()];
    Entry entry{prim::Fill{},    x->type, x->shape, job.format_of(x), beneath_views(x)->primitive(),
                type_in_model(x)};
    if (!entry.format || computed.contains(x->id)) {
      entry.operation = anonymous(*x);
      for (const Tensor input : x->inputs) entry.inputs.push_back(position_of(input));
    }
    entries_.push_back(std::move(entry));
  }
}

bool Outline::describes(const Kernel& kernel) const {
  // A gather reports its own id.
  const bool gathers = std::ranges::any_of(entries_, [](const Entry& entry) {
    return std::holds_alternative<prim::Gather>(entry.operation);
  });
  for (const Schedule& schedule : kernel.schedules) {
    for (const Launch& launch : schedule.launches) {
      for (const auto& [kind, tensor, segment] : launch.bindings) {
        if ((gathers && kind == KernelBinding::Kind::error_record) ||
            (tensor && !positions_.contains(tensor->id)))
          return false;
      }
    }
  }
  return true;
}

int Outline::position_of(Tensor x) {
  const auto [known, is_new] = positions_.try_emplace(x->id, static_cast<int>(tensors_.size()));
  if (is_new) tensors_.push_back(x);
  return known->second;
}

size_t Outline::Hash::operator()(const Outline& outline) const {
  uint64_t hash = 0;
  for (const Entry& entry : outline.entries_) {
    hash = hash_combine(hash, hash_of(entry.operation));
    for (const Dim size : entry.shape) hash = hash_combine(hash, size.hash());
  }
  return hash;
}

}  // namespace reprise
