#include "provider/partition.h"

#include <algorithm>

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

}  // namespace

Placement place_nodes(const OrtGraph* graph, const Options& options, const Limits& limits) {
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
    claimed.back() = !reason;
    placement.nodes.push_back({node.name, node.type, std::move(reason)});
  }
  bool open = false;
  for (const size_t i : dependency_order(nodes, claimed)) {
    if (claimed[i] && !open) placement.partitions.emplace_back();
    if (claimed[i]) placement.partitions.back().push_back(offered[i]);
    open = claimed[i];
  }
  return placement;
}

std::string Placement::explain() const {
  std::vector<std::string> records;
  records.reserve(nodes.size());
  for (const Node& node : nodes) {
    records.push_back(cat(R"({"name":)", json_string(node.name), R"(,"op":)", json_string(node.op),
                          R"(,"device":)", !node.why_on_cpu, R"(,"reason":)",
                          node.why_on_cpu ? json_string(*node.why_on_cpu) : "null", '}'));
  }
  return cat(R"({"kind":"placement","graph":)", json_string(graph), R"(,"nodes":)", records, "}\n");
}

}  // namespace reprise
