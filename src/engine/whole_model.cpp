#include "engine/whole_model.h"

#include "ops/foreign/foreign.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// An unknown operator is the cause of whatever else looks wrong after it.
void require_known(const Subgraph& graph, const ValueTable& values) {
  for (const OnnxNodePtr& node : graph.nodes) {
    for (const auto& [name, body] : node->bodies) require_known(body, values);
    try {
      support_only(!node->domain.starts_with(kInternalDomain), "its domain is reserved");
      if (foreign_values_of(*node, values).empty()) operators().find(*node);
    } catch (const Error& error) {
      fail(Fault::unsupported, "its node '", node->name, "' (", node->type,
           ") cannot run on this device: ", error.what());
    }
  }
}

}  // namespace

void admit(const Engine& engine, onnx::WholeModel& whole) {
  ValueTable& values = *whole.values;
  Subgraph& graph = whole.graph;
  require_known(graph, values);
  replace_foreign_values(graph, values);
  engine.require_supported(graph);
  for (const ValueId id : graph.inputs) {
    support_only(values[id].type.has_value(), "the input '", values[id].name,
                 "' is not a tensor of a type that the device has");
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const DType type = values[graph.outputs[i]].type.value();
    const int64_t declared = whole.outputs[i].declared_code;
    require(declared == 0 || declared == onnx_code(type), "the output '", whole.outputs[i].name,
            "' is declared with ONNX's element type ", declared, ", but it is ", type);
  }
}

}  // namespace reprise
