#include "ops/foreign/size_arithmetic.h"

#include <algorithm>

#include "ops/foreign/foreign.h"

namespace reprise {

SizeArithmetic::SizeArithmetic(std::vector<OnnxNodePtr> nodes, const ValueTable& values)
    : values_(values) {
  sort_nodes(nodes);
  follow(nodes);
}

bool SizeArithmetic::is_size(ValueId id) const {
  return id == kAbsent || values_[id].constant || values_[id].foreign.constant ||
         sizes_.contains(id);
}

void SizeArithmetic::follow(const std::vector<OnnxNodePtr>& nodes) {
  for (const OnnxNodePtr& node : nodes) {
    for (const auto& [name, body] : node->bodies) follow(body.nodes);
    const bool measures = node->type == "Shape" || node->type == "Size";
    const bool derives =
        !node->type.starts_with("Random") &&
        std::ranges::all_of(reads_of(*node), [&](ValueId id) { return is_size(id); });
    if (node->domain.empty() && (measures || derives))
      sizes_.insert(node->outputs.begin(), node->outputs.end());
  }
}

std::optional<ValueId> SizeArithmetic::data_read_by(const OnnxNode& node) const {
  for (const auto& [name, body] : node.bodies) {
    for (const OnnxNodePtr& inner : body.nodes) {
      if (const auto data = data_read_by(*inner)) return data;
    }
  }
  const auto is_wide = [&](ValueId id) { return has_kind(values_, id, Foreign::Kind::float64); };
  // In any other operator, what is not float64 is a position or a shape.
  const bool mixes = node.type == "Cast" || node.type == "Pow" || node.type == "Where";
  if (!mixes || std::ranges::none_of(node.outputs, is_wide)) return std::nullopt;
  for (const ValueId input : node.inputs) {
    if (!is_wide(input) && !is_size(input)) return input;
  }
  return std::nullopt;
}

}  // namespace reprise
