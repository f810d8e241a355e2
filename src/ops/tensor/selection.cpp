// Operators that select elements by their values. Where the data decide how many, the operator is
// two nodes. The first marks what is selected and counts the marks. The second runs once that count
// alone has been read back, and finds each mark by its number.
#include "base/capabilities.h"
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

using Integers = std::vector<int64_t>;

/// For each element of `marks`, how many are set up to and including it; and how many in all.
std::vector<Tensor> counted(Tensor marks) {
  Graph& graph = *marks->graph;
  const Dim count = marks->count();
  if (marks->empty()) return {fill(graph, DType::i32, {0}, {}), fill(graph, DType::i64, {}, {})};
  if (is_filled_with(marks, 1))
    return {positions_along(graph, {count}, 0) + 1, sizes(graph, {}, {count})};
  const Tensor running = scan(ScalarOp::add, cast(flat(marks), DType::i32));
  return {running, cast(reshape(slice(running, 0, count - 1, 1), {}), DType::i64)};
}

/// In the second node, whose first inputs come from `counted`: where mark `skipped` + n is.
Tensor marked_positions(Context& c, int skipped = 0) {
  return search(c[0], positions_along(c.graph(), {c.dim(1)}, 0) + (skipped + 1));
}

/// `first` gives what `counted` does, and then values of the types `passed`. `second` gets all
/// those, and then the first `reread` of the operator's inputs.
std::function<void(Expansion&)> in_two_nodes(const std::string& first, const std::string& second,
                                             const std::vector<DType>& passed, size_t reread) {
  return [=](Expansion& e) {
    const OnnxNode& node = e.original();
    std::vector<ValueId> between{e.value(DType::i32, Integers{-1}), e.scalar(DType::i64)};
    for (const DType type : passed) between.push_back(e.value(type));
    e.add(first, node.inputs, between, node.attributes);
    for (size_t i = 0; i < reread; ++i) between.push_back(node.inputs.at(i));
    e.add(second, between, node.outputs, node.attributes);
  };
}

/// The slices of `x` at `positions`, a vector, of `axis`.
Tensor slices_at(Tensor x, int axis, Tensor positions) {
  return take_along(x, axis, along(positions, axis, x->rank()));
}

/// The index in `shape` of each of `offsets`, a vector, with the coordinates along `axis`.
Tensor coordinates(Tensor offsets, const Shape& shape, int axis) {
  Graph& graph = *offsets->graph;
  std::vector<Dim> strides(shape.size());
  for (int64_t i = 0; i < std::ssize(shape); ++i) strides[i] = product(part(shape, i + 1));
  const auto list = [&](const std::vector<Dim>& dims) {
    return along(cast(sizes(graph, {std::ssize(dims)}, dims), DType::i32), axis, 2);
  };
  return apply(ScalarOp::remainder, along(offsets, 1 - axis, 2) / list(strides), list(shape));
}

Outputs mark_non_zero(Context& c) { return counted(cast(c[0], DType::boolean)); }

Tensor non_zero(Context& c) {
  // As on the CPU, a scalar counts as a vector of one.
  const Shape shape = c[2]->rank() == 0 ? Shape{1} : c[2]->shape;
  return cast(coordinates(marked_positions(c), shape, 0), DType::i64);
}

/// Without an axis, Compress and Unique work on the elements in a row.
std::pair<Tensor, int> with_axis(Context& c, Tensor x) {
  if (!c.has("axis")) return {flat(x), 0};
  return {x, resolve_axis(c.integer("axis"), x->rank())};
}

Outputs mark_condition(Context& c) {
  const auto [x, axis] = with_axis(c, c[0]);
  return counted(slice(flat(c[1]), 0, 0, min(c[1]->count(), x->dim(axis))));
}

Tensor compress(Context& c) {
  const auto [x, axis] = with_axis(c, c[2]);
  return slices_at(x, axis, marked_positions(c));
}

/// Sorts the slices, and marks each that differs from the one before.
Outputs mark_unique(Context& c) {
  const auto [x, axis] = with_axis(c, c[0]);
  const Dim length = x->dim(axis);
  const Tensor moved = move_axis(x, axis, 0);
  const Tensor keys = reshape(moved, {length, product(part(moved->shape, 1))});
  const Tensor order = sorted_positions(keys, length, false);
  const Tensor sorted = slices_at(keys, 0, order);
  const Tensor differs = reduce(Reduction::max, ~equal(sorted, pad_axis(sorted, 0, 1, -1)), {1});
  std::vector<Tensor> results =
      counted(flat(differs) | equal(positions_along(c.graph(), {length}, 0), 0));
  results.push_back(order);
  return results;
}

