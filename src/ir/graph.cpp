#include "ir/graph.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/contains.h"
#include "base/error.h"
#include "ir/simplify.h"

namespace reprise {
namespace {

uint64_t hash_of(uint64_t hash, const std::vector<Dim>& dims) {
  for (const Dim dim : dims) hash = hash_combine(hash, dim.hash());
  return hash;
}

/// Of the attributes in which very many nodes with the same operands can differ.
struct AttributeHash {
  uint64_t operator()(const auto&) const { return 0; }
  uint64_t operator()(const prim::Input& p) const { return p.number; }
  uint64_t operator()(const prim::Constant& p) const {
    return std::hash<std::string>()(p.weight->key);
  }
  uint64_t operator()(const prim::Fill& p) const {
    return std::bit_cast<uint64_t>(p.value.real) ^ p.value.integer;
  }
  uint64_t operator()(const prim::Sizes& p) const { return hash_of(0, p.elements); }
  uint64_t operator()(const prim::Iota& p) const { return p.expression.hash(); }
  uint64_t operator()(const prim::Placeholder& p) const { return p.id; }
  uint64_t operator()(const prim::Elementwise& p) const { return static_cast<uint64_t>(p.op); }
  uint64_t operator()(const prim::View& p) const { return hash_of(0, p.source); }
  uint64_t operator()(const prim::Gather& p) const { return hash_of(0, p.source); }
  uint64_t operator()(const prim::Pad& p) const { return hash_of((*this)(p.filler), p.before); }
  uint64_t operator()(const prim::Copy& p) const { return p.id; }
};

uint64_t hash_of(const Node& node) {
  uint64_t hash = reprise::hash_of(node.operation);
  for (const Tensor input : node.inputs) hash = hash_combine(hash, input->id);
  return hash_of(hash, node.shape);
}

bool same(const Node& a, const Node& b) {
  return a.type == b.type && a.shape == b.shape && a.inputs == b.inputs &&
         a.operation == b.operation;
}

}  // namespace

uint64_t hash_of(const Operation& operation) {
  return hash_combine(operation.index(), std::visit(AttributeHash(), operation));
}

const Node* Tensor::missing() { fail(Fault::invalid, "an input is missing"); }

bool Node::empty() const {
  return std::ranges::any_of(shape, [](Dim size) { return size.hint() == 0; });
}

Tensor Graph::add(Node node) {
  for (const Dim size : node.shape) {
    if (symbols().at_most(1, size)) continue;
    require(symbols().equal(size, 0), "the shape ", hints(node.shape), " has a negative size");
  }
  if (node.empty()) node = {.type = node.type, .shape = node.shape};
  node.graph = this;
  if (const Tensor simpler = simplify(node)) return simpler;

  const uint64_t hash = hash_of(node);
  for (auto [it, end] = table_.equal_range(hash); it != end; ++it) {
    if (const Tensor known(&nodes_[it->second]); same(*known, node)) {
      add_origins(known, origins_);
      return known;
    }
  }
  node.id = static_cast<int>(nodes_.size());
  node.origins.clear();
  table_.emplace(hash, node.id);
  const Tensor made(&nodes_.emplace_back(std::move(node)));
  add_origins(made, origins_);
  return made;
}

void Graph::add_origins(Tensor tensor, const std::vector<int>& origins) {
  // Sources and movement are shared by operators that have nothing else in common.
  std::vector<int>& known = nodes_[tensor->id].origins;
  if (is_source(tensor->primitive()) || (!computes(tensor->primitive()) && !known.empty())) return;
  constexpr size_t kMost = 64;
  for (const int origin : origins) {
    if (known.size() < kMost && !contains(known, origin)) known.push_back(origin);
  }
}

std::vector<Tensor> Graph::live_nodes() const {
  std::vector<bool> live(nodes_.size());
  for (const Tensor output : outputs) live[output->id] = true;
  std::vector<Tensor> order;
  for (size_t id = nodes_.size(); id-- > 0;) {
    if (!live[id]) continue;
    order.emplace_back(&nodes_[id]);
    for (const Tensor input : nodes_[id].inputs) live[input->id] = true;
  }
  std::ranges::reverse(order);
  return order;
}

GraphPtr rewrite(const Graph& graph, const std::function<Tensor(Tensor, Tensor)>& rule) {
  auto result = std::make_unique<Graph>(graph.info());
  std::vector<Tensor> replacement(graph.size());
  for (const Tensor old : graph.live_nodes()) {
    Node copy = *old;
    for (Tensor& input : copy.inputs) input = replacement[input->id];
    result->set_origins(old->origins);
    replacement[old->id] = rule(old, result->add(std::move(copy)));
  }
  result->set_origins({});
  for (const Tensor output : graph.outputs) result->outputs.push_back(replacement[output->id]);
  return result;
}

Tensor with_input(Node node, Tensor input) {
  node.inputs[0] = input;
  return input->graph->add(std::move(node));
}

std::vector<std::vector<Tensor>> consumers_of(const Graph& graph) {
  std::vector<std::vector<Tensor>> consumers(graph.size());
  for (const Tensor node : graph.live_nodes()) {
    for (const Tensor input : node->inputs) {
      std::vector<Tensor>& readers = consumers[input->id];
      if (readers.empty() || readers.back() != node) readers.push_back(node);
    }
  }
  return consumers;
}

Tensor through_casts(Tensor x) {
  while (x->is(ScalarOp::cast) && is_float(x->type) && is_float(x->inputs[0]->type))
    x = x->inputs[0];
  return x;
}

Tensor beneath_views(Tensor x) {
  while (is_view(x->primitive())) x = x->inputs[0];
  return x;
}

bool has_few_rows(const Node& node) {
  return node.is(Primitive::matmul) && node.graph->symbols().known_at_most(node.dim(-2), kFewRows);
}

bool checks_range(const Node& node) {
  return node.has(prim::MatMul::kShares) || node.is(ScalarOp::check_half) ||
         node.is(ScalarOp::fit_half);
}

bool is_decoding(const Node& node) {
  constexpr int64_t kFewKeys = 64;
  return node.is(Primitive::attention) && node.dim(-2).is_constant() &&
         node.dim(-2).hint() <= kFewQueries &&
         !provably_at_most(node[prim::Attention::kKey]->dim(-1), kFewKeys);
}

Index source_index(const Node& node, const Index& index) {
  const Shape& from = node.inputs[0]->shape;
  if (node.is(Primitive::reshape)) {
    // Axes that the reshape leaves alone stay out of the arithmetic.
    const int64_t head = std::ranges::mismatch(from, node.shape).in1 - from.begin();
    const Dim offset = flatten(part(index, head), part(node.shape, head));
    return joined(part(index, 0, head), unflatten(offset, part(from, head)));
  }
  Index source(from.size());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    switch (node.primitive()) {
      case Primitive::transpose:
        source[node.as<prim::Transpose>().order[axis]] = index[axis];
        break;
      case Primitive::broadcast:
        source[axis] = from[axis] == 1 ? 0 : index[axis];
        break;
      case Primitive::pad:
        source[axis] = index[axis] - node.as<prim::Pad>().before[axis];
        break;
      case Primitive::gather:
        source[axis] = recombine(at(node.as<prim::Gather>().source.at(axis), index));
        break;
      default:
        source[axis] = recombine(at(node.as<prim::View>().source.at(axis), index));
    }
  }
  return source;
}

}  // namespace reprise
