// The primitives of the IR, each with its attributes and the names of its operands.
#pragma once

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "base/scalar_op.h"
#include "ir/weight.h"
#include "shape/shape.h"

namespace reprise {

enum class Reduction : uint8_t { sum, mean, product, min, max, arg_min, arg_max };
std::string to_string(Reduction reduction);

/// What a gather does about a position outside its axis.
enum class Bounds : uint8_t {
  check,    ///< as in ONNX: negative positions count from the end, and others outside are an error
  natural,  ///< every position outside is an error, a negative one too
  clamp,
};

/// The name of an operand of the primitive `Owner`, as in `node[prim::MatMul::kLeft]`.
template <class Owner>
struct OperandOf {
  size_t position;
  bool operator==(const OperandOf&) const = default;
};

namespace prim {

// Sources.

struct Input {
  int number;
  bool operator==(const Input&) const = default;
};

struct Constant {
  WeightPtr weight;
  bool operator==(const Constant& other) const { return weight->key == other.weight->key; }
};

/// The only primitive that is ever empty: `Graph::add` guards every size and replaces the rest.
struct Fill {
  Scalar value;
  bool operator==(const Fill& other) const { return same_bits(value, other.value); }
};

struct Sizes {
  std::vector<Dim> elements;
  bool operator==(const Sizes&) const = default;
};

struct Iota {
  Dim expression;  ///< of the axis variables
  bool operator==(const Iota&) const = default;
};

/// Stands for what an anchor's kernel has in its registers, in an element-wise function that the
/// anchor takes as an operand.
struct Placeholder {
  int id;  ///< keeps two of them from being merged
  bool operator==(const Placeholder&) const = default;
};

/// Its operands all have its shape.
struct Elementwise {
  /// Marks the selects that ir/kv_cache.cpp has to find again.
  enum class CacheRole : uint8_t { none, checked_starts, overwrites };

  ScalarOp op;
  CacheRole cache_role = CacheRole::none;
  bool operator==(const Elementwise&) const = default;
};

// Movement: index arithmetic in whichever kernel reads it.

struct Reshape {
  bool operator==(const Reshape&) const = default;
};

struct Transpose {
  std::vector<int> order;  ///< axis n is the operand's `order[n]`
  bool operator==(const Transpose&) const = default;
};

/// Repeats the operand's axes of size 1.
struct Broadcast {
  bool operator==(const Broadcast&) const = default;
};

struct View {
  Index source;  ///< where the operand is read, in terms of the axis variables
  bool operator==(const View&) const = default;
};

/// A view whose position on `axes[n]` is data.
struct Gather {
  static constexpr OperandOf<Gather> kData{0};
  static constexpr OperandOf<Gather> positions(size_t n) { return {n + 1}; }

  Index source;
  std::vector<int> axes;
  Bounds bounds;
  bool operator==(const Gather&) const = default;
};

struct Pad {
  Shape before;
  Fill filler;
  bool operator==(const Pad&) const = default;
};

struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

/// Rows of words with fields of `bits`, the lowest first, less a zero point and times a scale. Its
/// operands differ from it only on the last axis.
struct Dequantize {
  static constexpr OperandOf<Dequantize> kWords{0}, kScales{1}, kZeroPoints{2};

  int bits;
  Dim block;  ///< how many fields share a scale and a zero point
  bool takes_bytes =
      false;  ///< the model lets the other operand of its product be rounded to 8 bits
  bool operator==(const Dequantize&) const = default;
};

/// Each four bytes of the last axis as one u32, the first lowest.
struct Pack {
  bool operator==(const Pack&) const = default;
};

// Anchors: each is the core of one kernel.

/// A tensor of its own.
struct Copy {
  enum class Purpose : uint8_t { output, materialize, workspace };

  Purpose purpose;
  int id = 0;     ///< keeps two copies of one tensor from being merged
  int past = -1;  ///< the graph input, if any, that a workspace may stand in for
  bool operator==(const Copy&) const = default;
};

/// Puts rows into a workspace, in place.
struct Update {
  static constexpr OperandOf<Update> kWorkspace{0}, kRows{1}, kPositions{2};
  /// A run that fails leaves its caches as they were, but not what it scatters into.
  enum class Of : uint8_t { cache, scatter };

  int axis;
  Of of;
  bool operator==(const Update&) const = default;
};

/// Of the last axis, which becomes 1.
struct Reduce {
  Reduction reduction;
  bool finds_position() const {
    return reduction == Reduction::arg_min || reduction == Reduction::arg_max;
  }
  bool operator==(const Reduce&) const = default;
};

/// Over the last axis.
struct Softmax {
  bool logarithm = false;
  bool operator==(const Softmax&) const = default;
};

/// Scales the last axis to unit mean square: LayerNorm if `centred`, and otherwise RMSNorm.
struct Normalize {
  double epsilon;
  bool centred;
  bool operator==(const Normalize&) const = default;
};

/// [batch..., m, k] by [batch..., k, n].
struct MatMul {
  static constexpr OperandOf<MatMul> kLeft{0}, kRight{1};
  /// Only where f16 stands in for the model's f32: [batch..., 1, n], each column's scale over the
  /// largest. The kernel then reports a row of sums that underflow may have spoiled.
  static constexpr OperandOf<MatMul> kShares{2};

