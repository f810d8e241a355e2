#include "passes/fusion.h"

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "base/arithmetic.h"
#include "base/contains.h"
#include "base/error.h"
#include "ir/quantized_weight.h"
#include "passes/fusion_rules.h"

namespace reprise {
namespace {

/// What is read more than once is computed again only up to this cost, and from one tensor.
constexpr int kCheap = 3;
/// A single value is computed once for all the elements of an invocation.
constexpr int kCheapForAll = 32;
constexpr int kCostliestDequantize = 16;
/// Bounds a kernel's text, and the depth to which its generator recurses.
constexpr int kMostInlined = 96;
constexpr size_t kLongestEpilogue = 40;

bool in_memory(Tensor x) { return x->is(Primitive::input) || x->is(Primitive::constant); }

bool is_single(Tensor x) { return x->count() == 1; }

/// What a product's operands take beyond a binding each: scales, zero points, and a choice.
int decoding_bindings(Tensor anchor) {
  if (!anchor->is(Primitive::matmul)) return 0;
  const Tensor matrix = anchor[prim::MatMul::kRight];
  if (!is_quantized_weight(matrix)) return chooses_matrices(matrix) ? 1 : 0;
  const int left_scales = anchor[prim::MatMul::kLeft]->is(Primitive::dequantize) ? 1 : 0;
  return left_scales + (chooses_matrices(beneath_views(matrix)[prim::Dequantize::kWords]) ? 3 : 2);
}

std::vector<Tensor> isolate_outputs(Graph& graph, const Limits& limits, bool fuse) {
  const std::vector<Tensor> caches =
      fuse ? caches_joined_in_decoding(graph, limits) : std::vector<Tensor>();
  std::vector<Tensor> holders;
  std::unordered_set<int> taken;
  for (Tensor& output : graph.outputs) {
    Tensor holder = output->is(Primitive::reshape) ? output->inputs[0] : output;
    const bool widens = is_packed(holder->type, limits) && !holder->is(Primitive::update);
    const bool copied = is_source(holder->primitive()) || contains(caches, through_casts(holder));
    if (!output->empty() && (copied || widens || !taken.insert(holder->id).second)) {
      holder = output =
          graph.add({prim::Copy{prim::Copy::Purpose::output, static_cast<int>(holders.size())},
                     output->type,
                     output->shape,
                     {output}});
    }
    holders.push_back(holder);
  }
  return holders;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const std::vector<Tensor>& outputs, const Limits& limits, bool fuse)
      : limits_(limits),
        fuses_(fuse),
        spare_bindings_(fuse ? bindings_to_spare(limits) : 0),
        order_(graph.live_nodes()),
        consumers_(consumers_of(graph)),
        state_(graph.size()) {
    for (const Tensor output : outputs) of(output).materialized = !output->empty();
    for (const Tensor node : order_) {
      const auto is_internal = [&](Tensor input) { return of(input).internal; };
      of(node).internal =
          node->is(Primitive::placeholder) ||
          (node->is(Primitive::elementwise) && std::ranges::any_of(node->inputs, is_internal));
      // A sort needs the same bits each time that it reads a key. Two computations may round apart.
      if (node->is(Primitive::merge)) {
        const Tensor keys = beneath_views(node[prim::Merge::kKeys]);
        if (!is_source(keys->primitive())) of(keys).materialized = true;
      }
      // These kernels work in their results, which leaves no place for an epilogue.
      if (node->is(Primitive::suppress) || node->is(Primitive::recur) ||
          node->is(Primitive::linear_attention))
        of(node).materialized = true;
    }
  }

  Fusion run() {
    if (spare_bindings_ > 0) {
      for (const Tensor node : order_) find_prologue(node);
    }
    // The later of two anchors takes the node where they meet: the other's result is ready by then.
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      const bool moves = (*node)->is(Primitive::copy) || (*node)->is(Primitive::update);
      if (moves || (!fuses_ && (*node)->is(Primitive::elementwise))) of(*node).materialized = true;
      if (is_anchor((*node)->primitive()) && !moves && !of(*node).internal) grow_epilogue(*node);
    }
    for (const Tensor node : order_) {
      if (!is_decoding(*node)) continue;
      for (const auto operand :
           {prim::Attention::kQuery, prim::Attention::kKey, prim::Attention::kValue})
        mark_read_once(node[operand]);
    }
    find_regions();
    expose_checks();
    for (const Tensor node : order_) inline_or_materialize(node);
    std::vector<Group> groups;
    while (!collect_groups(groups)) groups.clear();
    if (fuses_) {
      const auto has_spare_binding = [&](const Group& group) {
        return bindings(group) < limits_.storage_bindings;
      };
      attach_side_outputs(groups, consumers_, has_spare_binding);
      attach_conversions(groups, limits_, has_spare_binding);
    }
    return {.groups = std::move(groups), .notes = std::move(notes_)};
  }

