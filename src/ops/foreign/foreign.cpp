#include "ops/foreign/foreign.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/platform.h"
#include "ops/foreign/float64.h"
#include "ops/foreign/minifloats.h"
#include "ops/foreign/optionals.h"
#include "ops/foreign/sequences.h"
#include "ops/lower.h"

namespace reprise {
namespace {

using Kind = Foreign::Kind;

/// Whether the value may be an input or an output. onnxruntime-web's tensors have no 8-bit floats.
bool passes_as_bytes(const ValueTable& values, ValueId id) {
  return !kIsWeb && has_kind(values, id, Kind::float8) && !values[id].foreign.constant;
}

bool has_foreign_values(const OnnxNode& node, const ValueTable& values) {
  const auto inside = [&](const OnnxNodePtr& inner) { return has_foreign_values(*inner, values); };
  return !foreign_values_of(node, values).empty() ||
         std::ranges::any_of(node.bodies, [&](const auto& body) {
           return std::ranges::any_of(body.second.nodes, inside);
         });
}

/// Drops each Loop that is left with no output, and notes what the bodies now read from outside.
void tidy(std::vector<OnnxNodePtr>& nodes) {
  std::erase_if(nodes, [](const OnnxNodePtr& node) {
    return is_loop(*node) &&
           std::ranges::all_of(node->outputs, [](ValueId id) { return id == kAbsent; });
  });
  for (OnnxNodePtr& node : nodes) {
    if (node->bodies.empty()) continue;
    const auto copy = std::make_shared<OnnxNode>(*node);
    for (auto& [name, body] : copy->bodies) tidy(body.nodes);
    copy->captures = captures_of(*copy);
    node = copy;
  }
}

class Rewriter {
 public:
  explicit Rewriter(ValueTable& values) : values_(values) {}

  void rewrite_graph(Subgraph& subgraph) {
    std::set<ValueId> given;
    for (ValueId& input : subgraph.inputs) {
      if (!has_kind(values_, input, Kind::optional) && !passes_as_bytes(values_, input)) continue;
      given.insert(input);
      input = stand_ins_.define(values_, input);
    }
    require_readable(subgraph.nodes, std::move(given));
    rewrite(subgraph.nodes);
    tidy(subgraph.nodes);
    for (const OnnxNodePtr& node : subgraph.nodes) refuse_leftovers(*node);
    for (ValueId& output : subgraph.outputs) {
      if (passes_as_bytes(values_, output)) output = stand_ins_.at(output);
    }
  }

 private:
  /// ONNX Runtime copies to the device even what the rewritten nodes no longer read.
  void require_readable(const std::vector<OnnxNodePtr>& nodes, std::set<ValueId> known) const {
    for (const OnnxNodePtr& node : nodes) {
      for (const ValueId id : reads_of(*node)) {
        const OnnxValue& value = values_[id];
        support_only(value.type || value.foreign.constant || known.contains(id), "'", value.name,
                     "' is not a tensor of a type that the device has");
      }
      known.insert(node->outputs.begin(), node->outputs.end());
    }
  }

  void rewrite(std::vector<OnnxNodePtr>& nodes) {
    std::vector<OnnxNodePtr> rewritten;
    for (const OnnxNodePtr& node : nodes) {
      Replacement r(*node, values_, rewritten);
      if (!has_foreign_values(*node, values_)) {
        rewritten.push_back(node);
      } else if (!node->bodies.empty()) {
        rewritten.push_back(with_rewritten_bodies(r));
      } else {
        replace(r, values_[foreign_values_of(*node, values_)[0]].foreign.kind);
      }
    }
    nodes = std::move(rewritten);
  }

  OnnxNodePtr with_rewritten_bodies(Replacement& r) {
    const auto node = std::make_shared<OnnxNode>(r.original());
    if (is_loop(*node)) sequences_.enter_loop(*node, values_);
    for (auto& [name, body] : node->bodies) rewrite(body.nodes);
    if (is_loop(*node)) sequences_.leave_loop(r, node);
    return node;
  }

  void replace(Replacement& r, Kind kind) {
    if (kind == Kind::float64) return float64_.replace(r);
    if (kind == Kind::float8 || kind == Kind::float4) return replace_minifloats(r, stand_ins_);
    if (kind == Kind::optional) return replace_optional(r, stand_ins_);
    sequences_.replace(r);
  }

  void refuse_leftovers(const OnnxNode& node) {
    for (const auto& [name, body] : node.bodies) {
      for (const OnnxNodePtr& inner : body.nodes) refuse_leftovers(*inner);
    }
    std::vector<OnnxNodePtr> none;
    for (const ValueId id : foreign_values_of(node, values_))
      Replacement(node, values_, none).decline(id);
  }

  ValueTable& values_;
  StandIns stand_ins_;
  Float64Rewrite float64_{stand_ins_};
  SequenceRewrite sequences_;
};

}  // namespace

std::vector<ValueId> foreign_values_of(const OnnxNode& node, const ValueTable& values) {
  std::vector<ValueId> ids = reads_of(node);
  ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
  std::erase_if(ids, [&](ValueId id) {
    return id == kAbsent || values[id].foreign.kind == Foreign::Kind::none;
  });
  return ids;
}

std::vector<std::vector<size_t>> foreign_groups(const std::vector<OnnxNodePtr>& nodes,
                                                const ValueTable& values) {
  // A disjoint-set forest.
  std::vector<size_t> parents(nodes.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](size_t i) {
    while (parents[i] != i) i = parents[i] = parents[parents[i]];
    return i;
  };
  std::unordered_map<ValueId, size_t> first_user;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId id : foreign_values_of(*nodes[i], values)) {
      if (!values[id].foreign.constant)
        parents[root(i)] = root(first_user.emplace(id, i).first->second);
    }
  }
  std::vector<std::vector<size_t>> groups(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (has_foreign_values(*nodes[i], values)) groups[root(i)].push_back(i);
  }
  std::erase(groups, std::vector<size_t>());
  return groups;
}

void replace_foreign_values(Subgraph& subgraph, ValueTable& values) {
  const auto is_foreign = [&](const OnnxNodePtr& node) {
    return has_foreign_values(*node, values);
  };
  if (std::ranges::none_of(subgraph.nodes, is_foreign)) return;
  for (const ValueId output : subgraph.outputs) {
    support_only(values[output].foreign.kind == Kind::none || passes_as_bytes(values, output),
                 "the output '", values[output].name, "' is ",
                 to_string(values[output].foreign.kind), ", which the device lacks");
  }
  Rewriter(values).rewrite_graph(subgraph);
  support_only(!subgraph.nodes.empty(), "nothing reads its result");
}

}  // namespace reprise
