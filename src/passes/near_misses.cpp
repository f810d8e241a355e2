#include "passes/near_misses.h"

#include <algorithm>

#include "base/text.h"

namespace reprise {

Tensor NearMisses::note(Tensor root, std::string_view pattern,
                        const std::optional<std::string>& reason) {
  if (reason)
    notes_.emplace_back(root, cat("What ends in ", label(root), " is not taken for ", pattern,
                                  ", because ", *reason, '.'));
  return {};
}

void NearMisses::report(const Graph& graph) {
  if (notes_.empty()) return;
  const std::vector<Tensor> live = graph.live_nodes();
  for (auto& [root, text] : notes_) {
    if (std::ranges::binary_search(live, root, ById()))
      graph.info()->notes.push_back(std::move(text));
  }
}

}  // namespace reprise
