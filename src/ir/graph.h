// The graph of primitives that operators are lowered to and that the passes rewrite.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/scalar_op.h"
#include "ir/weight.h"
#include "shape/shape.h"
#include "shape/symbols.h"

namespace reprise {

/// Only a fill is ever empty: `Graph::add` guards every size and replaces the rest.
enum class Primitive : uint8_t {
  // Sources.
  input,     ///< input `number` of the graph
  constant,  ///< `weight`
  fill,      ///< `scalar` everywhere
  sizes,     ///< the elements are `dims`
  index,     ///< `dims[0]`, an expression of the axis variables
  scores,    ///< the query-key products of the attention that reads it; `number` tells them apart

  elementwise,  ///< `op` of inputs that all have this shape; ir/kv_cache.cpp marks some by `number`

  // Movement: index arithmetic in whichever kernel reads them.
  reshape,
  transpose,   ///< axis n is the input's `axes[n]`
  broadcast,   ///< repeats the input's axes of size 1
  view,        ///< reads the input at `dims`, expressions of the axis variables
  gather,      ///< a view whose position on `axes[n]` is input n + 1; `flag`: report bad positions,
               ///< and then `number` 1: negative ones are bad too
  pad,         ///< the input moved by `dims`, with `scalar` around it
  concat,      ///< along `axes[0]`
  dequantize,  ///< rows of words with fields of `number` bits, the lowest first, less a zero point
               ///< and times a scale. Inputs 1 and 2 have those for each block of `dims[0]`

  // Anchors: each is the core of one kernel.
  copy,  ///< a tensor of its own, for graph output `number`; a negative one is of ir/kv_cache.h,
  ///< and then `axes[0]`, if any, is the graph input that it may stand in for
  update,     ///< a copy, rows to put in it in place, and their positions along `axes[0]`
  reduce,     ///< `reduction` of the last axis, which becomes 1
  softmax,    ///< over the last axis; `flag`: its logarithm
  normalize,  ///< the last axis to unit mean square, with epsilon `scalar`; `flag`: centre it first
  matmul,     ///< [batch..., m, k] by [batch..., k, n]
  stencil,    ///< the sum over a short, static last axis of the product of two inputs
  attention,  ///< query, transposed key, value, an element-wise function of `scores`, and `scores`;
              ///< `flag`: rows whose softmax is NaN give zero; `number` 1: only those that see no
              ///< key do, and a NaN passes. Two more inputs, if any, are the first and the last key
              ///< that each query sees
  // Anchors that depend on order, along the last axis. ir/order.h says more.
  scan,      ///< running `op`, which starts again wherever the second input, if any, rises
  merge,     ///< keys, and positions sorted in runs of `dims[0]`. Every `number` runs become one,
             ///< cut to `dims[1]`; `flag`: descending
  search,    ///< how many of the first input, which is sorted, are below each of the second
  suppress,  ///< boxes, which of them compete, and an overlap: 1 for up to `dims[0]` that are kept
};

enum class Reduction : uint8_t { sum, mean, product, min, max, arg_min, arg_max };

inline bool is_source(Primitive primitive) { return primitive < Primitive::elementwise; }
inline bool is_anchor(Primitive primitive) { return primitive >= Primitive::copy; }
/// Neither a source nor movement.
inline bool computes(Primitive primitive) {
  return primitive == Primitive::elementwise || is_anchor(primitive);
}
/// Reshape, transpose or broadcast: movement that keeps every element, and adds no other.
inline bool rearranges(Primitive primitive) {
  return primitive >= Primitive::reshape && primitive <= Primitive::broadcast;
}
std::string to_string(Primitive primitive);

class Graph;
struct Node;

/// A node's result. Equal computations are one node (CSE by hash-consing), so `==` compares what is
/// computed.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const Node* node) : node_(node) {}
  const Node* operator->() const { return node_; }
  const Node& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Tensor&) const = default;

 private:
  const Node* node_ = nullptr;
};

struct Node {
  Primitive primitive = Primitive::fill;
  DType type = DType::f32;
  Shape shape;
  std::vector<Tensor> inputs;
  std::vector<Dim> dims;
  std::vector<int> axes;
  ScalarOp op = ScalarOp::cast;
  Reduction reduction = Reduction::sum;
  Scalar scalar;
  int number = 0;
  bool flag = false;
  WeightPtr weight;

  // Set by the graph.
  Graph* graph = nullptr;
  int id = 0;                ///< larger than the ids of the inputs
  std::vector<int> origins;  ///< the `GraphInfo::operators` that this node computes

  int rank() const { return static_cast<int>(shape.size()); }
  /// A negative axis counts from the end.
  Dim dim(int axis) const { return shape.at(axis < 0 ? axis + rank() : axis); }
  Dim count() const { return product(shape); }
  bool empty() const;
  bool is_checked_gather() const { return primitive == Primitive::gather && flag; }
  /// Of a gather.
  bool counts_from_end() const { return flag && number == 0; }
  bool is(Primitive other) const { return primitive == other; }
  bool is(ScalarOp other) const { return primitive == Primitive::elementwise && op == other; }
};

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

constexpr int64_t kFewQueries = 8;
/// Whether `node` is an attention of few queries over keys that may be many, which its kernel
/// reads once.
bool is_decoding(const Node& node);

std::string to_string(const Graph& graph);
/// Fails if a node's inputs do not fit it.
void verify(const Graph& graph);

}  // namespace reprise
