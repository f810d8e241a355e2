// The verifier: the rule of each primitive for the number, the shapes and the types of its
// operands.
#include <algorithm>

#include "base/error.h"
#include "ir/graph.h"

namespace reprise {
namespace {

using prim::Attention;
using prim::Dequantize;
using prim::LinearAttention;
using prim::MatMul;
using prim::Merge;
using prim::Recur;
using prim::Scan;
using prim::Search;
using prim::Stencil;
using prim::Suppress;
using prim::Update;

class Verifier {
 public:
  explicit Verifier(const Node& node) : node_(node) {}

  /// Sources.
  void operator()(const auto&) const { operands(0); }

  void operator()(const prim::Constant& p) const {
    operands(0);
    types(p.weight->type == node_.type);
    shapes(p.weight->shape == hints(node_.shape));
  }

  void operator()(const prim::Elementwise& p) const {
    const bool selects = p.op == ScalarOp::select;
    operands(selects ? 3 : 1, selects ? 3 : 2);
    for (const Tensor input : node_.inputs) alike(input->shape, node_.shape);
    const DType type = node_.inputs.back()->type;
    if (selects) types(first()->type == DType::boolean);
    types(node_.inputs[selects ? 1 : 0]->type == type);
    if (p.op == ScalarOp::bitcast || p.op == ScalarOp::split_bf16 || p.op == ScalarOp::join_bf16)
      return types(bits(type) == bits(node_.type));
    types(p.op == ScalarOp::cast || node_.type == (yields_bool(p.op) ? DType::boolean : type));
  }

  void operator()(const prim::Reshape&) const {
    moves();
    shapes(first()->count().hint() == node_.count().hint());
  }

  void operator()(const prim::Transpose& p) const {
    moves();
    shapes(std::ssize(p.order) == first()->rank() && first()->rank() == node_.rank());
    for (int axis = 0; axis < node_.rank(); ++axis)
      alike({node_.dim(axis)}, {first()->dim(p.order[axis])});
  }

  void operator()(const prim::Broadcast&) const {
    moves();
    shapes(first()->rank() == node_.rank());
  }

  void operator()(const prim::View& p) const {
    moves();
    shapes(std::ssize(p.source) == first()->rank());
  }

  void operator()(const prim::Gather& p) const {
    moves(p.axes.size() + 1);
    shapes(std::ssize(p.source) == first()->rank());
    for (size_t n = 0; n < p.axes.size(); ++n) {
      alike(node_[prim::Gather::positions(n)]->shape, node_.shape);
      types(is_integer(node_[prim::Gather::positions(n)]->type));
    }
  }

  void operator()(const prim::Pad& p) const {
    moves();
    shapes(std::ssize(p.before) == first()->rank() && first()->rank() == node_.rank());
  }

  void operator()(const prim::Concat& p) const {
    operands(1, SIZE_MAX);
    for (const Tensor piece : node_.inputs) {
      shapes(piece->rank() == node_.rank() && p.axis < node_.rank());
      types(piece->type == node_.type);
    }
  }

  void operator()(const prim::Dequantize&) const {
    operands(3);
    alike(rows(*node_[Dequantize::kWords]), rows(node_));
    alike(node_[Dequantize::kScales]->shape, node_[Dequantize::kZeroPoints]->shape);
    types(node_[Dequantize::kWords]->type == DType::u32 &&
          is_float(node_[Dequantize::kScales]->type) && is_float(node_.type));
  }

  void operator()(const prim::Pack&) const {
    operands(1);
    const Tensor bytes = node_.inputs[0];
    alike(bytes->shape, joined(rows(node_), {node_.dim(-1) * 4}));
    types(node_.type == DType::u32 && is_byte(bytes->type));
  }

  void operator()(const prim::Copy&) const { maps(); }
  void operator()(const prim::Softmax&) const { maps_floats(); }
  void operator()(const prim::Normalize&) const { maps_floats(); }

  void operator()(const prim::Update&) const {
    maps(3);
    holds(node_[Update::kWorkspace]->is(Primitive::copy), "operands");
    alike(node_[Update::kRows]->shape, node_[Update::kPositions]->shape);
    types(node_[Update::kRows]->type == node_.type &&
          node_[Update::kPositions]->type == DType::i32);
  }

  void operator()(const prim::Reduce& p) const {
    operands(1);
    alike(joined(rows(*first()), {1}), node_.shape);
    types(node_.type == (p.finds_position() ? DType::i64 : first()->type));
  }

  void operator()(const prim::MatMul&) const {
    operands(2, 3);
    const Tensor left = node_[MatMul::kLeft];
    const Tensor right = node_[MatMul::kRight];
    alike(rows(*left), rows(node_));
    alike(right->shape, joined(part(left->shape, 0, -2), {left->dim(-1), node_.dim(-1)}));
    types(is_float(left->type) == is_float(node_.type) &&
          is_float(right->type) == is_float(node_.type));
  }

  void operator()(const prim::Stencil&) const {
    operands(2);
    alike(rows(*node_[Stencil::kWindows]), node_.shape);
    alike(node_[Stencil::kWindows]->shape, node_[Stencil::kWeights]->shape);
    types(is_float(node_.type) && is_float(node_[Stencil::kWeights]->type));
  }

