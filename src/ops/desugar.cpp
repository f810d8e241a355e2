#include "ops/desugar.h"

#include "ops/table.h"

namespace reprise {

ValueId Expansion::value(DType type, std::optional<std::vector<int64_t>> shape) {
  values_.push_back({cat(original_.name, '#', values_.size()), type, std::move(shape)});
  return static_cast<ValueId>(values_.size()) - 1;
}

ValueId Expansion::constant(DType type, int64_t integer) {
  const ValueId id = scalar(type);
  const Scalar element{.integer = integer};
  values_[id].constant = weight_of(type, {}, {&element, 1});
  return id;
}

void Expansion::add(const std::string& type, std::vector<ValueId> inputs,
                    std::vector<ValueId> outputs, Attributes attributes) {
  const bool internal = type.starts_with('.');
  add({original_.name, internal ? kInternalDomain : "", type.substr(internal ? 1 : 0), kNewestOpset,
       std::move(inputs), std::move(outputs), std::move(attributes)});
}

void Expansion::add(OnnxNode node) {
  nodes_.push_back(std::make_shared<OnnxNode>(std::move(node)));
}

void desugar(Subgraph& subgraph, ValueTable& values) {
  std::vector<OnnxNodePtr> nodes;
  for (OnnxNodePtr node : subgraph.nodes) {
    if (!node->bodies.empty()) {
      auto copy = std::make_shared<OnnxNode>(*node);
      for (auto& [name, body] : copy->bodies) desugar(body, values);
      node = copy;
    }
    if (const auto& expand = operators().find(*node).expand) {
      Expansion expansion(*node, values, nodes);
      expand(expansion);
    } else {
      nodes.push_back(node);
    }
  }
  subgraph.nodes = std::move(nodes);
}

}  // namespace reprise
