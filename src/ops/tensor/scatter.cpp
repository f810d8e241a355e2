// Operators that write at positions which are data. The updates are sorted by where they go. So
// duplicates are combined in the order given, the last one wins where there is no reduction, and no
// two invocations write the same word.
#include <algorithm>
#include <functional>

#include "ir/kv_cache.h"
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/desugar.h"
#include "ops/table.h"

namespace reprise {
namespace {

using Combination = std::optional<ScalarOp>;

Combination combination_of(Context& c) {
  const std::string name = c.choice("reduction", "none", {"none", "add", "mul", "min", "max"});
  const bool logical = c[0]->type == DType::boolean;
  if (name == "none") return std::nullopt;
  if (name == "add") return logical ? ScalarOp::max : ScalarOp::add;
  if (name == "mul") return ScalarOp::multiply;
  return name == "min" ? ScalarOp::min : ScalarOp::max;
}

/// The offset within `axes` of `data` that `positions` name together. One out of range is an error.
Tensor checked_offsets(Graph& graph, const Shape& data, const std::vector<int>& axes,
                       const std::vector<Tensor>& positions, Bounds bounds = Bounds::check) {
  const Index at = axis_variables(graph.symbols(), data);
  Dim offset = 0;
  for (const int axis : axes) offset = offset * data[axis] + at[axis];
  const Tensor offsets = tabulate(graph, DType::i32, data, offset);
  return gather(offsets, positions[0]->shape, Index(data.size(), 0), axes, positions, bounds);
}

Tensor rows_at(Tensor x, Tensor positions) {
  return take_along(x, x->rank() - 2, with_last_axis(positions));
}

/// Rows of `updates` [..., m, width] that go to `targets` [..., m], in the order of those.
class SortedUpdates {
 public:
  SortedUpdates(Tensor unsorted, Tensor updates, Combination op)
      : order_(sorted_positions(unsorted)),
        targets_(take(unsorted, order_)),
        updates_(updates),
        op_(op) {}

  Tensor targets() const { return targets_; }
  bool combines() const { return op_.has_value(); }

  /// What `old` becomes once the updates of its target up to the sorted position `last` are made.
  Tensor applied(Tensor old, Tensor last) const {
    if (!op_) return rows_at(updates_, take(order_, last));
    const auto as_number = [](Tensor x) {
      return x->type == DType::boolean ? cast(x, DType::i32) : widen(x);
    };
    const Tensor running = scan(*op_, move_axis(as_number(rows_at(updates_, order_)), -1, -2),
                                move_axis(with_last_axis(targets_), -1, -2));
    return cast(apply(*op_, as_number(old), rows_at(move_axis(running, -1, -2), last)), old->type);
  }