  void operator()(const prim::Attention&) const {
    operands(node_.has(Attention::kFirstKey) ? 7 : 5);
    holds(node_[Attention::kScores]->is(Primitive::placeholder), "operands");
    alike(joined(rows(*node_[Attention::kQuery]), {node_[Attention::kValue]->dim(-1)}),
          node_.shape);
    alike(joined(rows(node_), {node_[Attention::kKey]->dim(-1)}), node_[Attention::kLogits]->shape);
    for (size_t i = 0; i < node_.inputs.size(); ++i)
      types(is_float(node_.inputs[i]->type) == (i < Attention::kFirstKey.position));
  }

  void operator()(const prim::Scan&) const {
    maps(node_.has(Scan::kSegments) ? 2 : 1);
    if (node_.has(Scan::kSegments)) alike(node_[Scan::kSegments]->shape, node_.shape);
  }

  void operator()(const prim::Merge&) const {
    operands(2);
    alike(part(node_[Merge::kKeys]->shape, 0, -2), rows(node_));
    alike(rows(*node_[Merge::kPositions]), rows(node_));
    types(node_.type == DType::i32 && node_[Merge::kPositions]->type == DType::i32);
  }

  void operator()(const prim::Search&) const {
    operands(2);
    alike(rows(*node_[Search::kSorted]), rows(node_));
    alike(node_[Search::kSought]->shape, node_.shape);
    types(node_.type == DType::i32);
  }

  void operator()(const prim::Suppress&) const {
    operands(3);
    alike(rows(*node_[Suppress::kBoxes]), node_.shape);
    alike(node_[Suppress::kEligible]->shape, node_.shape);
    types(is_float(node_[Suppress::kBoxes]->type) &&
          node_[Suppress::kEligible]->type == DType::boolean);
  }

  void operator()(const prim::Recur& p) const {
    const Tensor matrices = node_[Recur::kMatrices];
    shapes(matrices->rank() == 5 && node_.rank() == 5);
    operands(p.sums(matrices->dim(2).constant()).position);
    alike({matrices->dim(3), matrices->dim(4)}, {node_.dim(4), node_.dim(4)});
    const Shape& cell = node_[p.sums(0)]->shape;
    for (size_t state = 0; state < p.states; ++state) {
      alike(node_[Recur::initial(state)]->shape, part(node_.shape, 2));
      alike(node_[Recur::after(state)]->shape, cell);
      holds(node_[Recur::before(state)]->is(Primitive::placeholder), "operands");
    }
    types(std::ranges::all_of(node_.inputs, [](Tensor x) { return x->type == DType::f32; }));
  }

  void operator()(const prim::LinearAttention&) const {
    operands(5, 6);
    const Tensor query = node_[LinearAttention::kQuery];
    const Tensor key = node_[LinearAttention::kKey];
    const Shape heads = part(node_.shape, 0, -2);
    alike(key->shape, joined(heads, part(query->shape, query->rank() - 2)));
    alike(node_[LinearAttention::kDecay]->shape, key->shape);
    alike(node_[LinearAttention::kValue]->shape, joined(rows(*key), {node_.dim(-1)}));
    alike(node_[LinearAttention::kState]->shape, joined(heads, {key->dim(-1), node_.dim(-1)}));
    alike({node_.dim(-2)}, {key->dim(-1) + query->dim(-3) * query->dim(-2)});
    if (node_.has(LinearAttention::kRate)) alike(node_[LinearAttention::kRate]->shape, rows(*key));
    types(std::ranges::all_of(node_.inputs, [](Tensor x) { return x->type == DType::f32; }));
  }

  void holds(bool condition, const char* what) const {
    if (!condition) fail(Fault::internal, "the ", what, " do not fit ", to_string(node_));
  }

 private:
  static Shape rows(const Node& node) { return part(node.shape, 0, -1); }
  Tensor first() const { return node_.inputs[0]; }

  void types(bool condition) const { holds(condition, "types"); }
  void shapes(bool condition) const { holds(condition, "shapes"); }
  void alike(const Shape& a, const Shape& b) const {
    shapes(std::ranges::equal(a, b, {}, &Dim::hint, &Dim::hint));
  }
  void operands(size_t least, size_t most = 0) const {
    const size_t count = node_.inputs.size();
    holds(least <= count && count <= std::max(least, most), "operands");
  }
  /// The result has the type of the first operand.
  void moves(size_t count = 1) const {
    operands(count);
    types(first()->type == node_.type);
  }
  /// And its shape.
  void maps(size_t count = 1) const {
    moves(count);
    alike(first()->shape, node_.shape);
  }
  void maps_floats() const {
    maps();
    types(is_float(node_.type));
  }

  const Node& node_;
};

}  // namespace

void verify(const Graph& graph) {
  for (const Tensor node : graph.live_nodes()) {
    const Verifier verifier(*node);
    verifier.holds((node->is(Primitive::fill) || !node->empty()) &&
                       std::ranges::none_of(node->inputs, &Node::empty),
                   "empty tensors");
    std::visit(verifier, node->operation);
  }
}

}  // namespace reprise
