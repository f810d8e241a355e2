// Rewrites of ONNX nodes into others, for the operators that one lowering cannot express.
#pragma once

#include "onnx/subgraph.h"

namespace reprise {

/// Builds the nodes that replace one node. They keep its name, so that messages still name it.
class Expansion {
 public:
  Expansion(const OnnxNode& original, ValueTable& values, std::vector<OnnxNodePtr>& nodes)
      : original_(original), values_(values), nodes_(nodes) {}

  const OnnxNode& original() const { return original_; }
  ValueTable& values() const { return values_; }
  DType type_of(ValueId id) const { return values_.at(id).type.value(); }

  ValueId value(DType type, std::optional<std::vector<int64_t>> shape = std::nullopt);
  ValueId scalar(DType type) { return value(type, std::vector<int64_t>{}); }
  /// A scalar of an integer type, or a bool.
  ValueId constant(DType type, int64_t integer);
  /// Appends a node. A type that starts with a dot is one of the internal domain.
  void add(const std::string& type, std::vector<ValueId> inputs, std::vector<ValueId> outputs,
           Attributes attributes = {});
  void add(OnnxNode node);

 private:
  const OnnxNode& original_;
  ValueTable& values_;
  std::vector<OnnxNodePtr>& nodes_;
};

/// Expands, in place and in every body, each node whose row in the table has an expansion.
void desugar(Subgraph& subgraph, ValueTable& values);

}  // namespace reprise