Outputs unique(Context& c) {
  const auto [x, axis] = with_axis(c, c[3]);
  const Tensor order = c[2];
  const Tensor starts = marked_positions(c);
  Tensor first = take(order, starts);
  Tensor counts = marked_positions(c, 1) - starts;
  // Sorting a permutation inverts it.
  Tensor inverse = take(c[0], sorted_positions(order)) - 1;
  if (!c.flag("sorted", true)) {
    const Tensor as_met = sorted_positions(first);
    first = take(first, as_met);
    counts = take(counts, as_met);
    inverse = take(sorted_positions(as_met), inverse);
  }
  return {slices_at(x, axis, first), cast(first, DType::i64), cast(inverse, DType::i64),
          cast(counts, DType::i64)};
}

Outputs top_k(Context& c) {
  const int axis = resolve_axis(c.integer("axis", -1), c[0]->rank());
  const Dim k = c.has(1) ? c.dim(1) : c.integer("k");
  const Tensor x = move_axis(c[0], axis, -1);
  require(c.symbols().at_most(0, k) && c.symbols().at_most(k, x->dim(-1)), "k is ", k.hint(),
          ", and axis ", axis, " has ", x->dim(-1).hint(), " elements");
  const Tensor order = sorted_positions(with_last_axis(x), k, c.flag("largest", true));
  return {move_axis(take(x, order), -1, axis), move_axis(cast(order, DType::i64), -1, axis)};
}

/// Each box as its low corner and its high one.
Tensor corners(Tensor boxes, bool centred) {
  const Tensor a = slice(boxes, 2, 0, 2);
  const Tensor b = slice(boxes, 2, 2, 2);
  return centred ? concat({a - b * 0.5, a + b * 0.5}, 2)
                 : concat({minimum(a, b), maximum(a, b)}, 2);
}

Outputs mark_kept_boxes(Context& c) {
  const Tensor scores = c[1];
  require_rank(scores, 3, 3);
  const Dim count = scores->dim(2);
  require(same_shape(c.symbols(), c[0]->shape, {scores->dim(0), count, 4}),
          "the boxes do not fit the scores");
  const Tensor overlap = c.has(3) ? c.single(3) : literal(scores, 0);
  require(!overlap->is(Primitive::fill) ||
              (overlap->fill_value().real >= 0 && overlap->fill_value().real <= 1),
          "iou_threshold must be from 0 to 1");
  const Dim limit = c.has(2) ? c.dim(2) : 0;
  const Dim most = c.symbols().at_most(limit, kMaxElements) ? min(max(limit, 0), count) : count;

  const Tensor order = sorted_positions(with_last_axis(scores), count, true);
  const Shape shape = joined(scores->shape, {4});
  const Index at = axis_variables(c.symbols(), shape);
  const Tensor boxes = gather(corners(c[0], c.flag("center_point_box")), shape, {at[0], 0, at[3]},
                              {1}, {with_last_axis(order)}, Bounds::clamp);
  const Tensor eligible = c.has(4) ? less(c.single(4), take(scores, order))
                                   : fill(c.graph(), DType::boolean, {}, {.integer = 1});
  std::vector<Tensor> results = counted(suppress(boxes, eligible, overlap, most));
  results.push_back(order);
  return results;
}

Tensor kept_boxes(Context& c) {
  const Tensor order = c[2];
  const Tensor kept = marked_positions(c);
  const Tensor is_box = equal(positions_along(c.graph(), {3}, 0), 2);
  return cast(
      where(is_box, along(take(flat(order), kept), 0, 2), coordinates(kept, order->shape, 1)),
      DType::i64);
}

}  // namespace

void add_selection_operators(OperatorTable& table) {
  table.add("TopK", 1, top_k).reads("axis k").flags("largest").ignores("sorted");
  table.add_expansion("Compress", 9, in_two_nodes(".MarkCondition", ".Compress", {}, 1))
      .reads("axis");
  table
      .add_expansion("NonMaxSuppression", 10,
                     in_two_nodes(".MarkKeptBoxes", ".NonMaxSuppression", {DType::i32}, 0))
      .flags("center_point_box");
  table.add_expansion("NonZero", 9, in_two_nodes(".MarkNonZero", ".NonZero", {}, 1));
  table.add_expansion("Unique", 11, in_two_nodes(".MarkUnique", ".Unique", {DType::i32}, 1))
      .reads("axis")
      .flags("sorted");

  table.add("MarkCondition", 1, mark_condition, kInternalDomain);
  table.add("Compress", 1, compress, kInternalDomain);
  table.add("MarkKeptBoxes", 1, mark_kept_boxes, kInternalDomain);
  table.add("NonMaxSuppression", 1, kept_boxes, kInternalDomain);
  table.add("MarkNonZero", 1, mark_non_zero, kInternalDomain);
  table.add("NonZero", 1, non_zero, kInternalDomain);
  table.add("MarkUnique", 1, mark_unique, kInternalDomain);
  table.add("Unique", 1, unique, kInternalDomain);
}

}  // namespace reprise
