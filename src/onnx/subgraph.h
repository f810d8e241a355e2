// An owned copy of ONNX nodes. It outlives ONNX Runtime's graph, so that it can be compiled again.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/weight.h"

namespace reprise {

/// A position in the `ValueTable`, which a graph shares with the bodies of its nodes.
using ValueId = int;
constexpr ValueId kAbsent = -1;

struct OnnxValue {
  std::string name;
  /// Nothing if this is not a tensor of a type that the device has.
  std::optional<DType> type;
  /// As the model declares it, with -1 for a dynamic size. Nothing if the rank is unknown.
  std::optional<std::vector<int64_t>> shape;
  WeightPtr constant;
  bool is_initializer = false;  ///< a constant, or an input with a default
};
using ValueTable = std::vector<OnnxValue>;

/// `std::monostate` is an attribute of a kind that the device has no use for.
using Attribute = std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>,
                               std::vector<float>, std::vector<std::string>, WeightPtr>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct OnnxNode;
using OnnxNodePtr = std::shared_ptr<const OnnxNode>;

struct Subgraph {
  std::shared_ptr<const ValueTable> values;
  std::vector<OnnxNodePtr> nodes;  ///< each after those that it reads
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

struct OnnxNode {
  std::string name;
  std::string domain;
  std::string type;
  int version = 0;  ///< the opset that last changed this operator
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  /// These leave `values` empty: they use the table of the graph around them.
  std::map<std::string, Subgraph, std::less<>> bodies;
  std::vector<ValueId> captures;  ///< what the bodies read from outside
};

/// The node's inputs and captures, without the absent ones.
std::vector<ValueId> reads_of(const OnnxNode& node);

/// An order of `nodes` in which each comes after those that it reads, and as many of one `side` as
/// possible follow each other. It stays as close to the given order as it can.
std::vector<size_t> dependency_order(const std::vector<OnnxNodePtr>& nodes,
                                     const std::vector<bool>& side);
void sort_nodes(std::vector<OnnxNodePtr>& nodes);

/// The subgraph of `nodes`, which are the end of `whole`. Nothing if there are none.
std::optional<Subgraph> remainder(const Subgraph& whole, std::vector<OnnxNodePtr> nodes);

}  // namespace reprise
