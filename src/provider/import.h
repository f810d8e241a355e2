// Copying ONNX Runtime's graphs, which are valid only during the call that passes them.
#pragma once

#include <unordered_map>

#include "onnx/subgraph.h"
#include "provider/ort.h"

namespace reprise {

class Importer {
 public:
  enum class Weights : uint8_t { borrow, copy };

  /// `second_rotary_table` becomes an attribute of each GroupQueryAttention.
  explicit Importer(Weights weights, int64_t second_rotary_table = 0)
      : weights_(weights), second_rotary_table_(second_rotary_table), scopes_(1) {}

  OnnxNodePtr node(const OrtNode* node);
  std::vector<ValueId> values(const std::vector<const OrtValueInfo*>& infos);
  const std::shared_ptr<ValueTable>& table() const { return table_; }

 private:
  ValueId value(const OrtValueInfo* info);
  ValueId define(const OrtValueInfo* info);
  Subgraph body(const OrtGraph* graph);

  Weights weights_;
  int64_t second_rotary_table_;
  std::shared_ptr<ValueTable> table_ = std::make_shared<ValueTable>();
  std::vector<std::unordered_map<std::string, ValueId>> scopes_;  ///< the innermost last
};

std::vector<const OrtNode*> nodes_of(const OrtGraph* graph);
std::vector<const OrtValueInfo*> inputs_of(const OrtNode* node);
std::vector<const OrtValueInfo*> outputs_of(const OrtNode* node);

}  // namespace reprise
