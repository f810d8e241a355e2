// The messages of onnx.proto, as far as Reprise needs them. Each points into the bytes that it is
// parsed from, and leaves the messages within it unparsed.
#pragma once

#include "onnx/reader/file.h"
#include "onnx/subgraph.h"

namespace reprise::onnx {

using Texts = std::vector<std::string_view>;
/// The version of each domain. The standard one is "".
using Opsets = std::map<std::string_view, int>;

struct ValueInfoProto {
  enum class Kind : uint8_t { other, tensor, sequence, optional };
  std::string_view name;
  Kind kind = Kind::other;
  int64_t code = 0;  ///< of the tensor, or of the tensors within
  std::optional<std::vector<int64_t>> shape;
  Texts axis_names;
};

struct AttributeProto {
  std::string_view name;
  std::string_view reference;  ///< to an attribute of the function around it
  int64_t bytes = 0;           ///< of its message
  Attribute value;
  std::optional<std::string_view> tensor;
  std::optional<std::string_view> graph;
};

struct NodeProto {
  std::string_view name;
  std::string_view domain;
  std::string_view type;
  std::string_view overload;
  Texts inputs;
  Texts outputs;
  std::vector<AttributeProto> attributes;
};

struct GraphProto {
  Texts nodes;
  Texts initializers;
  Texts inputs;
  Texts outputs;
  Texts declared;
};

struct FunctionProto {
  Texts inputs;
  Texts outputs;
  Texts nodes;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};
/// Domain, name and overload.
using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

struct ModelProto {
  std::string_view graph;
  Opsets opsets;
  std::map<FunctionKey, FunctionProto> functions;
};

ValueInfoProto parse_value_info(std::string_view message, Budget& budget);
NodeProto parse_node(std::string_view message, Budget& budget);
GraphProto parse_graph(std::string_view message, Budget& budget);
ModelProto parse_model(std::string_view message, Budget& budget);

}  // namespace reprise::onnx