 private:
  enum class Prologue : uint8_t { none, of_products, of_attention };

  struct State {
    bool materialized = false;
    bool internal = false;               ///< part of an anchor's kernel, where it cannot be stored
    Tensor anchor;                       ///< of a stored node that ends an epilogue
    std::vector<Tensor> siblings;        ///< likewise
    Prologue prologue = Prologue::none;  ///< of a norm that its readers compute
    bool read_once = false;  ///< by a kernel that is worth a dispatch less, whatever it costs
    Tensor region;  ///< the last node of the element-wise region that holds all its readers
    // Of the expression that computes the node from stored tensors:
    int cost = 0;
    int size = 0;
    Tensor leaf;
    bool many_leaves = false;
    bool varies = false;     ///< some leaf is not a constant
    bool quantized = false;  ///< some leaf is a constant of integers, or of words that pack them
  };

  State& of(Tensor x) { return state_[x->id]; }

  void materialize(Tensor x, std::string_view reason) {
    of(x).materialized = true;
    notes_.push_back(cat("The result of ", label(x), " is stored, because ", reason, '.'));
  }

  int bindings(Tensor x) const {
    const int64_t count = element_count(hints(x->shape));
    const bool may_widen =
        !in_memory(x) && (is_packed(x->type, limits_) || (!fuses_ && is_float(x->type)));
    const int64_t bytes = may_widen ? 4 * count : byte_size(x->type, count);
    return static_cast<int>(std::min<int64_t>(ceil_divide(bytes, limits_.binding_bytes), 1024));
  }

  /// Its operand is the one to store: that takes half the bytes, or is what a matrix unit reads.
  bool only_widens(Tensor x) const {
    if (x->is(ScalarOp::join_bf16)) return true;
    return fuses_ && limits_.f16 && x->is(ScalarOp::cast) && x->type == DType::f32 &&
           x->inputs[0]->type == DType::f16;
  }

  void find_prologue(Tensor norm) {
    std::vector<Tensor> members = prologue_of_products(norm, consumers_);
    const Prologue kind = members.empty() ? Prologue::of_attention : Prologue::of_products;
    if (members.empty() && is_prologue_of_attention(norm, consumers_)) members = {norm};
    if (members.empty() ||
        std::ranges::any_of(members, [&](Tensor x) { return of(x).materialized; }))
      return;
    for (const Tensor member : members) of(member).internal = true;
    of(norm).prologue = kind;
  }

  /// Those that an epilogue must leave to a prologue, or to siblings that may join it.
  int reserved_bindings(Tensor anchor) {
    if (!is_gemv(anchor)) return 0;
    const Tensor left = anchor[prim::MatMul::kLeft];
    return of(left).internal || consumers_[left->id].size() > 1 ? spare_bindings_ : 0;
  }

