#include "ops/lower.h"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/kv_cache.h"
#include "ops/table.h"

namespace reprise {
namespace {

void check_rank(size_t rank) {
  support_only(rank <= kMaxRank, "a tensor has rank ", rank, ", and the device takes at most ",
               kMaxRank);
}

class Lowerer {
 public:
  Lowerer(const Subgraph& subgraph, std::span<const Example> examples,
          bool (*is_opaque)(const OnnxNode&))
      : subgraph_(subgraph), values_(*subgraph.values), examples_(examples), is_opaque_(is_opaque) {
    for (size_t i = 0; i < examples.size(); ++i) {
      info_->input_names.push_back(values_[subgraph.inputs[i]].name);
      const auto& declared = values_[subgraph.inputs[i]].shape;
      const std::vector<int64_t>& actual = examples[i].shape;
      check_rank(actual.size());
      Shape& shape = info_->inputs.emplace_back(examples[i].type, Shape()).second;
      for (size_t axis = 0; axis < actual.size(); ++axis) {
        const int64_t size = actual[axis];
        const bool fixed =
            declared && declared->size() == actual.size() && (*declared)[axis] == size;
        shape.push_back(symbol({static_cast<int>(i), static_cast<int64_t>(axis)}, size,
                               fixed ? Range{size, size} : class_of(size)));
      }
    }
  }

  /// Each pass may find that two symbols are equal. The next one starts with them merged.
  Lowered run() {
    constexpr int kMostPasses = 4;
    for (int pass = 1;; ++pass) {
      const size_t resolved = info_->symbols->resolved_count();
      Lowered lowered = lower_once();
      if (info_->symbols->resolved_count() == resolved || pass == kMostPasses) return lowered;
    }
  }

 private:
  Dim symbol(SymbolSource where, int64_t hint, Range range) {
    info_->symbol_sources.push_back(where);
    return info_->symbols->symbol(hint, range);
  }

  Element read_input(const Node& input, int64_t position) {
    const int number = input.as<prim::Input>().number;
    const Scalar value = read_scalar(input.type, examples_[number].data().data(), position);
    const bool real = is_float(input.type);
    const int64_t hint = real ? float_bits(value.real) : value.integer;
    auto [known, is_new] = elements_.try_emplace({number, position});
    if (is_new) {
      const Range range = real                                           ? kAnyFloat
                          : values_[subgraph_.inputs[number]].is_float64 ? kAnyBits
                          : input.type == DType::boolean                 ? Range{hint, hint}
                                                                         : class_of(hint);
      known->second = symbol({number, position, true}, hint, range);
    }
    const Dim dim = info_->symbols->resolve(known->second);
    return dim.is_constant() ? Element{value} : Element{.symbolic = dim, .in_bits = real};
  }

  Lowered lower_once() {
    Lowered result{std::make_unique<Graph>(info_)};
    graph_ = result.graph.get();
    info_->operators.clear();
    info_->output_names.clear();
    tensors_.clear();
    for (size_t i = 0; i < examples_.size(); ++i) {
      Shape& shape = info_->inputs[i].second;
      for (Dim& size : shape) size = graph_->symbols().resolve(size);
      tensors_[subgraph_.inputs[i]] =
          graph_->add({prim::Input{static_cast<int>(i)}, examples_[i].type, shape});
    }
    Contents contents(
        [this](const Node& input, int64_t position) { return read_input(input, position); });
    std::vector<OnnxNodePtr> deferred;
    pending_.assign(subgraph_.nodes.rbegin(), subgraph_.nodes.rend());
    while (!pending_.empty()) {
      const OnnxNodePtr node = pending_.back();
      pending_.pop_back();
      const auto ready = [&](ValueId id) { return tensors_.contains(id) || values_[id].constant; };
      if (is_loop(*node) || !std::ranges::all_of(reads_of(*node), ready) ||
          !lower_node(node, contents)) {
        deferred.push_back(node);
      }
    }
    result.rest = remainder(subgraph_, std::move(deferred));
    result.opaque = std::exchange(opaque_, {});
    result.visible_guards = visible_guards_;

    std::vector<ValueId> wanted = subgraph_.outputs;
    if (result.rest)
      wanted.insert(wanted.end(), result.rest->inputs.begin(), result.rest->inputs.end());
    std::unordered_set<ValueId> seen(subgraph_.inputs.begin(), subgraph_.inputs.end());
    for (const ValueId id : wanted) {
      if (!tensors_.contains(id) || !seen.insert(id).second) continue;
      result.outputs.push_back(id);
      info_->output_names.push_back(values_[id].name);
      graph_->outputs.push_back(tensors_[id]);
    }
    single_out_joined_token(*graph_);
    write_all_caches_or_none(*graph_);
    return result;
  }

