// An owned copy of ONNX nodes. It outlives ONNX Runtime's graph, so that it can be compiled again.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "ir/weight.h"

namespace reprise {

/// A position in the `ValueTable`, which a graph shares with the bodies of its nodes.
using ValueId = int;
constexpr ValueId kAbsent = -1;

/// ONNX's numbers of float64, and of the 8-bit floats that have a sign.
constexpr int64_t kFloat64Code = 11;
constexpr int64_t kFirstFloat8 = 17;
constexpr int64_t kLastFloat8 = 20;
constexpr int64_t kFloat4Code = 23;

/// A type that the device lacks, but may find a stand-in for. See ops/foreign.
struct Foreign {
  enum class Kind : uint8_t { none, float64, float8, float4, sequence, optional };
  Kind kind = Kind::none;
  int64_t code = 0;         ///< ONNX's number of a tensor's element type
  DType type = DType::i64;  ///< of its bits, or of an optional's element
  WeightPtr constant;       ///< as `type`
};
/// Of a tensor with this element type.
Foreign foreign_tensor(int64_t code);
std::string to_string(Foreign::Kind kind);

struct OnnxValue {
  std::string name;
  /// Nothing if this is not a tensor of a type that the device has.
  std::optional<DType> type;
  /// As the model declares it, with -1 for a dynamic size. Nothing if the rank is unknown.
  std::optional<std::vector<int64_t>> shape;
  WeightPtr constant;
  bool is_initializer = false;  ///< a constant, or an input with a default
  Foreign foreign;
  bool is_float64 = false;  ///< this i64 tensor holds the bits of one
  /// It is computed from a few sizes and constants. This stands in for shape inference.
  bool is_few = false;
};
using ValueTable = std::vector<OnnxValue>;
/// Whether it is known to have at most `kSmallTensor` elements.
bool is_small(const OnnxValue& value);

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

/// Zero or empty if the node has none of this name.
template <class T>
T attribute(const OnnxNode& node, const char* name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return {};
  require(std::holds_alternative<T>(found->second), "the attribute ", name, " of node '", node.name,
          "' has the wrong type");
  return std::get<T>(found->second);
}

/// The node's inputs and captures, without the absent ones.
std::vector<ValueId> reads_of(const OnnxNode& node);
/// What its bodies read from outside, going by their nodes.
std::vector<ValueId> captures_of(const OnnxNode& node);

/// An order of `nodes` in which each comes after those that it reads, and as many of one `side` as
/// possible follow each other. It stays as close to the given order as it can.
std::vector<size_t> dependency_order(const std::vector<OnnxNodePtr>& nodes,
                                     const std::vector<bool>& side);
void sort_nodes(std::vector<OnnxNodePtr>& nodes);

/// The subgraph of `nodes`, which are the end of `whole`. Nothing if there are none.
std::optional<Subgraph> remainder(const Subgraph& whole, std::vector<OnnxNodePtr> nodes);

}  // namespace reprise
