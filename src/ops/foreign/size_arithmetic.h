// The host computes in float64 only on sizes. On data, its guards would fail with each new value.
#pragma once

#include <unordered_set>

#include "onnx/subgraph.h"

namespace reprise {

/// Knows which values of a graph, and of its bodies, come of sizes and constants alone.
class SizeArithmetic {
 public:
  SizeArithmetic(std::vector<OnnxNodePtr> nodes, const ValueTable& values);

  /// A value that is neither, and that `node` or its bodies would bring into float64 arithmetic.
  std::optional<ValueId> data_read_by(const OnnxNode& node) const;

 private:
  void follow(const std::vector<OnnxNodePtr>& nodes);
  bool is_size(ValueId id) const;

  const ValueTable& values_;
  std::unordered_set<ValueId> sizes_;
};

}  // namespace reprise