  bool ieee = false;  ///< the operands keep all their bits, whatever `precision` says
  bool operator==(const MatMul&) const = default;
};

/// The sum, over a short and static last axis, of the product of its operands.
struct Stencil {
  static constexpr OperandOf<Stencil> kWindows{0}, kWeights{1};
  bool operator==(const Stencil&) const = default;
};

struct Attention {
  enum class MaskedRows : uint8_t { as_softmax, zero_if_nan, zero_if_fully_masked };
  /// The key is transposed. The logits are an element-wise function of the scores, a `Placeholder`.
  static constexpr OperandOf<Attention> kQuery{0}, kKey{1}, kValue{2}, kLogits{3}, kScores{4};
  /// Optional: the first and the last key that each query sees.
  static constexpr OperandOf<Attention> kFirstKey{5}, kLastKey{6};

  /// Flash-decoding has an invocation for every four elements of a head, and at least two splits.
  static constexpr int decoding_threads(int64_t workgroup_bytes, int64_t workgroup_threads) {
    return workgroup_bytes >= (32 << 10) && workgroup_threads >= 256 ? 256 : 128;
  }
  static constexpr int kFewestSplits = 2;
  /// Flash-attention keeps 8 queries and 16 keys, at least, in workgroup memory.
  static constexpr int64_t widest_head(int64_t workgroup_bytes) {
    return std::min<int64_t>(256, workgroup_bytes / 128);
  }

  MaskedRows masked_rows;
  bool operator==(const Attention&) const = default;
};

// Anchors that depend on order, along the last axis. ir/order.h says more.

/// A running `op`, which starts again wherever the optional segments rise.
struct Scan {
  static constexpr OperandOf<Scan> kValues{0}, kSegments{1};

  ScalarOp op;
  bool operator==(const Scan&) const = default;
};

/// One pass of a merge sort: every `runs` sorted runs of positions become one.
struct Merge {
  static constexpr OperandOf<Merge> kKeys{0}, kPositions{1};

  Dim run_length;
  Dim kept;  ///< what a merged run is cut to
  int runs;
  bool descending;
  bool operator==(const Merge&) const = default;
};

/// How many sorted elements are below each that is sought.
struct Search {
  static constexpr OperandOf<Search> kSorted{0}, kSought{1};
  bool operator==(const Search&) const = default;
};

/// Non-maximum suppression: 1 for each box that is kept.
struct Suppress {
  static constexpr OperandOf<Suppress> kBoxes{0}, kEligible{1}, kOverlap{2};

  Dim most_kept;
  bool operator==(const Suppress&) const = default;
};

/// The states of a recurrent layer, at first and after each round. ir/recurrence.h says more.
struct Recur {
  static constexpr OperandOf<Recur> kMatrices{0};
  static constexpr OperandOf<Recur> initial(size_t state) { return {3 * state + 1}; }
  static constexpr OperandOf<Recur> before(size_t state) { return {3 * state + 2}; }
  static constexpr OperandOf<Recur> after(size_t state) { return {3 * state + 3}; }
  OperandOf<Recur> sums(size_t gate) const { return {3 * states + 1 + gate}; }

  size_t states;
  bool operator==(const Recur&) const = default;
};

/// For each token in turn, a head's state S becomes `decay * S + key (x) update`, and each query
/// then gives `query . S`. The update is the value, or by the delta rule `rate * (value - key . S)`
/// of the decayed S. A head's result is its last state, and below that the outputs of each query.
struct LinearAttention {
  /// [heads..., queries, tokens, key size] and [heads..., key size, value size].
  static constexpr OperandOf<LinearAttention> kQuery{0}, kState{1};
  /// [heads..., tokens, key size], twice, and [heads..., tokens, value size].
  static constexpr OperandOf<LinearAttention> kKey{2}, kDecay{3}, kValue{4};
  /// [heads..., tokens], for the delta rule alone.
  static constexpr OperandOf<LinearAttention> kRate{5};
  /// A state stays in registers.
  static constexpr int64_t kLongestKey = 2048;

  bool operator==(const LinearAttention&) const = default;
};

}  // namespace prim

/// A primitive with its attributes.
using Operation = std::variant<
    prim::Input, prim::Constant, prim::Fill, prim::Sizes, prim::Iota, prim::Placeholder,
    prim::Elementwise, prim::Reshape, prim::Transpose, prim::Broadcast, prim::View, prim::Gather,
    prim::Pad, prim::Concat, prim::Dequantize, prim::Pack, prim::Copy, prim::Update, prim::Reduce,
    prim::Softmax, prim::Normalize, prim::MatMul, prim::Stencil, prim::Attention, prim::Scan,
    prim::Merge, prim::Search, prim::Suppress, prim::Recur, prim::LinearAttention>;

/// Which alternative an `Operation` holds.
enum class Primitive : uint8_t {
  input,
  constant,
  fill,
  sizes,
  iota,
  placeholder,
  elementwise,
  reshape,
  transpose,
  broadcast,
  view,
  gather,
  pad,
  concat,
  dequantize,
  pack,
  copy,
  update,
  reduce,
  softmax,
  normalize,
  matmul,
  stencil,
  attention,
  scan,
  merge,
  search,
  suppress,
  recur,
  linear_attention,
};
static_assert(std::variant_size_v<Operation> ==
              static_cast<size_t>(Primitive::linear_attention) + 1);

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
/// That, or a view: movement that depends on nothing but sizes, and adds no element.
inline bool is_view(Primitive primitive) {
  return rearranges(primitive) || primitive == Primitive::view;
}
std::string to_string(Primitive primitive);

}  // namespace reprise