  /// Extends the anchor to the furthest element-wise node that all its uses pass through.
  void grow_epilogue(Tensor anchor) {
    std::vector<Tensor> members{anchor};
    std::set<Tensor, ById> pending;
    std::set<Tensor, ById> sides;
    size_t length = 1;
    // Kept free: the operands, the result and the error record.
    int room = limits_.storage_bindings - 1 - bindings(anchor) - reserved_bindings(anchor) -
               (anchor->is(Primitive::attention) ? 6 : 2) - decoding_bindings(anchor);
    std::string obstacle = "a value on the way has to be stored";
    while (fuses_ && !of(members.back()).materialized) {
      pending.insert(consumers_[members.back()->id].begin(), consumers_[members.back()->id].end());
      if (pending.empty()) break;
      const Tensor next = pending.extract(pending.begin()).value();
      if (!next->is(Primitive::elementwise) || of(next).internal || of(next).anchor) {
        pending.insert(next);
        const auto is_sibling = [&](Tensor side) { return are_siblings(side, anchor); };
        if (std::ranges::all_of(sides, is_sibling) &&
            join_as_sibling(members, pending, sides.size()))
          return;
        obstacle = cat(label(next), " needs the value in another kernel");
        break;
      }
      for (const Tensor input : next->inputs) {
        if (!contains(members, input) && !input->is(Primitive::fill) &&
            sides.insert(input).second) {
          room -= bindings(input->is(Primitive::broadcast) ? input->inputs[0] : input);
        }
      }
      if (room < 0 || members.size() == kLongestEpilogue) {
        obstacle = room < 0 ? cat("a kernel has only ", limits_.storage_bindings, " bindings")
                            : cat("an epilogue has at most ", kLongestEpilogue, " operations");
        break;
      }
      members.push_back(next);
      if (pending.empty() && (!only_widens(next) || of(next).materialized)) length = members.size();
    }
    const std::vector<Tensor>& readers = consumers_[members[length - 1]->id];
    const auto left_out = std::ranges::find_if(readers, [&](Tensor reader) {
      return reader->is(Primitive::elementwise) && !of(reader).internal && !of(reader).anchor &&
             !only_widens(reader);
    });
    if (fuses_ && left_out != readers.end()) {
      notes_.push_back(cat("The kernel of ", label(anchor), " ends before ", label(*left_out),
                           ", because ", obstacle, '.'));
    }
    for (size_t i = 0; i < length; ++i) {
      of(members[i]).internal = i + 1 < length;
      of(members[i]).region = members[length - 1];
    }
    of(members[length - 1]).materialized = true;
    of(members[length - 1]).anchor = anchor;
  }

  /// `members` are an anchor and what follows from it and its siblings alone, and `readers` all
  /// that read them. If those lie in the epilogue of a sibling, that kernel takes them all: the two
  /// halves of a gated MLP.
  bool join_as_sibling(const std::vector<Tensor>& members, const std::set<Tensor, ById>& readers,
                       size_t siblings_read) {
    const Tensor root = of(*readers.begin()).region;
    if (spare_bindings_ == 0 || !root || !of(root).anchor ||
        of(root).siblings.size() + siblings_read >= kMostSiblings ||
        !are_siblings(members[0], of(root).anchor) ||
        !std::ranges::all_of(readers, [&](Tensor reader) {
          return reader->is(Primitive::elementwise) && of(reader).region == root;
        })) {
      return false;
    }
    for (const Tensor member : members) {
      of(member).internal = true;
      of(member).region = root;
    }
    of(root).siblings.push_back(members[0]);
    return true;
  }

  void mark_read_once(Tensor operand) {
    for (std::vector pending{std::pair(operand, false)}; !pending.empty();) {
      const auto [x, repeated] = pending.back();
      pending.pop_back();
      // The sines of a rotary embedding serve every head and every layer.
      if (repeated && x->is(Primitive::elementwise) && cost(x->op()) > kCheap)
        of(x).materialized = true;
      if (of(x).materialized || of(x).prologue != Prologue::none ||
          std::exchange(of(x).read_once, true))
        continue;
      for (const Tensor input : x->inputs)
        pending.emplace_back(input, repeated || x->is(Primitive::broadcast));
    }
  }