 private:
  Tensor order_;
  Tensor targets_;
  Tensor updates_;
  Combination op_;
};

/// `data` [..., n, width] with its updates. Each element of the result looks up its own.
Tensor scatter_rows(Tensor data, const SortedUpdates& updates) {
  const Tensor row = positions_along(*data->graph, part(data->shape, 0, -1), data->rank() - 2);
  // Where no update is at or before the row, this is clamped to one that goes elsewhere.
  const Tensor last = search(updates.targets(), row + 1) - 1;
  const Tensor updated = with_last_axis(equal(take(updates.targets(), last), row));
  return where(updated, updates.applied(data, last), data);
}

/// Whether to change `x` in place. Integers that the graph computes are mostly sizes, which
/// lowering can follow only through `scatter_rows`.
bool works_in_place(Tensor x, Dim width) {
  return provably_multiple(width * bits(x->type), 32) &&
         (is_float(x->type) || x->is(Primitive::input));
}

/// The same in place, at a cost that follows the updates. `x` is taken with the shape `as_rows`,
/// `row_of` says which of them a target is, and a target that is not below `end` is left out.
Tensor scatter_in_place(Tensor x, const Shape& as_rows, const SortedUpdates& updates, Dim end,
                        const std::function<Tensor(Tensor)>& row_of) {
  Graph& graph = *x->graph;
  const Tensor targets = updates.targets();
  const Dim count = targets->count();
  const Dim width = as_rows[1];
  const Tensor own = positions_along(graph, targets->shape, targets->rank() - 1);
  const Tensor is_last = equal(own + 1, size_as(graph, DType::i32, targets->dim(-1))) |
                         ~equal(take(targets, own + 1), targets);
  const Tensor counts = is_last & less(targets, size_as(graph, DType::i32, end));
  const Tensor rows = flat(where(counts, row_of(targets), kNowhere));
  const Tensor data = reshape(x, as_rows);
  const Tensor old = reshape(rows_at(data, rows), joined(targets->shape, {width}));
  Tensor values = reshape(updates.applied(old, own), {count, width});
  // What is read of `x` is read before the first row changes.
  if (updates.combines()) values = materialized(values);
  return reshape(
      update(workspace(data, x), values, with_last_axis(rows), 0, prim::Update::Of::scatter),
      x->shape);
}

/// `targets` count through the first `depth` axes of `x`.
Tensor scatter_slices(Tensor x, int64_t depth, Tensor targets, Tensor slices, Combination op) {
  const Dim rows = product(part(x->shape, 0, depth));
  const Dim width = product(part(x->shape, depth));
  const SortedUpdates updates(flat(targets), reshape(slices, {targets->count(), width}), op);
  if (works_in_place(x, width))
    return scatter_in_place(x, {rows, width}, updates, rows, std::identity());
  return reshape(scatter_rows(reshape(x, {rows, width}), updates), x->shape);
}

/// 1 if ScatterElements has one index for each whole row, as in graph networks. Then only those
/// have to be sorted. Where there are very many, it pays to wait for the device to compare them.
Tensor has_index_for_each_row(Context& c) {
  constexpr int64_t kManyIndices = 1 << 20;
  const auto known = [&](int answer) {
    return fill(c.graph(), DType::i32, {}, {.integer = answer});
  };
  const Tensor indices = c[1];
  if (indices->rank() < 2 || indices->rank() != c[0]->rank() ||
      c.integer("axis", 0) % indices->rank() != 0)
    return known(0);
  const Tensor given = indices->is(Primitive::broadcast) ? indices->inputs[0] : indices;
  const bool is_spread = given->count() == indices->dim(0) && given->dim(0) == indices->dim(0);
  if ((!is_spread && !c.symbols().at_most(kManyIndices, indices->count())) ||
      !same_shape(c.symbols(), part(indices->shape, 1), part(c[0]->shape, 1)))
    return known(0);
  if (is_spread) return known(1);
  const Tensor rows = as_rows(indices, 1);
  return reduce_last(Reduction::min, flat(cast(equal(rows, slice(rows, 1, 0, 1)), DType::i32)));
}

void in_two_nodes(Expansion& e) {
  OnnxNode node = e.original();
  const ValueId by_rows = e.scalar(DType::i32);
  e.add(".HasIndexForEachRow", node.inputs, {by_rows}, node.attributes);
  node.inputs.push_back(by_rows);
  e.add("." + node.type, node.inputs, node.outputs, node.attributes);
}

Tensor scatter_elements(Context& c) {
  const Combination op = combination_of(c);
  const Tensor x = c[0];
  const int axis = resolve_axis(c.integer("axis", 0), x->rank());
  require_rank(c[1], x->rank(), x->rank());
  require(same_shape(c.symbols(), c[1]->shape, c[2]->shape), "the indices and the updates differ");
  if (c[1]->empty()) return x;
  if (c.integers(3).at(0) != 0) {
    const Tensor first = flat(slice(as_rows(c[1], 1), 1, 0, 1));
    return scatter_slices(x, 1, checked_offsets(c.graph(), x->shape, {0}, {first}), c[2], op);
  }

  // Where the indices are smaller than the data, they are filled up with a target beyond it.
  const Shape none(x->rank(), 0);
  Shape missing = none;
  for (int other = 0; other < x->rank(); ++other) {
    if (other == axis || c.symbols().equal(c[1]->dim(other), x->dim(other))) continue;
    missing[other] = x->dim(other) - c[1]->dim(other);
    require(c.symbols().at_most(0, missing[other]), "the indices are larger than the data on axis ",
            other);
  }
  const Tensor targets =
      pad(checked_offsets(c.graph(), x->shape, {axis}, {c[1]}), none, missing, highest(DType::i32));
  const auto as_column = [&](Tensor y) { return with_last_axis(move_axis(y, axis, -1)); };
  const SortedUpdates updates(move_axis(targets, axis, -1), as_column(pad(c[2], none, missing, {})),
                              op);
  if (works_in_place(x, 1)) {
    return scatter_in_place(x, {x->count(), 1}, updates, x->dim(axis), [&](Tensor sorted) {
      Index at = axis_variables(c.symbols(), sorted->shape);
      at.back() = 0;
      std::rotate(at.begin() + axis, at.end() - 1, at.end());
      return tabulate(c.graph(), DType::i32, sorted->shape, flatten(at, x->shape)) +
             sorted * size_as(c.graph(), DType::i32, product(part(x->shape, axis + 1)));
    });
  }
  const Tensor result = scatter_rows(as_column(x), updates);
  return move_axis(reshape(result, part(result->shape, 0, -1)), -1, axis);
}

Tensor scatter_nd(Context& c) {
  const Combination op = combination_of(c);
  const Tensor x = c[0];
  require_rank(c[1], 1);
  const int64_t depth = c.symbols().fix(c[1]->dim(-1));
  const Shape head = part(c[1]->shape, 0, -1);
  const Shape tail = part(x->shape, depth);
  require(depth <= x->rank() && same_shape(c.symbols(), c[2]->shape, joined(head, tail)),
          "the updates do not fit the indices and the data");
  if (c[2]->empty()) return x;

  std::vector<Tensor> positions(depth);
  for (int64_t i = 0; i < depth; ++i)
    positions[i] = reshape(slice(c[1], c[1]->rank() - 1, i, 1), head);
  const Tensor targets =
      depth == 0 ? fill(c.graph(), DType::i32, head, {})
                 : checked_offsets(c.graph(), x->shape, axes_between(0, depth), positions);
  return scatter_slices(x, depth, targets, c[2], op);
}

Tensor max_unpool(Context& c) {
  const Tensor x = c[0];
  const std::vector<int64_t> kernel = c.integers("kernel_shape");
  const size_t rank = kernel.size();
  const std::vector<int64_t> strides = c.integers("strides", std::vector<int64_t>(rank, 1));
  const std::vector<int64_t> pads = c.integers("pads", std::vector<int64_t>(2 * rank, 0));
  require(x->shape.size() == rank + 2 && strides.size() == rank && pads.size() == 2 * rank,
          "the kernel, the strides or the pads do not fit the input");
  require(same_shape(c.symbols(), x->shape, c[1]->shape), "the indices and the input differ");
  Shape shape = x->shape;
  for (size_t i = 0; i < rank; ++i)
    shape[i + 2] = (shape[i + 2] - 1) * strides[i] + kernel[i] - pads[i] - pads[i + rank];
  if (c.has(2)) {
    // As on the CPU, the indices then count through this shape.
    const Shape given = c.dims(2);
    require(given.size() == shape.size() && c.symbols().at_most(product(shape), product(given)),
            "the output shape ", hints(given), " is smaller than ", hints(shape));
    shape = given;
  }
  const Tensor zeros = fill(c.graph(), x->type, shape, {});
  if (x->empty()) return zeros;
  const Tensor targets = checked_offsets(c.graph(), {zeros->count()}, {0}, {c[1]}, Bounds::natural);
  const SortedUpdates updates(flat(targets), reshape(x, {x->count(), 1}), std::nullopt);
  return reshape(scatter_rows(reshape(zeros, {zeros->count(), 1}), updates), shape);
}

/// The updates of one batch entry lie side by side, so there is nothing to sort.
Tensor tensor_scatter(Context& c) {
  const std::string mode = c.choice("mode", "linear", {"linear", "circular"});
  const Tensor cache = c[0];
  const Tensor fresh = c[1];
  const int rank = cache->rank();
  const int axis = resolve_axis(c.integer("axis", -2), rank);
  require(axis > 0, "the sequence axis cannot be the batch axis");
  require_rank(fresh, rank, rank);
  const Dim capacity = cache->dim(axis);
  const Dim length = fresh->dim(axis);
  Shape fitting = cache->shape;
  fitting[axis] = length;
  require(same_shape(c.symbols(), fresh->shape, fitting) && c.symbols().at_most(length, capacity),
          "the update does not fit the cache");
  require(!c.has(2) || same_shape(c.symbols(), c[2]->shape, {cache->dim(0)}),
          "there must be one write index for each batch entry");
  if (fresh->empty()) return cache;

  const Tensor size = sizes(c.graph(), {}, {capacity});
  Tensor start = c.has(2) ? c[2] : fill(c.graph(), DType::i64, {1}, {});
  Shape starts = cache->shape;
  if (mode == "linear") {
    starts[axis] = capacity - length + 1;
  } else {
    start = where(less(start, 0), start, apply(ScalarOp::remainder, start, size));
  }
  c.advise("The write indices cannot be negative, or run past the end of a linear cache");
  start = along(cache_starts(start, starts[axis]), 0, rank);
  if (can_update(cache, axis)) {
    Tensor rows = start + along(positions_along(c.graph(), {length}, 0), axis, rank);
    if (mode == "circular") {
      const Tensor end = cast(size, DType::i32);
      rows = where(less(rows, end) | equal(start, kNowhere), rows, rows - end);
    }
    return update(workspace(cache, cache), fresh, rows, axis);
  }

  // Only a circular step is expensive enough to be stored, so only that one is kept small.
  Tensor step = along(positions_along(c.graph(), {capacity}, 0), axis, rank);
  step = (mode == "linear" ? broadcast_to(step, cache->shape) : step) - start;
  // kNowhere leaves every step negative, also after this.
  if (mode == "circular") step = where(less(step, 0), step + cast(size, DType::i32), step);
  // A negative step wraps to a large one.
  const Tensor inside = less(cast(step, DType::u32), size_as(c.graph(), DType::u32, length));
  const Tensor moved = gather(fresh, cache->shape, axis_variables(c.symbols(), cache->shape),
                              {axis}, {step}, Bounds::clamp);
  return overwritten(cache, moved, inside);
}

}  // namespace

void add_scatter_operators(OperatorTable& table) {
  table.add("MaxUnpool", 9, max_unpool).reads("kernel_shape pads strides");
  table.add_expansion("Scatter", 9, in_two_nodes).reads("axis");
  table.add_expansion("ScatterElements", 11, in_two_nodes)
      .reads("axis")
      .choice("reduction", "none add mul min max");
  table.add("HasIndexForEachRow", 1, has_index_for_each_row, kInternalDomain);
  table.add("Scatter", 1, scatter_elements, kInternalDomain);
  table.add("ScatterElements", 1, scatter_elements, kInternalDomain);
  table.add("ScatterND", 11, scatter_nd).reads("reduction");
  table.add("TensorScatter", 24, tensor_scatter).reads("axis mode");
}

}  // namespace reprise
