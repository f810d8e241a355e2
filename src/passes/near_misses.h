// Says why what looked like a pattern was not taken for it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace reprise {

class NearMisses {
 public:
  /// Returns null, as a failed match does. Without a `reason` the miss was not near.
  Tensor note(Tensor root, std::string_view pattern, const std::optional<std::string>& reason);
  /// Adds the notes to those of `graph`, but for roots that became part of a larger match.
  void report(const Graph& graph);

 private:
  std::vector<std::pair<Tensor, std::string>> notes_;
};

}  // namespace reprise
