#include "plan/aliases.h"

#include <unordered_set>

#include "base/contains.h"

namespace reprise {

Aliases::Aliases(Fusion& fusion, const Limits& limits, bool fuse) {
  std::unordered_map<int, Tensor> last_reader;
  for (const Group& group : fusion.groups) {
    for (const Tensor read : group.reads) last_reader[read->id] = group.root;
  }
  std::unordered_set<int> outputs;
  for (const Tensor output : fusion.outputs) outputs.insert(output->id);

  for (const Group& group : fusion.groups) {
    const auto* copy = group.root->as_if<prim::Copy>();
    if (copy == nullptr || copy->purpose != prim::Copy::Purpose::workspace) continue;
    Tensor original = group.root->inputs[0];
    while (original->is(Primitive::reshape) && !contains(group.reads, original))
      original = original->inputs[0];
    for (const Tensor read : group.reads) {
      if (last_reader[read->id] != group.root) continue;
      if (const auto* input = read->as_if<prim::Input>()) {
        if (input->number == copy->past) inputs_[group.root->id] = input->number;
      } else if (fuse && read == original && !read->is(Primitive::constant) &&
                 !outputs.contains(read->id) &&
                 // A kernel may store such elements wider than a workspace has them.
                 (!is_packed(read->type, limits) || read->is(Primitive::update))) {
        owners_[group.root->id] = owner(read);
      }
    }
  }
  std::erase_if(fusion.groups,
                [&](const Group& group) { return owners_.contains(group.root->id); });
}

Tensor Aliases::owner(Tensor x) const {
  if (x->is(Primitive::update)) x = x[prim::Update::kWorkspace];
  const auto found = owners_.find(x->id);
  return found == owners_.end() ? x : found->second;
}

int Aliases::input_of(Tensor workspace) const {
  const auto input = inputs_.find(workspace->id);
  return input == inputs_.end() ? -1 : input->second;
}

}  // namespace reprise
