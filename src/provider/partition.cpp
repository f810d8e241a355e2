#include "provider/partition.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/json.h"
#include "ops/support.h"
#include "provider/import.h"

namespace reprise {
namespace {

std::optional<std::string> why_too_large(const OnnxNode& node, const ValueTable& values,
                                         const Limits& limits) {
  std::vector<ValueId> ids = reads_of(node);
  std::ranges::copy_if(node.outputs, std::back_inserter(ids),
                       [](ValueId id) { return id != kAbsent; });
  for (const ValueId id : ids) {
    const OnnxValue& value = values[id];
    const int64_t count = value.type && value.shape ? element_count(*value.shape) : 0;
    if (count > kMaxElements ||
        (count > 0 && byte_size(*value.type, count) > limits.buffer_bytes)) {
      return cat("'", value.name, "' of shape ", *value.shape,
                 " is larger than a buffer of this device");
    }
  }
  return std::nullopt;
}

bool is_forced(const OnnxNode& node, const Options& options) {
  return options.cpu_nodes.contains(node.name) ||
         std::ranges::any_of(node.bodies, [&](const auto& body) {
           return std::ranges::any_of(body.second.nodes, [&](const OnnxNodePtr& inner) {
             return is_forced(*inner, options);
           });
         });
}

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

/// The format keeps no name for a graph, and ONNX demands one. So that tells where there is no file
/// to look at.
bool is_ort_format(const OrtGraph* graph) {
  if (*get<const char*>(ort().Graph_GetName, graph) != '\0') return false;
  const std::filesystem::path path = get<const ORTCHAR_T*>(ort().Graph_GetModelPath, graph);
  std::array<char, 8> start{};
  return !std::ifstream(path, std::ios::binary).read(start.data(), start.size()) ||
         std::string_view(&start[4], 4) == "ORTM";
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

Placement place_nodes(const OrtGraph* graph, const Options& options, const Limits& limits,
                      SharedWeights& shared) {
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
    auto reason = taken                      ? cat(owner, " has taken it")
                  : is_forced(node, options) ? "forceCpuNodeNames names it"
                                             : why_too_large(node, *importer.table(), limits);
    if (!reason) reason = why_unsupported(node, importer.table());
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
