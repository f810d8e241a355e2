#include "ops/llm/chunking.h"

#include <algorithm>
#include <unordered_set>

#include "base/contains.h"
#include "ir/token_flow.h"
#include "ops/llm/group_query_attention.h"

namespace reprise {
namespace {

using Kind = TokenFlow::Kind;

/// An operator that is known to work on chunks, though its primitives do not show it.
struct Known {
  /// The inputs that have a row for each token. So do the outputs, but for the presents.
  std::vector<size_t> rows;
  /// The pasts, of which the outputs from 1 on are the presents.
  std::vector<size_t> pasts = {};
};

bool is_attention(const OnnxNode& node) { return node.type == "GroupQueryAttention"; }

std::optional<Known> known(const OnnxNode& node) {
  if (is_attention(node)) return Known{{0, 1, 2}, {3, 4}};
  if (node.type == "LinearAttention") return Known{{0, 1, 2, 4, 5}, {3}};
  if (node.type == "CausalConvWithState") return Known{{0}, {3}};
  if (node.type == "MoE" || node.type == "QMoE") return Known{{0, 1, 14}};
  if (node.type == "TopK" &&
      (!node.attributes.contains("axis") || attribute<int64_t>(node, "axis") == -1))
    return Known{{0}};
  if (node.type == "ScatterElements" && attribute<int64_t>(node, "axis") == 1)
    return Known{{0, 1, 2}};
  return std::nullopt;
}

bool has_state(const OnnxNodePtr& node) {
  const auto rule = known(*node);
  return rule && !rule->pasts.empty();
}

/// Where a known operator has its tokens in `x`.
int token_axis(const OnnxNode& node, Tensor x) {
  if (node.type == "CausalConvWithState")
    return attribute<int64_t>(node, "channels_last") != 0 ? 1 : 2;
  return node.type == "ScatterElements" ? 0 : x->rank() - 2;
}

class Analysis {
 public:
  Analysis(const Subgraph& subgraph, const Lowered& lowered)
      : subgraph_(subgraph), lowered_(lowered), graph_(*lowered.graph), result_{graph_.info()} {
    for (const OnnxNodePtr& node : subgraph.nodes) {
      for (const ValueId read : reads_of(*node)) ++readers_[read];
    }
  }

  Chunking run() {
    try {
      support_only(!lowered_.rest, "a size depends on data");
      find_tokens();
      follow_tokens();
      find_ends();
      find_symbols();
    } catch (const Error& error) {
      result_.obstacle = error.what();
    }
    return std::move(result_);
  }

 private:
  void find_tokens() {
    for (const OpaqueNode& each : lowered_.opaque) {
      if (has_state(each.node)) add_state(each);
    }
    support_only(!tokens_.is_constant(), "the number of tokens is fixed");
  }

  void add_state(const OpaqueNode& each) {
    const OnnxNode& node = *each.node;
    const Dim tokens = each.inputs[0]->dim(token_axis(node, each.inputs[0]));
    support_only(result_.past_of.empty() || tokens == tokens_, "node '", node.name,
                 "' has another number of tokens");
    tokens_ = tokens;
    support_only(!is_attention(node) || attends_in_chunks(node), "node '", node.name,
                 "' has an input or an attribute that needs the whole prompt");
    size_t output = 0;
    const std::vector<size_t> pasts = known(node).value().pasts;
    for (const size_t input : pasts) {
      const ValueId past = input < node.inputs.size() ? node.inputs[input] : kAbsent;
      const ValueId present = ++output < node.outputs.size() ? node.outputs[output] : kAbsent;
      support_only(contains(subgraph_.inputs, past) && readers_[past] == 1 &&
                       contains(subgraph_.outputs, present),
                   "node '", node.name, "' has no past and present of its own");
      result_.past_of[present] = past;
    }
  }

  void follow_tokens() {
    const size_t outputs = graph_.outputs.size();
    for (const OpaqueNode& each : lowered_.opaque) {
      std::ranges::copy_if(each.inputs, std::back_inserter(graph_.outputs),
                           [](Tensor x) { return static_cast<bool>(x); });
    }
    std::vector<Tensor> nodes = graph_.live_nodes();
    graph_.outputs.resize(outputs);
    std::ranges::sort(nodes, ById());
    flows_.resize(graph_.size());
    auto opaque = lowered_.opaque.begin();
    for (const Tensor x : nodes) {
      for (; opaque != lowered_.opaque.end() && opaque->first_id <= x->id; ++opaque) pass(*opaque);
      if (x->is(Primitive::placeholder)) continue;
      std::vector<TokenFlow> operands(x->inputs.size());
      std::ranges::transform(x->inputs, operands.begin(), [&](Tensor y) { return flows_[y->id]; });
      const std::optional<TokenFlow> flow = token_flow(x, operands, tokens_);
      support_only(flow.has_value(), label(x), " may depend on the whole prompt");
      flows_[x->id] = flow.value_or(TokenFlow());
    }
    for (; opaque != lowered_.opaque.end(); ++opaque) pass(*opaque);
  }