  Tensor tensor(ValueId id) {
    if (id == kAbsent) return {};
    return values_[id].constant ? constant(*graph_, values_[id].constant) : tensors_.at(id);
  }

  /// False if the node has to wait for a later stage.
  bool lower_node(const OnnxNodePtr& given, Contents& contents) {
    const OnnxNode& node = *given;
    std::vector<Tensor> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), [&](ValueId id) { return tensor(id); });
    graph_->set_origins({static_cast<int>(info_->operators.size())});
    const ValueId first = node.outputs.empty() ? kAbsent : node.outputs[0];
    info_->operators.push_back({node.name, node.type, first == kAbsent ? "" : values_[first].name});
    for (const Tensor x : inputs) check_rank(x ? x->shape.size() : 0);
    Context context(node, inputs, *graph_, contents);
    const std::vector<Guard>& guards = graph_->symbols().guards();
    const ptrdiff_t earlier_guards = std::ssize(guards);
    try {
      if (node.bodies.contains("then_branch")) {
        inline_branch(node, node.bodies.at(context.dim(0) != 0 ? "then_branch" : "else_branch"));
        if (is_opaque_ != nullptr) hide(given, inputs, {});
      } else {
        const std::vector<Tensor> results = operators().find(node).lower(context).tensors;
        const bool hides = is_opaque_ != nullptr && is_opaque_(node);
        define_outputs(node, hides ? hide(given, inputs, results) : results);
      }
    } catch (const AwaitsDevice&) {
      return false;
    } catch (const Error& error) {
      if (error.fault() == Fault::unsupported) throw;
      std::vector<std::string> shapes;
      for (const Tensor x : inputs) {
        if (x) shapes.push_back(cat(x->type, hints(x->shape)));
      }
      throw Error(error.fault(), cat("node '", node.name, "' (", node.type, ") with inputs ",
                                     join(shapes, ", "), ": ", error.what()));
    }
    if (is_opaque_ != nullptr && !is_opaque_(node))
      visible_guards_.insert(visible_guards_.end(), guards.begin() + earlier_guards, guards.end());
    return true;
  }

  const std::vector<Tensor>& hide(const OnnxNodePtr& node, const std::vector<Tensor>& inputs,
                                  const std::vector<Tensor>& results) {
    OpaqueNode& hidden = opaque_.emplace_back(node, inputs, static_cast<int>(graph_->size()));
    for (const Tensor x : results)
      hidden.outputs.push_back(x ? placeholder(*graph_, x->type, x->shape) : x);
    return hidden.outputs;
  }

  void define_outputs(const OnnxNode& node, const std::vector<Tensor>& results) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      if (id == kAbsent) continue;
      support_only(i < results.size() && results[i], "the device does not compute output ", i,
                   " of ", node.type);
      support_only(results[i]->type == values_[id].type, "output ", i, " of ", node.type,
                   " has an unexpected type");
      check_rank(results[i]->shape.size());
      // Sizes would otherwise grow more intricate with every node of a chain.
      const Shape shape = lightened(results[i]->shape);
      tensors_[id] = shape == results[i]->shape
                         ? results[i]
                         : view(results[i], shape, axis_variables(graph_->symbols(), shape));
    }
  }

  /// The condition is guarded, so an If costs nothing once each branch has its Program.
  void inline_branch(const OnnxNode& node, const Subgraph& branch) {
    require(branch.outputs.size() == node.outputs.size(),
            "a branch has the wrong number of outputs");
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      pending_.push_back(std::make_shared<OnnxNode>(
          OnnxNode{node.name, "", "Identity", 1, {branch.outputs[i]}, {node.outputs[i]}}));
    }
    pending_.insert(pending_.end(), branch.nodes.rbegin(), branch.nodes.rend());
  }

  const Subgraph& subgraph_;
  const ValueTable& values_;
  std::span<const Example> examples_;
  bool (*is_opaque_)(const OnnxNode&);
  std::shared_ptr<GraphInfo> info_ = std::make_shared<GraphInfo>();
  std::map<std::pair<int, int64_t>, Dim> elements_;
  std::vector<Guard> visible_guards_;

  Graph* graph_ = nullptr;
  std::unordered_map<ValueId, Tensor> tensors_;
  std::vector<OnnxNodePtr> pending_;  ///< the next node is last
  std::vector<OpaqueNode> opaque_;
};

}  // namespace

Lowered lower(const Subgraph& subgraph, std::span<const Example> examples,
              bool (*is_opaque)(const OnnxNode&)) {
  return Lowerer(subgraph, examples, is_opaque).run();
}

bool is_loop(const OnnxNode& node) { return node.type == "Loop" && node.domain.empty(); }

}  // namespace reprise
