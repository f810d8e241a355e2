#include "onnx/reader/reader.h"

#include <algorithm>
#include <protozero/exception.hpp>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/contains.h"
#include "onnx/reader/inference.h"
#include "onnx/reader/skeleton.h"
#include "onnx/reader/tensors.h"
#include "onnx/well_formed.h"

namespace reprise::onnx {
namespace {

using Sizes = std::map<std::string, int64_t, std::less<>>;

/// What the nodes of one graph, or of one call of a function, can name.
struct Scope {
  const Scope* outer = nullptr;  ///< null for a function, which sees only its own
  const Opsets* opsets = nullptr;
  const std::vector<AttributeProto>* arguments = nullptr;
  std::string prefix;  ///< of the names of a function's nodes and values
  int depth = 0;
  std::unordered_map<std::string_view, ValueId> names;

  ValueId find(std::string_view name) const {
    if (name.empty()) return kAbsent;
    if (const auto found = names.find(name); found != names.end()) return found->second;
    require(outer != nullptr, "no node, input or initializer makes '", name, "'");
    return outer->find(name);
  }
};

/// Only the nodes that lead to `outputs`.
void prune(Subgraph& graph) {
  std::unordered_set<ValueId> needed(graph.outputs.begin(), graph.outputs.end());
  for (OnnxNodePtr& node : graph.nodes | std::views::reverse) {
    if (std::ranges::any_of(node->outputs, [&](ValueId id) { return needed.contains(id); })) {
      std::ranges::copy(reads_of(*node), std::inserter(needed, needed.end()));
    } else {
      node = nullptr;
    }
  }
  std::erase(graph.nodes, nullptr);
}

OnnxNodePtr identity(std::string name, ValueId from, ValueId to) {
  return std::make_shared<OnnxNode>(OnnxNode{std::move(name), "", "Identity", 1, {from}, {to}});
}

void collect_reads(const Subgraph& graph, std::unordered_set<ValueId>& read) {
  read.insert(graph.outputs.begin(), graph.outputs.end());
  for (const OnnxNodePtr& node : graph.nodes) {
    read.insert(node->inputs.begin(), node->inputs.end());
    for (const auto& [name, body] : node->bodies) collect_reads(body, read);
  }
}

/// A weight holds on to its whole file until it is uploaded.
void drop_unread_weights(const Subgraph& graph, ValueTable& values) {
  std::unordered_set<ValueId> read;
  collect_reads(graph, read);
  for (ValueId id = 0; id < std::ssize(values); ++id) {
    if (!read.contains(id)) values[id].constant = values[id].foreign.constant = nullptr;
  }
}

class Reader {
 public:
  Reader(const FilePtr& file, const FindFile& find_external, const Sizes& sizes)
      : find_([&](const std::string& name) { return name.empty() ? file : find_external(name); }),
        sizes_(sizes),
        bytes_(skeleton_of(*file, budget_)),
        proto_(parse_model(bytes_, budget_)) {}

  WholeModel read() && {
    require(!proto_.graph.empty(), "the file is not an ONNX model: it has no graph");
    Scope scope{.opsets = &proto_.opsets};
    Subgraph& graph = model_.graph;
    read_graph(proto_.graph, scope, graph);
    require(!graph.outputs.empty(), "the model has no output");
    std::unordered_set<ValueId> taken(graph.inputs.begin(), graph.inputs.end());
    for (ValueId& output : graph.outputs) {
      if (!values_[output].is_initializer && taken.insert(output).second) continue;
      const OnnxValue source = values_[output];
      const ValueId own = add({.name = source.name, .shape = source.shape});
      graph.nodes.push_back(identity(source.name, std::exchange(output, own), own));
    }
    require_well_formed(graph);
    infer_types(graph, values_);
    drop_unread_weights(graph, values_);
    return std::move(model_);
  }

 private:
  ValueId add(OnnxValue value) {
    budget_.spend_item();
    budget_.spend_bytes(std::ssize(value.name));
    values_.push_back(std::move(value));
    return static_cast<ValueId>(values_.size()) - 1;
  }

  ValueId define(Scope& scope, std::string_view name) {
    require(!scope.names.contains(name), "'", name, "' is defined twice");
    return scope.names[name] = add({cat(scope.prefix, name)});
  }