  /// An If has no rule: no chunk may take another branch than the whole would.
  void pass(const OpaqueNode& each) {
    const OnnxNode& node = *each.node;
    const Known rule = known(node).value_or(Known());
    const bool has_tokens = has_state(each.node) || flows_[each.inputs[0]->id].kind == Kind::tokens;
    TokenFlow result;
    for (size_t i = 0; i < each.inputs.size(); ++i) {
      const Tensor x = each.inputs[i];
      if (!x) continue;
      const TokenFlow& flow = flows_[x->id];
      const bool is_row = contains(rule.rows, i);
      support_only(is_row && has_tokens
                       ? flow.is_along(token_axis(node, x))
                       : flow.kind == Kind::none || (is_row && flow.kind == Kind::last),
                   "node '", node.name, "' may depend on the whole prompt");
      if (flow.kind == Kind::last) result = flow;
    }
    if (has_tokens) result = {Kind::tokens, flows_[each.inputs[0]->id].axis, 1};
    for (const Tensor y : each.outputs) {
      if (y) flows_[y->id] = result;
      if (!rule.pasts.empty()) result = {Kind::last};
    }
  }

  void find_ends() {
    const auto add = [&](std::map<ValueId, int>& ends, ValueId id, const Shape& shape, int axis) {
      const OnnxValue& value = (*subgraph_.values)[id];
      support_only(shape[axis] == tokens_ && ends.emplace(id, axis).second, "'", value.name,
                   "' has no axis for the tokens alone");
      result_.runs.push_back(
          {product(part(shape, 0, axis)), product(part(shape, axis)) * bits(value.type.value())});
    };
    for (size_t i = 0; i < subgraph_.inputs.size(); ++i) {
      const Shape& shape = graph_.info()->inputs[i].second;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (depends_on(shape[axis], tokens_)) add(result_.inputs, subgraph_.inputs[i], shape, axis);
      }
    }
    support_only(!result_.inputs.empty(), "no input has the tokens");
    for (size_t i = 0; i < lowered_.outputs.size(); ++i) {
      const Tensor y = graph_.outputs[i];
      if (const TokenFlow& flow = flows_[y->id]; flow.kind == Kind::tokens)
        add(result_.outputs, lowered_.outputs[i], y->shape, flow.axis);
    }
  }

  void find_symbols() {
    result_.guards = lowered_.visible_guards;
    const std::vector<SymbolSource>& sources = graph_.info()->symbol_sources;
    for (size_t i = 0; i < sources.size(); ++i) {
      support_only(sources[i].input != SymbolSource::kDraw, "it draws random numbers");
      const auto cut = result_.inputs.find(subgraph_.inputs[sources[i].input]);
      if (cut == result_.inputs.end()) continue;
      support_only(!sources[i].is_element, "a size depends on a token");
      if (sources[i].position == cut->second) result_.token_symbols.push_back(i);
    }
  }

  const Subgraph& subgraph_;
  const Lowered& lowered_;
  Graph& graph_;
  Chunking result_;
  std::unordered_map<ValueId, int> readers_;
  Dim tokens_;
  std::vector<TokenFlow> flows_;  ///< by the ids of the nodes
};

}  // namespace

std::vector<ValueId> prompt_inputs(const Subgraph& subgraph) {
  const auto first = std::ranges::find_if(subgraph.nodes, has_state);
  if (first == subgraph.nodes.end() ||
      std::ranges::any_of(subgraph.nodes, [](const auto& node) { return is_loop(*node); }))
    return {};
  std::unordered_set<ValueId> needed{(*first)->inputs.at(0)};
  for (auto node = std::make_reverse_iterator(first); node != subgraph.nodes.rend(); ++node) {
    if (std::ranges::none_of((*node)->outputs,
                             [&](ValueId id) { return id != kAbsent && needed.contains(id); }))
      continue;
    for (const ValueId read : reads_of(**node)) needed.insert(read);
  }
  std::vector<ValueId> found;
  std::ranges::copy_if(subgraph.inputs, std::back_inserter(found), [&](ValueId id) {
    const auto& shape = (*subgraph.values)[id].shape;
    return needed.contains(id) && shape && contains(*shape, -1);
  });
  return found;
}

Subgraph for_chunks(Subgraph subgraph, ValueId place) {
  subgraph.inputs.push_back(place);
  for (OnnxNodePtr& node : subgraph.nodes) {
    if (is_attention(*node)) node = std::make_shared<OnnxNode>(attention_of_chunk(*node, place));
  }
  return subgraph;
}

Chunking find_chunking(const Subgraph& subgraph, std::span<const Example> examples) {
  const auto is_known = [](const OnnxNode& node) { return known(node).has_value(); };
  return Analysis(subgraph, lower(subgraph, examples, is_known)).run();
}

}  // namespace reprise
