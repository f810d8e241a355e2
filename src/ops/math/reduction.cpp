// Reduce*, ArgMin and ArgMax.
#include "ops/math/reduction.h"

#include <limits>
#include <utility>

#include "base/contains.h"
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

using Axes = std::vector<int>;

/// `body` reduces the given axes of a tensor, in f32 if it holds floats.
Lowering reducing(Tensor (*body)(Tensor, const Axes&)) {
  return [body](Context& c) {
    const Tensor x = c[0];
    Axes axes;
    // As on the CPU, an axis may be named twice.
    for (const int64_t given : c.list("axes", 1)) {
      // As on the CPU, a scalar stays one whatever axes are named.
      if (x->rank() == 0) break;
      const int axis = resolve_axis(given, x->rank());
      if (!contains(axes, axis)) axes.push_back(axis);
    }
    if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = axes_between(0, x->rank());
    const Tensor result = cast(body(widen(x), axes), x->type);
    return c.flag("keepdims", true) ? result : squeeze(result, axes);
  };
}

template <Reduction kReduction>
Tensor plain(Tensor x, const Axes& axes) {
  return reduce_in_stages(kReduction, x, axes);
}
constexpr auto kSum = plain<Reduction::sum>;

Tensor as_float(Tensor x) { return cast(x, DType::f32); }

/// The mean of integers fits their type, even where their sum does not.
Tensor mean(Tensor x, const Axes& axes) {
  return reduce_in_stages(Reduction::mean,
                          is_float(x->type) || bits(x->type) == 64 ? x : cast(x, DType::i64), axes);
}

Tensor log_sum_exp(Tensor x, const Axes& axes) {
  x = as_float(x);
  const Tensor peak = reduce_in_stages(Reduction::max, x, axes);
  const Tensor shift = where(less(abs(peak), std::numeric_limits<double>::infinity()), peak, 0);
  return log(kSum(exp(x - shift), axes)) + shift;
}

Lowering finding(Reduction reduction) {
  return [reduction](Context& c) {
    if (c[0]->rank() == 0) return fill(c.graph(), DType::i64, {}, {});
    const int axis = resolve_axis(c.integer("axis", 0), c[0]->rank());
    const Dim size = c[0]->shape[axis];
    const Tensor found = c.flag("select_last_index")
                             ? sizes(c.graph(), {}, {size - 1}) -
                                   reduce_in_stages(reduction, reversed(c[0], axis), {axis})
                             : reduce_in_stages(reduction, c[0], {axis});
    return c.flag("keepdims", true) ? found : squeeze(found, {axis});
  };
}

// One workgroup reduces a row. Few long rows would leave most of a GPU idle.
constexpr int64_t kShortestSplit = 1 << 16;
constexpr int64_t kMostRowsToSplit = 128;
constexpr int64_t kPieceLength = 2048;

/// Reduces the last axis of a matrix: first each piece of a row, then the pieces' results.
Tensor reduce_in_pieces(Reduction reduction, Tensor rows) {
  Graph& graph = *rows->graph;
  const Dim count = rows->dim(0);
  const Dim width = rows->dim(1);
  const Dim pieces = ceil_divide(width, kPieceLength);
  const Tensor padded = pad_axis(rows, 1, 0, pieces * kPieceLength - width,
                                 identity_of(operation_of(reduction), rows->type));
  // The rows stay next to the reduced axis, for the kernel reads along the nearer of those two.
  const Tensor split = transpose(reshape(padded, {count, pieces, kPieceLength}), {1, 0, 2});
  const Tensor partial = reduce(reduction, split, {2});
  if (reduction != Reduction::arg_min && reduction != Reduction::arg_max)
    return reduce(reduction, partial, {0});
  const Tensor piece = reduce(reduction, take_along(split, 2, partial), {0});
  // Padding wins only over a row of NaN.
  const Tensor found = piece * kPieceLength + take_along(partial, 0, piece);
  return where(less(found, sizes(graph, {}, {width})), found, 0);
}

}  // namespace

Tensor reduce_in_stages(Reduction reduction, Tensor x, const Axes& axes) {
  Axes kept;
  Axes reduced;
  Shape shape = x->shape;
  Dim width = 1;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const bool goes = contains(axes, axis);
    (goes ? reduced : kept).push_back(axis);
    if (goes) width = width * std::exchange(shape[axis], 1);
  }
  Symbols& symbols = x->graph->symbols();
  if (x->empty() || symbols.less(width, kShortestSplit) ||
      symbols.less(kMostRowsToSplit, product(shape)))
    return reduce(reduction, x, axes);
  kept.insert(kept.end(), reduced.begin(), reduced.end());
  const Tensor rows = reshape(transpose(x, kept), {product(shape), width});
  if (reduction != Reduction::mean) return reshape(reduce_in_pieces(reduction, rows), shape);
  return reshape(reduce_in_pieces(Reduction::sum, rows) / size_like(x, width), shape);
}

Moments moments(Tensor x, const Axes& axes, bool centred) {
  const Tensor mean = reduce_in_stages(Reduction::mean, x, axes);
  const Tensor spread = centred ? x - mean : x;
  return {centred ? mean : fill(*x->graph, x->type, mean->shape, {}),
          reduce_in_stages(Reduction::mean, spread * spread, axes)};
}

void add_reduction_operators(OperatorTable& table) {
  table.add("ReduceSum", 1, reducing(kSum)).reads("axes").flags("keepdims noop_with_empty_axes");
  table.add("ReduceMean", 1, reducing(mean)).reads("axes").flags("keepdims noop_with_empty_axes");
  table.add("ReduceProd", 1, reducing(plain<Reduction::product>))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ReduceMin", 1, reducing(plain<Reduction::min>))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ReduceMax", 1, reducing(plain<Reduction::max>))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ReduceL1", 1, reducing([](Tensor x, const Axes& axes) { return kSum(abs(x), axes); }))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table
      .add("ReduceL2", 1, reducing([](Tensor x, const Axes& axes) {
             return sqrt(kSum(as_float(x) * as_float(x), axes));
           }))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table
      .add("ReduceSumSquare", 1,
           reducing([](Tensor x, const Axes& axes) { return kSum(x * x, axes); }))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table
      .add("ReduceLogSum", 1,
           reducing([](Tensor x, const Axes& axes) { return log(as_float(kSum(x, axes))); }))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ReduceLogSumExp", 1, reducing(log_sum_exp))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ArgMax", 1, finding(Reduction::arg_max))
      .reads("axis")
      .flags("keepdims select_last_index");
  table.add("ArgMin", 1, finding(Reduction::arg_min))
      .reads("axis")
      .flags("keepdims select_last_index");
}

}  // namespace reprise
