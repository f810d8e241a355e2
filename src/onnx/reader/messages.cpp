#include "onnx/reader/messages.h"

#include <algorithm>

#include "onnx/reader/wire.h"
#include "shape/shape.h"

namespace reprise::onnx {
namespace {

/// Adds each field of one of these numbers to its list.
void collect(std::string_view message, std::initializer_list<std::pair<uint32_t, Texts*>> lists,
             Budget& budget) {
  for_each_field(message, [&](Field& field) {
    for (const auto& [number, list] : lists) {
      if (field.key() != bytes_field(number)) continue;
      budget.spend_item();
      list->push_back(field.bytes());
    }
  });
}

std::string_view domain_in(std::string_view message, uint32_t number) {
  const std::string_view domain = bytes_in(message, number);
  return domain == "ai.onnx" ? "" : domain;
}

Opsets parse_opsets(const Texts& messages) {
  Opsets opsets;
  for (const std::string_view message : messages) {
    opsets[domain_in(message, 1)] =
        static_cast<int>(std::clamp<int64_t>(integer_in(message, 2, 0), 0, INT32_MAX));
  }
  return opsets;
}

void parse_tensor_type(std::string_view message, ValueInfoProto& info, Budget& budget) {
  info.code = integer_in(message, 1, 0);
  Texts shapes;
  Texts axes;
  collect(message, {{2, &shapes}}, budget);
  if (shapes.empty()) return;
  collect(shapes.back(), {{1, &axes}}, budget);
  support_only(axes.size() <= kMaxRank, "'", info.name, "' has more than ", kMaxRank, " axes");
  info.shape.emplace();
  for (const std::string_view axis : axes) {
    info.shape->push_back(std::max<int64_t>(integer_in(axis, 1, -1), -1));
    info.axis_names.push_back(bytes_in(axis, 2));
  }
}

template <class T>
std::vector<T> list_in(std::string_view message, uint32_t key, Budget& budget) {
  std::vector<T> list;
  const auto add = [&](T element) {
    budget.spend_bytes(sizeof(T));
    list.push_back(std::move(element));
  };
  for_each_field(message, [&](Field& field) {
    if (!field.is_list(key)) return;
    if constexpr (std::is_same_v<T, std::string>) add(T(field.bytes()));
    if constexpr (std::is_same_v<T, float>) field.floats(add);
    if constexpr (std::is_same_v<T, int64_t>) field.integers(add);
  });
  return list;
}

AttributeProto parse_attribute(std::string_view message, Budget& budget) {
  enum Type : uint8_t { real = 1, integer, text, tensor, graph, reals, integers, texts };
  AttributeProto attribute{bytes_in(message, 1), bytes_in(message, 21), std::ssize(message)};
  const int64_t type = integer_in(message, 20, 0);
  if (type == real) {
    const std::vector<float> given = list_in<float>(message, float_field(2), budget);
    attribute.value = given.empty() ? 0.0F : given.back();
  }
  if (type == integer) attribute.value = integer_in(message, 3, 0);
  if (type == text) attribute.value = std::string(bytes_in(message, 4));
  if (type == tensor) attribute.tensor = bytes_in(message, 5);
  if (type == graph) attribute.graph = bytes_in(message, 6);
  if (type == reals) attribute.value = list_in<float>(message, float_field(7), budget);
  if (type == integers) attribute.value = list_in<int64_t>(message, integer_field(8), budget);
  if (type == texts) attribute.value = list_in<std::string>(message, bytes_field(9), budget);
  return attribute;
}

std::vector<AttributeProto> parse_attributes(const Texts& messages, Budget& budget) {
  std::vector<AttributeProto> all;
  all.reserve(messages.size());
  for (const std::string_view message : messages) all.push_back(parse_attribute(message, budget));
  return all;
}

FunctionProto parse_function(std::string_view message, Budget& budget) {
  FunctionProto function;
  Texts opsets;
  Texts defaults;
  collect(message,
          {{4, &function.inputs},
           {5, &function.outputs},
           {7, &function.nodes},
           {9, &opsets},
           {11, &defaults}},
          budget);
  function.defaults = parse_attributes(defaults, budget);
  function.opsets = parse_opsets(opsets);
  return function;
}

}  // namespace

ValueInfoProto parse_value_info(std::string_view message, Budget& budget) {
  using Kind = ValueInfoProto::Kind;
  ValueInfoProto info{bytes_in(message, 1)};
  const std::string_view type = bytes_in(message, 2);
  for (const auto& [number, kind] : {std::pair(4, Kind::sequence), std::pair(9, Kind::optional)}) {
    if (const std::string_view container = bytes_in(type, number); !container.empty()) {
      info.kind = kind;
      info.code = integer_in(bytes_in(bytes_in(container, 1), 1), 1, 0);
    }
  }
  if (const std::string_view tensor = bytes_in(type, 1); !tensor.empty()) {
    info.kind = Kind::tensor;
    parse_tensor_type(tensor, info, budget);
  }
  return info;
}

NodeProto parse_node(std::string_view message, Budget& budget) {
  NodeProto node{bytes_in(message, 3), domain_in(message, 7), bytes_in(message, 4),
                 bytes_in(message, 8)};
  Texts attributes;
  collect(message, {{1, &node.inputs}, {2, &node.outputs}, {5, &attributes}}, budget);
  node.attributes = parse_attributes(attributes, budget);
  return node;
}

GraphProto parse_graph(std::string_view message, Budget& budget) {
  GraphProto graph;
  Texts sparse;
  collect(message,
          {{1, &graph.nodes},
           {5, &graph.initializers},
           {11, &graph.inputs},
           {12, &graph.outputs},
           {13, &graph.declared},
           {15, &sparse}},
          budget);
  support_only(sparse.empty(), "the model has sparse initializers");
  return graph;
}

ModelProto parse_model(std::string_view message, Budget& budget) {
  Texts opsets;
  Texts functions;
  collect(message, {{8, &opsets}, {25, &functions}}, budget);
  ModelProto model{bytes_in(message, 7), parse_opsets(opsets)};
  for (const std::string_view function : functions) {
    const FunctionKey key{domain_in(function, 10), bytes_in(function, 1), bytes_in(function, 13)};
    model.functions[key] = parse_function(function, budget);
  }
  return model;
}

}  // namespace reprise::onnx