  /// Also gives the value its declared shape, unless it is a constant.
  Port declare(ValueId id, const ValueInfoProto& info) {
    Port port{std::string(info.name), {info.axis_names.begin(), info.axis_names.end()}, info.code};
    port.is_optional = info.kind == ValueInfoProto::Kind::optional;
    OnnxValue& value = values_[id];
    if (value.is_initializer || !info.shape) return port;
    value.shape = info.shape;
    for (size_t axis = 0; axis < info.axis_names.size(); ++axis) {
      if (const auto fixed = sizes_.find(info.axis_names[axis]); fixed != sizes_.end())
        (*value.shape)[axis] = fixed->second;
    }
    return port;
  }

  void read_graph(std::string_view message, Scope& scope, Subgraph& graph) {
    const bool is_main = &graph == &model_.graph;
    const GraphProto proto = parse_graph(message, budget_);
    for (const std::string_view tensor : proto.initializers)
      scope.names[name_of_tensor(tensor)] = add(read_tensor(tensor, find_, budget_));
    for (const std::string_view input : proto.inputs) {
      const ValueInfoProto info = parse_value_info(input, budget_);
      const auto known = scope.names.find(info.name);
      if (known != scope.names.end() && values_[known->second].is_initializer) continue;
      const ValueId id = graph.inputs.emplace_back(define(scope, info.name));
      set_type(values_[id], {info.kind, info.code});
      Port port = declare(id, info);
      if (is_main) model_.inputs.push_back(std::move(port));
    }
    read_nodes(proto.nodes, scope, {}, graph.nodes);
    for (const std::string_view declared : proto.declared) {
      const ValueInfoProto info = parse_value_info(declared, budget_);
      const auto known = scope.names.find(info.name);
      if (known != scope.names.end() && !values_[known->second].shape) declare(known->second, info);
    }
    for (const std::string_view output : proto.outputs) {
      const ValueInfoProto info = parse_value_info(output, budget_);
      require(!info.name.empty(), "an output has no name");
      const ValueId id = graph.outputs.emplace_back(scope.find(info.name));
      require(id != kAbsent, "the output '", info.name, "' is an input that was left out");
      const bool is_own = scope.names.contains(info.name) && !contains(graph.inputs, id);
      Port port = is_own ? declare(id, info) : Port{std::string(info.name), {}, info.code};
      if (is_main) model_.outputs.push_back(std::move(port));
    }
    // Tools that edit a model often leave its nodes out of order.
    sort_nodes(graph.nodes);
    prune(graph);
  }

  /// A name in `given` gets that value, and any other a new one.
  void read_nodes(const Texts& messages, Scope& scope,
                  const std::unordered_map<std::string_view, ValueId>& given,
                  std::vector<OnnxNodePtr>& nodes) {
    support_only(scope.depth <= kDeepestBody, "the model's graphs and functions nest more than ",
                 kDeepestBody, " deep");
    std::vector<NodeProto> protos;
    for (const std::string_view message : messages) {
      budget_.spend_item();
      if (scope.arguments != nullptr) budget_.spend_bytes(std::ssize(message));
      for (const std::string_view name :
           protos.emplace_back(parse_node(message, budget_)).outputs) {
        if (name.empty()) continue;
        const ValueId own = define(scope, name);
        scope.names[name] = given.contains(name) ? given.at(name) : own;
      }
    }
    for (NodeProto& proto : protos) read_node(std::move(proto), scope, nodes);
  }

  static void resolve_references(NodeProto& proto, const Scope& scope, Budget& budget) {
    std::vector<AttributeProto> resolved;
    for (AttributeProto& attribute : proto.attributes) {
      if (attribute.reference.empty()) {
        resolved.push_back(std::move(attribute));
        continue;
      }
      require(scope.arguments != nullptr, "the attribute ", attribute.name,
              " refers to a function's, outside any");
      const auto found =
          std::ranges::find(*scope.arguments, attribute.reference, &AttributeProto::name);
      budget.spend_bytes(std::ssize(*scope.arguments));
      if (found == scope.arguments->end()) continue;
      budget.spend_bytes(found->bytes);
      resolved.emplace_back(*found).name = attribute.name;
    }
    proto.attributes = std::move(resolved);
  }

