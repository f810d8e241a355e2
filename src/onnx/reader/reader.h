// Reads an ONNX file, for a host that has no ONNX Runtime. Nothing in the file is trusted.
#pragma once

#include "onnx/reader/file.h"
#include "onnx/subgraph.h"

namespace reprise::onnx {

/// An input or an output, as callers see it.
struct Port {
  std::string name;
  std::vector<std::string> axis_names;  ///< one for each axis of its value's shape
  int64_t declared_code = 0;            ///< ONNX's number of its element type, or 0
  bool is_optional = false;
};

struct WholeModel {
  std::shared_ptr<ValueTable> values = std::make_shared<ValueTable>();
  /// It is well formed and has types. Its functions are inlined, and its Constant nodes and the
  /// inputs that have defaults are constants. No node is left that the outputs do not need.
  Subgraph graph{values};
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// `sizes` fixes the axes that have these names. The model's large weights keep their files.
WholeModel read_model(const FilePtr& file, const FindFile& find_external,
                      const std::map<std::string, int64_t, std::less<>>& sizes);

}  // namespace reprise::onnx
