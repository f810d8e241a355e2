#include "onnx/well_formed.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"

namespace reprise {
namespace {

using Scope = std::unordered_set<ValueId>;

std::vector<std::string> bodies_of(const OnnxNode& node) {
  if (!node.domain.empty()) return {};
  if (node.type == "If") return {"else_branch", "then_branch"};
  if (node.type == "Loop" || node.type == "Scan") return {"body"};
  return {};
}

/// How many of the first inputs of a node with a body may be left out.
size_t optional_inputs(const OnnxNode& node) {
  if (node.type == "Loop") return 2;
  return node.type == "Scan" && node.version < 9 ? 1 : 0;
}

bool is_foreign_constant(const OnnxValue& value) { return value.is_initializer && !value.type; }

class Checker {
 public:
  explicit Checker(const ValueTable& values) : values_(values), defined_(values.size()) {}

  void check_graph(const Subgraph& graph) {
    Scope scope;
    for (const ValueId input : graph.inputs) {
      if (input != kAbsent && !value(input).constant) define(input, scope);
    }
    const Scope inputs = scope;
    require(!graph.nodes.empty(), "it has no node");
    for (const OnnxNodePtr& node : graph.nodes) check_node(*node, scope);
    for (const ValueId output : graph.outputs) {
      require(!inputs.contains(output) && scope.erase(output) == 1, "no node makes its output '",
              value(output).name, "'");
    }
  }

 private:
  const OnnxValue& value(ValueId id) const {
    require(id >= 0 && id < std::ssize(values_), "it has no value ", id);
    return values_[id];
  }

  void define(ValueId id, Scope& scope) {
    require(!value(id).constant && !defined_[id], "'", value(id).name, "' is defined twice");
    defined_[id] = true;
    scope.insert(id);
  }

  void read(ValueId id, const Scope& scope) const {
    require(value(id).constant || is_foreign_constant(value(id)) || scope.contains(id), "'",
            value(id).name, "' is read before it is defined");
  }

  void check_node(const OnnxNode& node, Scope& scope) {
    std::vector<std::string> bodies;
    bodies.reserve(node.bodies.size());
    for (const auto& [name, body] : node.bodies) bodies.push_back(name);
    require(bodies == bodies_of(node), "node '", node.name, "' has the wrong bodies");
    require(!node.outputs.empty(), "node '", node.name, "' has no output");
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kAbsent || (!bodies.empty() && i >= optional_inputs(node)))
        read(node.inputs[i], scope);
    }
    for (const ValueId captured : node.captures) read(captured, scope);
    for (const auto& [name, body] : node.bodies) check_body(node, body);
    for (const ValueId output : node.outputs) {
      if (output != kAbsent) define(output, scope);
    }
  }

  void check_body(const OnnxNode& owner, const Subgraph& body) {
    require(owner.type != "If" || body.inputs.empty(), "a branch of node '", owner.name,
            "' has inputs");
    Scope scope(owner.captures.begin(), owner.captures.end());
    for (const ValueId input : body.inputs) define(input, scope);
    for (const OnnxNodePtr& node : body.nodes) check_node(*node, scope);
    for (const ValueId output : body.outputs) read(output, scope);
  }

  const ValueTable& values_;
  std::vector<bool> defined_;
};

}  // namespace

void require_well_formed(const Subgraph& graph) { Checker(*graph.values).check_graph(graph); }

}  // namespace reprise
