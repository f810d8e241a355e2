// The graph of primitives that operators are lowered to and that the passes rewrite.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/primitives.h"
#include "shape/symbols.h"

namespace reprise {

class Graph;
struct Node;

/// A node's result. Equal computations are one node (CSE by hash-consing), so `==` compares what is
/// computed.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const Node* node) : node_(node) {}
  // These two fail on a null one, which stands for an input that an operator was not given.
  const Node* operator->() const { return node_ != nullptr ? node_ : missing(); }
  const Node& operator*() const { return *operator->(); }
  template <class Owner>
  Tensor operator[](OperandOf<Owner> operand) const;
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Tensor&) const = default;

 private:
  [[noreturn]] static const Node* missing();

  const Node* node_ = nullptr;
};

struct Node {
  Operation operation = prim::Fill{};
  DType type = DType::f32;
  Shape shape;
  std::vector<Tensor> inputs;

  // Set by the graph.
  Graph* graph = nullptr;
  int id = 0;                ///< larger than the ids of the inputs
  std::vector<int> origins;  ///< the `GraphInfo::operators` that this node computes

  int rank() const { return static_cast<int>(shape.size()); }
  /// A negative axis counts from the end.
  Dim dim(int axis) const { return shape.at(axis < 0 ? axis + rank() : axis); }
  Dim count() const { return product(shape); }
  bool empty() const;

  Primitive primitive() const { return static_cast<Primitive>(operation.index()); }
  bool is(Primitive other) const { return primitive() == other; }
  bool is(ScalarOp other) const { return is(Primitive::elementwise) && op() == other; }
  /// The attributes. Throws if the node is another primitive.
  template <class P>
  const P& as() const {
    return std::get<P>(operation);
  }
  /// Null if the node is another primitive.
  template <class P>
  const P* as_if() const {
    return std::get_if<P>(&operation);
  }
  template <class Owner>
  bool has(OperandOf<Owner> operand) const {
    return as_if<Owner>() != nullptr && operand.position < inputs.size();
  }
  /// Throws if the node has no such operand.
  template <class Owner>
  Tensor operator[](OperandOf<Owner> operand) const {
    return inputs.at(has(operand) ? operand.position : inputs.size());
  }

  /// Of an element-wise node.
  ScalarOp op() const { return as<prim::Elementwise>().op; }
  /// Of a fill.
  Scalar fill_value() const { return as<prim::Fill>().value; }
  /// Of a constant.
  const WeightPtr& weight() const { return as<prim::Constant>().weight; }
  bool is_checked_gather() const {
    return is(Primitive::gather) && as<prim::Gather>().bounds != Bounds::clamp;
  }
};

template <class Owner>
Tensor Tensor::operator[](OperandOf<Owner> operand) const {
  return (*node_)[operand];
}

uint64_t hash_of(const Operation& operation);

/// Puts inputs before what reads them, in the same order in every process.
struct ById {
  bool operator()(Tensor a, Tensor b) const { return a->id < b->id; }
};

/// What makes random numbers differ: the stages that the session has run, and a word of its own.
using Draw = std::array<int64_t, 2>;

/// Where a run finds the value of one symbol.
struct SymbolSource {
  /// Not an input, but the words that random numbers are made from: see `Draw`.
  static constexpr int kDraw = -1;

  int input = 0;
  int64_t position = 0;     ///< an axis, or an element
  bool is_element = false;  ///< a float element gives the bits of its value as a double
};

/// What all the graphs of one compilation share.
struct GraphInfo {
  struct Operator {
    std::string name;
    std::string type;
    std::string result;  ///< the name of its first output
    std::string advice;  ///< what to say when one of its positions is out of range
  };
  std::shared_ptr<Symbols> symbols = std::make_shared<Symbols>();
  std::vector<SymbolSource> symbol_sources;
  std::vector<std::pair<DType, Shape>> inputs;
  std::vector<Operator> operators;
  /// The model's names for the graph's inputs and outputs. May be empty.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  /// From the passes: why each rewrite that might be expected was not made.
  std::vector<std::string> notes;
};

class Graph {
 public:
  explicit Graph(std::shared_ptr<GraphInfo> info) : info_(std::move(info)) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Adds `node`, or returns a simpler or an existing tensor with the same value.
  Tensor add(Node node);

  /// The operators that nodes added from now on belong to.
  void set_origins(std::vector<int> origins) { origins_ = std::move(origins); }
  void add_origins(Tensor tensor, const std::vector<int>& origins);

  /// The nodes that the outputs depend on, inputs first.
  std::vector<Tensor> live_nodes() const;
  size_t size() const { return nodes_.size(); }
  Symbols& symbols() const { return *info_->symbols; }
  const std::shared_ptr<GraphInfo>& info() const { return info_; }

  std::vector<Tensor> outputs;
  std::vector<Tensor> cache_conditions;  ///< while lowering: see ir/kv_cache.h

 private:
  std::shared_ptr<GraphInfo> info_;
  std::deque<Node> nodes_;
  std::unordered_multimap<uint64_t, int> table_;
  std::vector<int> origins_;
};
using GraphPtr = std::unique_ptr<Graph>;

/// Copies the live nodes in order. `rule` gets each old node with its copy, and returns the tensor
/// that takes its place.
GraphPtr rewrite(const Graph& graph, const std::function<Tensor(Tensor old, Tensor copy)>& rule);

/// `node`, added to its graph with its first input replaced.
Tensor with_input(Node node, Tensor input);

/// For each node id, the live nodes that read it, each once.
std::vector<std::vector<Tensor>> consumers_of(const Graph& graph);

/// Where a reshape, transpose, broadcast, view, gather or pad reads its first input to make
/// `index`.
Index source_index(const Node& node, const Index& index);

/// What `x` is cast from, as far as that is from one float to another.
Tensor through_casts(Tensor x);
/// What `x` only rearranges, repeats or cuts.
Tensor beneath_views(Tensor x);

/// What `x` is a reshape of, or itself.
inline Tensor beneath_reshape(Tensor x) { return x->is(Primitive::reshape) ? x->inputs[0] : x; }

/// Up to this many rows or columns, a product is a GEMV: a tile would be mostly padding.
constexpr int64_t kFewRows = 8;
/// Whether `node` is a product that has so few rows in every run of its Program.
bool has_few_rows(const Node& node);

/// Short products gain little from fewer bits, and may need all of f32: they transform coordinates,
/// or turn positions into the angles of a rotary embedding.
constexpr int64_t kLongestFullSum = 24;

/// Whether `node` reports values that f16 cannot hold, for the run to be done again in f32.
bool checks_range(const Node& node);

constexpr int64_t kFewQueries = 8;
/// Whether `node` is an attention of few queries over keys that may be many, which its kernel
/// reads once.
bool is_decoding(const Node& node);

std::string to_string(const Node& node);
std::string to_string(const Graph& graph);
/// The user's name for what `x` computes.
std::string label(Tensor x);
/// Fails if the number, the shapes or the types of a node's operands do not fit it.
void verify(const Graph& graph);

}  // namespace reprise
