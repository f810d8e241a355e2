#include "provider/partition.h"

#include <algorithm>

#include "base/json.h"
#include "provider/import.h"

namespace reprise {
namespace {

/// The name of a weight that `node` or its bodies read, and that the caller has replaced.
const std::string* shared_weight_of(const OnnxNode& node, const ValueTable& values,
                                    SharedWeights& shared) {
  std::vector<ValueId> ids = reads_of(node);
  for (const auto& [name, body] : node.bodies) {
    ids.insert(ids.end(), body.outputs.begin(), body.outputs.end());
    for (const OnnxNodePtr& inner : body.nodes) {
      if (const std::string* found = shared_weight_of(*inner, values, shared)) return found;
    }
  }
  const auto found = std::ranges::find_if(ids, [&](ValueId id) {
    return id != kAbsent && values[id].is_initializer && shared.contains(values[id].name);
  });
  return found == ids.end() ? nullptr : &values[*found].name;
}

/// ONNX Runtime adds no copies to such a model, so its own kernels would read device memory.
void refuse_split(Placement& placement) {
  const auto on_cpu = [](const Placement::Node& node) { return node.why_on_cpu.has_value(); };
  const auto first = std::ranges::find_if(placement.nodes, on_cpu);
  if (first == placement.nodes.end() || placement.partitions.empty()) return;
  const std::string reason =
      cat("a model in the .ort format cannot be split, and node '", first->name, "' needs the CPU");
  placement.warning = cat("The whole model runs on the CPU: ", reason,
                          ". Load an .onnx file whose graph has a name.");
  for (Placement::Node& node : placement.nodes) node.why_on_cpu = node.why_on_cpu.value_or(reason);
  placement.partitions.clear();
}

}  // namespace

Placement place_nodes(const OrtGraph* graph, const Engine& engine, SharedWeights& shared) {
  Placement placement{get<const char*>(ort().Graph_GetName, graph)};
  const std::vector<const OrtNode*> offered = nodes_of(graph);
  Importer importer(Importer::Weights::borrow);
  std::vector<OnnxNodePtr> nodes;
  std::vector<bool> claimed;
  for (const OrtNode* source : offered) {
    const OnnxNode& node = *nodes.emplace_back(importer.node(source));
    // A graph is offered again after functions are inlined, with the earlier partitions fused.
    const char* owner = get<const char*>(ort().Node_GetEpName, source);
    const bool taken = owner != nullptr && *owner != '\0';
    claimed.push_back(false);
    if (taken && std::string_view(owner) == kProviderName) continue;
    auto reason = taken ? cat(owner, " has taken it") : engine.why_declined(node, importer.table());
    if (const std::string* weight =
            reason ? nullptr : shared_weight_of(node, *importer.table(), shared)) {
      reason = cat("add_initializer replaces its weight '", *weight, "'");
      placement.warning =
          "Nodes whose weights come from add_initializer run on the CPU, since ONNX Runtime does "
          "not show those values to a plugin. With add_external_initializers they stay on the "
          "device.";
    }
    claimed.back() = !reason;
    placement.nodes.push_back({node.name, node.type, std::move(reason)});
  }
  bool open = false;
  for (const size_t i : dependency_order(nodes, claimed)) {
    if (claimed[i] && !open) placement.partitions.emplace_back();
    if (claimed[i]) placement.partitions.back().push_back(offered[i]);
    open = claimed[i];
  }
  if (is_ort_format(graph)) refuse_split(placement);
  return placement;
}

std::string Placement::explain() const {
  Json records = Json::array();
  for (const Node& node : nodes) {
    records.push_back({{"name", node.name},
                       {"op", node.op},
                       {"device", !node.why_on_cpu},
                       {"reason", or_null(node.why_on_cpu)}});
  }
  return json_text({{"kind", "placement"}, {"graph", graph}, {"nodes", std::move(records)}}) + '\n';
}

}  // namespace reprise