  void read_node(NodeProto proto, const Scope& scope, std::vector<OnnxNodePtr>& nodes) {
    resolve_references(proto, scope, budget_);
    const auto node = std::make_shared<OnnxNode>(OnnxNode{
        cat(scope.prefix, proto.name), std::string(proto.domain), std::string(proto.type)});
    if (proto.name.empty())
      node->name += cat(proto.type, '_', proto.outputs.empty() ? "" : proto.outputs[0]);
    budget_.spend_bytes(std::ssize(node->name));
    for (const std::string_view name : proto.inputs) node->inputs.push_back(scope.find(name));
    for (const std::string_view name : proto.outputs) node->outputs.push_back(scope.find(name));
    const auto function = proto_.functions.find({proto.domain, proto.type, proto.overload});
    if (function != proto_.functions.end())
      return call(function->second, *node, std::move(proto.attributes), scope, nodes);
    if (node->domain.empty() && node->type == "Constant") return define_constant(*node, proto);
    const auto opset = scope.opsets->find(proto.domain);
    node->version = opset != scope.opsets->end() ? opset->second : 1;
    require(opset != scope.opsets->end() || !node->domain.empty(),
            "the model names no version of the standard operators. Is the file cut off?");
    for (AttributeProto& attribute : proto.attributes) add_attribute(*node, attribute, scope);
    node->captures = captures_of(*node);
    budget_.spend_bytes(std::ssize(node->captures) * 64);
    nodes.push_back(node);
  }

  void add_attribute(OnnxNode& node, AttributeProto& attribute, const Scope& scope) {
    const std::string name(attribute.name);
    // The rewrites of nodes leave notes for each other under such names.
    if (name.starts_with("__")) return;
    if (attribute.tensor) {
      if (WeightPtr weight = read_tensor(*attribute.tensor, find_, budget_).constant)
        attribute.value = std::move(weight);
    }
    if (attribute.graph) {
      Scope inner{&scope, scope.opsets, scope.arguments, scope.prefix, scope.depth + 1};
      read_graph(*attribute.graph, inner, node.bodies[name] = {});
    }
    node.attributes[name] = std::move(attribute.value);
  }

  void define_constant(const OnnxNode& node, const NodeProto& proto) {
    require(proto.attributes.size() == 1 && node.outputs.size() == 1 && node.outputs[0] != kAbsent,
            "node '", node.name, "' (Constant) needs one attribute and one output");
    const AttributeProto& given = proto.attributes[0];
    OnnxValue& value = values_[node.outputs[0]];
    OnnxValue made =
        given.tensor ? read_tensor(*given.tensor, find_, budget_) : constant_of(given.value);
    made.name = value.name;
    value = std::move(made);
  }

  void call(const FunctionProto& function, const OnnxNode& node,
            std::vector<AttributeProto> arguments, const Scope& caller,
            std::vector<OnnxNodePtr>& nodes) {
    require(node.inputs.size() <= function.inputs.size() &&
                node.outputs.size() <= function.outputs.size(),
            "node '", node.name, "' does not fit its function");
    for (const AttributeProto& otherwise : function.defaults) {
      budget_.spend_bytes(otherwise.bytes + int64_t{sizeof(otherwise)});
      arguments.push_back(otherwise);
    }
    Scope scope{nullptr, function.opsets.empty() ? caller.opsets : &function.opsets, &arguments,
                node.name + '/', caller.depth + 1};
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      budget_.spend_item();
      scope.names[function.inputs[i]] = i < node.inputs.size() ? node.inputs[i] : kAbsent;
    }
    std::unordered_map<std::string_view, ValueId> results;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kAbsent) results.emplace(function.outputs[i], node.outputs[i]);
    }
    read_nodes(function.nodes, scope, results, nodes);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId result = scope.find(function.outputs[i]);
      if (node.outputs[i] != kAbsent && result != node.outputs[i])
        nodes.push_back(identity(node.name, result, node.outputs[i]));
    }
  }

  FindFile find_;
  const Sizes& sizes_;
  Budget budget_;
  std::string bytes_;
  ModelProto proto_;
  WholeModel model_;
  ValueTable& values_ = *model_.values;
};

}  // namespace

WholeModel read_model(const FilePtr& file, const FindFile& find_external, const Sizes& sizes) {
  constexpr std::string_view kLfsPointer = "version https://git-lfs";
  std::string start(std::min<int64_t>(file->size, kLfsPointer.size()), '\0');
  file->read(0, std::as_writable_bytes(std::span(start)));
  require(start != kLfsPointer,
          "the file is a pointer of Git LFS. Get the model with git lfs pull");
  try {
    return Reader(file, find_external, sizes).read();
  } catch (const protozero::end_of_buffer_exception&) {
    fail(Fault::invalid, "the file is cut off, or is not an ONNX model");
  } catch (const protozero::exception&) {
    fail(Fault::invalid, "the file is damaged, or is not an ONNX model");
  }
}

}  // namespace reprise::onnx
