// From ONNX nodes to a Graph.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "ir/graph.h"
#include "onnx/subgraph.h"

namespace reprise {

/// One input in the run being compiled.
struct Example {
  DType type;
  std::vector<int64_t> shape;
  /// Called only if a value of this input decides a size.
  std::function<std::span<const std::byte>()> data;
};

/// A node whose results are `Placeholder`s, or an If, which has only its condition here.
struct OpaqueNode {
  OnnxNodePtr node;
  std::vector<Tensor> inputs;
  int first_id;  ///< above those of the inputs, and not above those of the outputs
  std::vector<Tensor> outputs = {};
};

/// One stage of a subgraph: all that can run before a size has to be read back from the device.
struct Lowered {
  GraphPtr graph;
  std::vector<ValueId> outputs;  ///< what `graph->outputs` are
  std::optional<Subgraph> rest;
  std::vector<OpaqueNode> opaque;
  std::vector<Guard> visible_guards;  ///< with `is_opaque`, those that the other nodes added
};

/// `subgraph` does not start with a Loop, and has one example for each input. With `is_opaque`,
/// the graph is one to look at, and not to compile.
Lowered lower(const Subgraph& subgraph, std::span<const Example> examples,
              bool (*is_opaque)(const OnnxNode&) = nullptr);

bool is_loop(const OnnxNode& node);

}  // namespace reprise
