#include "provider/partition.h"

#include <algorithm>

#include "base/contains.h"
#include "base/json.h"
#include "ops/foreign/foreign.h"
#include "ops/foreign/size_arithmetic.h"
#include "provider/ep_context.h"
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
  if (first == placement.nodes.end() ||
      (placement.partitions.empty() && placement.compiled.empty()))
    return;
  const std::string reason =
      cat("a model in the .ort format cannot be split, and node '", first->name, "' needs the CPU");
  placement.warning = cat("The whole model runs on the CPU: ", reason,
                          ". Load an .onnx file whose graph has a name.");
  for (Placement::Node& node : placement.nodes) node.why_on_cpu = node.why_on_cpu.value_or(reason);
  placement.partitions.clear();
  placement.compiled.clear();
}

using Reason = std::optional<std::string>;

/// Decides for each node of one graph whether the device takes it, and in which partition.
class Partitioner {
 public:
  Partitioner(const OrtGraph* graph, const Engine& engine, SharedWeights& shared, bool saves)
      : engine_(engine),
        shared_(shared),
        saves_(saves),
        offered_(nodes_of(graph)),
        importer_(graph, Importer::Weights::borrow),
        placement_{get<const char*>(ort().Graph_GetName, graph)},
        reasons_(offered_.size()),
        claimed_(offered_.size()) {
    for (const OrtNode* source : offered_) nodes_.push_back(importer_.node(source));
    groups_ = foreign_groups(nodes_, *importer_.table());
    if (groups_.empty()) return;
    sizes_.emplace(nodes_, *importer_.table());
    inputs_ = importer_.values(
        get_list<OrtValueInfo>(ort().Graph_GetNumInputs, ort().Graph_GetInputs, graph));
    outputs_ = importer_.values(
        get_list<OrtValueInfo>(ort().Graph_GetNumOutputs, ort().Graph_GetOutputs, graph));
  }

  Placement place(std::string_view provider) {
    std::vector<bool> judged(nodes_.size());
    for (const std::vector<size_t>& group : groups_) {
      for (const size_t i : group) judged[i] = true;
      judge(group, true);
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (!judged[i]) judge({i}, false);
    }
    std::vector<std::vector<size_t>> partitions = runs();
    while (decline_split_groups(partitions)) partitions = runs();
    for (const std::vector<size_t>& partition : partitions) {
      auto& sources = placement_.partitions.emplace_back();
      for (const size_t i : partition) sources.push_back(offered_[i]);
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
      // A graph is offered again after functions are inlined, with the earlier partitions fused.
      if (owner(i) == provider) continue;
      if (is_compiled(i)) placement_.compiled.push_back(offered_[i]);
      placement_.nodes.push_back(
          {nodes_[i]->name, nodes_[i]->type, is_compiled(i) ? std::nullopt : reasons_[i]});
    }
    return std::move(placement_);
  }

 private:
  std::string_view owner(size_t i) const {
    const char* name = get<const char*>(ort().Node_GetEpName, offered_[i]);
    return name == nullptr ? "" : name;
  }

  bool is_compiled(size_t i) const { return owner(i).empty() && is_ep_context(offered_[i]); }

  void settle(const std::vector<size_t>& group, const Reason& reason) {
    for (const size_t i : group) {
      reasons_[i] = reason;
      claimed_[i] = !reason;
    }
  }

  void judge(const std::vector<size_t>& group, bool is_foreign) {
    for (const size_t i : group) {
      if (!owner(i).empty()) return settle(group, cat(owner(i), " has taken it"));
      if (is_compiled(i)) return settle(group, "a compiled node shares a value with it");
    }
    const Reason reason = is_foreign ? why_not_stood_in_for(group)
                                     : engine_.why_declined(*nodes_[group[0]], importer_.table());
    settle(group, reason ? reason : why_replaced(group));
  }

  Reason why_not_stood_in_for(const std::vector<size_t>& group) {
    ValueTable& values = *importer_.table();
    Subgraph subgraph{importer_.table(), {}, inputs_};
    for (const size_t i : group) {
      const OnnxNode& node = *subgraph.nodes.emplace_back(nodes_[i]);
      if (const auto data = sizes_->data_read_by(node))
        return cat("'", values[*data].name, "' is data, and the device has float64 only for sizes");
      for (const ValueId id : foreign_values_of(node, values)) {
        const Foreign& foreign = values[id].foreign;
        if (saves_ && foreign.kind == Foreign::Kind::optional)
          return "ONNX Runtime lets no compiled node have an optional input";
        if (saves_ && foreign.kind == Foreign::Kind::float8 && !foreign.constant)
          return "ONNX Runtime lets no compiled node have an input of 8-bit floats";
        if (contains(outputs_, id)) subgraph.outputs.push_back(id);
      }
    }
    return engine_.why_declined(std::move(subgraph), values);
  }

  Reason why_replaced(const std::vector<size_t>& group) {
    for (const size_t i : group) {
      const std::string* weight = shared_weight_of(*nodes_[i], *importer_.table(), shared_);
      if (weight == nullptr) continue;
      placement_.warning =
          "Nodes whose weights come from add_initializer run on the CPU, since ONNX Runtime does "
          "not show those values to a plugin. With add_external_initializers they stay on the "
          "device.";
      return cat("add_initializer replaces its weight '", *weight, "'");
    }
    return std::nullopt;
  }

  /// The claimed nodes that follow each other.
  std::vector<std::vector<size_t>> runs() const {
    std::vector<std::vector<size_t>> all;
    bool open = false;
    for (const size_t i : dependency_order(nodes_, claimed_)) {
      if (claimed_[i] && !open) all.emplace_back();
      if (claimed_[i]) all.back().push_back(i);
      open = claimed_[i];
    }
    return all;
  }

  /// Whether there was one.
  bool decline_split_groups(const std::vector<std::vector<size_t>>& partitions) {
    std::vector<size_t> homes(nodes_.size());
    for (size_t home = 0; home < partitions.size(); ++home) {
      for (const size_t i : partitions[home]) homes[i] = home;
    }
    bool found = false;
    for (const std::vector<size_t>& group : groups_) {
      if (std::ranges::all_of(group, [&](size_t i) { return homes[i] == homes[group[0]]; }))
        continue;
      settle(group, "a value of a type that the device lacks would have to wait for the CPU");
      found = true;
    }
    return found;
  }

  const Engine& engine_;
  SharedWeights& shared_;
  bool saves_;
  std::vector<const OrtNode*> offered_;
  Importer importer_;
  Placement placement_;
  std::vector<OnnxNodePtr> nodes_;
  std::vector<std::vector<size_t>> groups_;
  // These three are of the whole graph, and only there if it has groups.
  std::optional<SizeArithmetic> sizes_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<Reason> reasons_;
  std::vector<bool> claimed_;
};

}  // namespace

Placement place_nodes(const OrtGraph* graph, std::string_view provider, const Engine& engine,
                      SharedWeights& shared, bool saves) {
  Placement placement = Partitioner(graph, engine, shared, saves).place(provider);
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
