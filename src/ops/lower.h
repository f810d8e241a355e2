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

/// One stage of a subgraph: all that can run before a size has to be read back from the device.
struct Lowered {
  GraphPtr graph;
  std::vector<ValueId> outputs;  ///< what `graph->outputs` are
  std::optional<Subgraph> rest;
};

/// `subgraph` does not start with a Loop, and has one example for each input.
Lowered lower(const Subgraph& subgraph, std::span<const Example> examples);

bool is_loop(const OnnxNode& node);

}  // namespace reprise
