// Copying ONNX Runtime's graphs, which are valid only during the call that passes them.
#pragma once

#include <unordered_map>

#include "onnx/subgraph.h"
#include "provider/ort.h"

namespace reprise {

class Importer {
 public:
  /// With `borrow`, no weight outlives the graph. With `lend`, all do once their loans have ended.
  enum class Weights : uint8_t { borrow, lend };

  Importer(const OrtGraph* graph, Weights weights)
      : weights_(weights), model_(model_path(graph)), scopes_(1) {}

  OnnxNodePtr node(const OrtNode* node);
  std::vector<ValueId> values(const std::vector<const OrtValueInfo*>& infos);
  const std::shared_ptr<ValueTable>& table() const { return table_; }

 private:
  ValueId value(const OrtValueInfo* info);
  ValueId define(const OrtValueInfo* info);
  WeightPtr initializer(const OrtValueInfo* info, std::optional<DType> type) const;
  Subgraph body(const OrtGraph* graph);

  Weights weights_;
  std::filesystem::path model_;
  std::shared_ptr<ValueTable> table_ = std::make_shared<ValueTable>();
  std::vector<std::unordered_map<std::string, ValueId>> scopes_;  ///< the innermost last
};

/// Its name, type and shape.
OnnxValue declared(const OrtValueInfo* info);
/// `std::monostate` if the node has none of this name.
Attribute attribute_of(const OrtNode* node, std::string_view name);
std::vector<std::string> names_of(const std::vector<const OrtValueInfo*>& infos);
std::vector<const OrtNode*> nodes_of(const OrtGraph* graph);
std::vector<const OrtValueInfo*> inputs_of(const OrtNode* node);
std::vector<const OrtValueInfo*> outputs_of(const OrtNode* node);

}  // namespace reprise
