#include "ops/delegate.h"

namespace reprise {

Tensor lower_as(const Context& c, const std::string& type, std::vector<Tensor> inputs,
                Attributes attributes, int version) {
  const OnnxNode node{c.node().name, "", type, version, {}, {0}, std::move(attributes)};
  const Lowering& lower = operators().find(node).lower;
  support_only(lower != nullptr, type, " cannot be part of another operator");
  Context inner = c.for_node(node, std::move(inputs));
  return lower(inner).tensors[0];
}

}  // namespace reprise