  void find_regions() {
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      State& state = of(*node);
      if (state.region) continue;
      const std::vector<Tensor>& readers = consumers_[(*node)->id];
      const bool enclosed =
          !state.materialized && !readers.empty() &&
          std::ranges::all_of(readers, [&](Tensor reader) {
            return reader->is(Primitive::elementwise) && of(reader).region == of(readers[0]).region;
          });
      state.region = enclosed ? of(readers[0]).region : *node;
    }
  }

  /// A gather checks a position only where it is computed, so some kernel has to compute all of it.
  void expose_checks() {
    std::vector<bool> whole(state_.size());
    for (auto at = order_.rbegin(); at != order_.rend(); ++at) {
      const Tensor node = *at;
      if (node->is_checked_gather() && !whole[node->id] && !of(node).materialized &&
          std::any_of(node->inputs.begin() + 1, node->inputs.end(),
                      [](Tensor positions) { return beneath_views(positions)->count() != 1; })) {
        materialize(node, "only a part of it is read and every index has to be checked");
      }
      if (!whole[node->id] && !of(node).materialized) continue;
      const bool skips = node->is(Primitive::view) || node->is(Primitive::gather) ||
                         node->is(Primitive::pad) || node->is(Primitive::search);
      for (size_t i = skips ? 1 : 0; i < node->inputs.size(); ++i)
        whole[node->inputs[i]->id] = true;
    }
  }

  bool is_read_repeatedly(Tensor node) {
    const std::vector<Tensor>& readers = consumers_[node->id];
    if (readers.size() > 1 && of(node).region == node) return true;
    return std::ranges::any_of(readers, [&](Tensor reader) {
      switch (reader->primitive()) {
        case Primitive::broadcast:
        case Primitive::matmul:
        case Primitive::stencil:
        case Primitive::attention:
        case Primitive::merge:
        case Primitive::suppress:
        case Primitive::recur:
        case Primitive::linear_attention:
          return true;
        case Primitive::normalize:
          return of(reader).prologue != Prologue::none;
        case Primitive::search:
          return reader[prim::Search::kSorted] == node;
        case Primitive::gather:
        case Primitive::view:
          return element_count(hints(reader->shape)) > element_count(hints(node->shape));
        default:
          return reader->is(ScalarOp::join_bf16) ||
                 (only_widens(reader) && is_operand_of_product(reader));
      }
    });
  }

  bool is_operand_of_product(Tensor x) {
    return !of(x).materialized && !of(x).internal &&
           std::ranges::any_of(consumers_[x->id], [&](Tensor reader) {
             return reader->is(Primitive::matmul) ||
                    (reader->is(Primitive::reshape) && is_operand_of_product(reader));
           });
  }

  int own_cost(Tensor node) {
    if (node->is(Primitive::elementwise)) return only_widens(node) ? 0 : cost(node->op());
    if (!node->is(Primitive::pack)) return 0;
    const Tensor bytes = beneath_reshape(node->inputs[0]);
    return of(bytes).materialized || in_memory(bytes) ? 0 : kCheap + 1;
  }

  /// Element-wise work reads all its operands at one place, so it computes each of them once.
  void measure(Tensor node) {
    State& state = of(node);
    std::vector<Tensor> reached{node};
    for (size_t i = 0; i < reached.size(); ++i) {
      const Tensor x = reached[i];
      const bool is_opened = i == 0 || (node->is(Primitive::elementwise) &&
                                        x->is(Primitive::elementwise) && of(x).size > 0);
      if (is_opened) {
        state.cost += own_cost(x);
        ++state.size;
        for (const Tensor input : x->inputs) {
          if (!x->is(Primitive::elementwise) || !contains(reached, input)) reached.push_back(input);
        }
        continue;
      }
      const State& from = of(x);
      if (!is_single(x) || is_single(node)) state.cost += from.cost;
      state.size += from.size;
      state.many_leaves |= from.many_leaves || (from.leaf && state.leaf && from.leaf != state.leaf);
      if (from.leaf) state.leaf = from.leaf;
      state.varies |= from.varies;
      state.quantized |= from.quantized;
    }
  }

  void inline_or_materialize(Tensor node) {
    State& state = of(node);
    if (state.internal) {
      state.materialized = false;
      return;
    }
    if (const Tensor source = converted_from(node))
      state.materialized |= of(source).materialized || in_memory(source);
    if (!state.materialized && !is_source(node->primitive())) {
      measure(node);
      // A quantised weight is decoded where it is read: storing it would undo its small size.
      const bool decodes = is_quantized_weight(node) ||
                           (state.quantized && !state.varies && state.cost <= kCostliestDequantize);
      const bool expensive =
          !decodes && !state.read_once && !chooses_matrices(node) &&
          (state.cost > (is_single(node) ? kCheapForAll : kCheap) || state.many_leaves);
      if (state.size > kMostInlined && !consumers_[node->id].empty()) {
        materialize(node,
                    cat("a kernel takes expressions of at most ", kMostInlined, " operations"));
      } else if (expensive && is_read_repeatedly(node)) {
        materialize(node, "it is read repeatedly and would be dear to compute each time");
      }
    }
    if (!state.materialized && !in_memory(node)) return;
    state = {.materialized = state.materialized,
             .anchor = state.anchor,
             .siblings = std::move(state.siblings),
             .region = state.region,
             .leaf = node};
    state.varies = !node->is(Primitive::constant);
    state.quantized = !state.varies && is_integer(node->type) && bits(node->type) <= 32;
  }

  bool applies_scales(Tensor x) {
    if (x->is(Primitive::matmul)) return !is_float(x->type);
    return x->is(ScalarOp::count_steps) || (x->is(ScalarOp::cast) && is_float(x->type) &&
                                            is_byte(x->inputs[0]->type) && of(x->inputs[0]).varies);
  }

  Group group_of(Tensor root) {
    std::set<Tensor, ById> nodes{root};
    std::set<Tensor, ById> reads;
    for (std::vector<Tensor> pending = root->inputs; !pending.empty();) {
      const Tensor node = pending.back();
      pending.pop_back();
      if (of(node).materialized || in_memory(node)) {
        reads.insert(node);
      } else if (nodes.insert(node).second) {
        pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
      }
    }
    Group group{root,
                of(root).anchor,
                {nodes.begin(), nodes.end()},
                {reads.begin(), reads.end()},
                {.siblings = of(root).siblings}};
    for (const Tensor node : nodes) {
      if (of(node).prologue == Prologue::of_products) group.fused.prologue = node;
      group.fused.has_scales |= applies_scales(node);
      group.fused.checks_range |= checks_range(*node);
      if (node->is(Primitive::elementwise) && of(node).region == root)
        group.fused.epilogue_cost += cost(node->op());
    }
    return group;
  }

  int bindings(const Group& group) const {
    const bool checks =
        group.fused.checks_range || std::ranges::any_of(group.nodes, &Node::is_checked_gather);
    const bool counts = group.root->is(Primitive::recur);
    int total = bindings(group.root) + (checks ? 1 : 0) + (counts ? 1 : 0);
    if (group.fused.converted) total += bindings(group.fused.converted);
    for (const Tensor read : group.reads) total += bindings(read);
    for (const Tensor output : group.fused.side_outputs)
      total += output->is(Primitive::copy) ? bindings(output) : 0;
    return total;
  }

  /// Stores the part of `group` that frees the most bindings and still fits a kernel itself. Parts
  /// that are as good and have nothing in common with it follow, until the rest should fit.
  bool split(const Group& group) {
    std::vector<Group> best;
    int best_gain = 1;
    for (const Tensor node : group.nodes) {
      if (node == group.root || of(node).internal || is_source(node->primitive())) continue;
      Group piece = group_of(node);
      const int needed = bindings(piece);
      const int gain = needed - 2 * bindings(node);
      if (piece.reads.size() <= 1 || gain < best_gain || needed > limits_.storage_bindings)
        continue;
      if (gain > std::exchange(best_gain, gain)) best.clear();
      best.push_back(std::move(piece));
    }
    std::set<Tensor, ById> taken;
    int excess = bindings(group) - limits_.storage_bindings;
    for (const Group& piece : best) {
      if (excess <= 0 ||
          std::ranges::any_of(piece.reads, [&](Tensor x) { return taken.contains(x); }))
        continue;
      materialize(piece.root, cat("a kernel has only ", limits_.storage_bindings, " bindings"));
      taken.insert(piece.reads.begin(), piece.reads.end());
      excess -= best_gain;
    }
    return !best.empty();
  }

  /// False if a group had to be split, which may have changed the others.
  bool collect_groups(std::vector<Group>& groups) {
    bool settled = true;
    for (const Tensor node : order_) {
      if (!of(node).materialized) continue;
      Group group = group_of(node);
      while (bindings(group) > limits_.storage_bindings && split(group)) {
        group = group_of(node);
        settled = false;
      }
      groups.push_back(std::move(group));
    }
    return settled;
  }

  const Limits& limits_;
  bool fuses_;
  int spare_bindings_;
  std::vector<Tensor> order_;
  Consumers consumers_;
  std::vector<State> state_;
  std::vector<std::string> notes_;
};

}  // namespace

bool is_packed(DType type, const Limits& limits) {
  return bits(type) < 32 && !(type == DType::f16 && limits.f16);
}

Fusion fuse_kernels(Graph& graph, const Limits& limits, bool fuse) {
  std::vector<Tensor> outputs = isolate_outputs(graph, limits, fuse);
  Fusion fusion = Fuser(graph, outputs, limits, fuse).run();
  fusion.outputs = std::move(outputs);
  return fusion;
}

}  // namespace reprise
