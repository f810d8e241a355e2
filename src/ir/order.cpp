#include "ir/order.h"

namespace reprise {
namespace {

/// One workgroup scans a row of up to this length. A longer one is cut into blocks.
constexpr int64_t kLongestScan = 4096;
constexpr int64_t kScanBlock = 1024;

/// A merge compares each key with each other run, so few wide passes do more work than many narrow
/// ones. But each pass is a dispatch, and a length that needs one more needs another Program.
constexpr int kFirstRun = 128;
constexpr int kMergedRuns = 8;

Shape with_width(Tensor x, Dim width) { return joined(part(x->shape, 0, -1), {width}); }

/// The last axis as [blocks, kScanBlock], filled up with `filler`.
Tensor in_blocks(Tensor x, Scalar filler) {
  const Dim blocks = ceil_divide(x->dim(-1), kScanBlock);
  const Tensor whole = pad_axis(x, x->rank() - 1, 0, blocks * kScanBlock - x->dim(-1), filler);
  return reshape(whole, joined(with_width(x, blocks), {kScanBlock}));
}

/// The last element of each block.
Tensor block_ends(Tensor x) {
  return reshape(slice(x, x->rank() - 1, kScanBlock - 1, 1), part(x->shape, 0, -1));
}

/// For each block, the element of `ends` that belongs to the one before.
Tensor from_block_before(Tensor ends, Scalar first) {
  return reshape(pad_axis(ends, ends->rank() - 1, 1, -1, first), joined(ends->shape, {1}));
}

/// Workgroups cannot wait for each other, so what the earlier blocks add up to is a scan of its
/// own.
Tensor scan_in_blocks(ScalarOp op, Tensor x, Tensor segments) {
  const Scalar identity = identity_of(op, x->type);
  const Tensor own = segments ? in_blocks(segments, highest(DType::i32)) : Tensor();
  const Tensor ends = segments ? block_ends(own) : Tensor();
  const Tensor local = scan(op, in_blocks(x, identity), own);
  Tensor total = apply(op, from_block_before(scan(op, block_ends(local), ends), identity), local);
  if (segments) total = where(equal(own, from_block_before(ends, {})), total, local);
  return slice(reshape(total, with_width(x, total->dim(-2) * kScanBlock)), x->rank() - 1, 0,
               x->dim(-1));
}

}  // namespace

Tensor positions_along(Graph& graph, const Shape& shape, int axis) {
  return tabulate(graph, DType::i32, shape, graph.symbols().index(axis, shape[axis]));
}

Tensor take(Tensor x, Tensor positions) {
  const Shape shape = with_width(x, positions->dim(-1));
  return gather(x, shape, axis_variables(x->graph->symbols(), shape), {x->rank() - 1}, {positions},
                Bounds::clamp);
}

ScalarOp operation_of(Reduction reduction) {
  if (reduction == Reduction::min || reduction == Reduction::arg_min) return ScalarOp::min;
  if (reduction == Reduction::max || reduction == Reduction::arg_max) return ScalarOp::max;
  return reduction == Reduction::product ? ScalarOp::multiply : ScalarOp::add;
}

Scalar identity_of(ScalarOp op, DType type) {
  if (op == ScalarOp::min) return highest(type);
  return op == ScalarOp::max ? lowest(type) : make_integer(type, op == ScalarOp::multiply ? 1 : 0);
}

Tensor scan(ScalarOp op, Tensor x, Tensor segments) {
  if (x->empty() || x->dim(-1) == 1) return x;
  if (!x->graph->symbols().at_most(x->dim(-1), kLongestScan))
    return scan_in_blocks(op, x, segments);
  Node node{prim::Scan{op}, x->type, x->shape, {x}};
  if (segments) node.inputs.push_back(broadcast_to(segments, x->shape));
  return x->graph->add(std::move(node));
}

Tensor sorted_positions(Tensor keys, Dim count, bool descending) {
  Graph& graph = *keys->graph;
  const Shape rows = part(keys->shape, 0, -2);
  const Dim length = keys->dim(-2);
  const int axis = keys->rank() - 2;
  if (keys->empty() || length == 1 || count.hint() == 0)
    return positions_along(graph, joined(rows, {count}), axis);

  // No run needs to be longer than `count`, so each pass of a TopK has less to do than the last.
  Tensor positions = positions_along(graph, joined(rows, {length}), axis);
  Dim run = 1;
  for (int64_t covered = kFirstRun;; covered *= kMergedRuns) {
    const int runs = covered == kFirstRun ? kFirstRun : kMergedRuns;
    const bool last = graph.symbols().at_most(length, covered);
    const Dim merged = last ? count : count == length ? covered : min(count, covered);
    const Dim whole = (length - 1) / covered;
    const Dim width =
        last || count == length ? count : whole * merged + min(merged, (length - 1) % covered + 1);
    positions = graph.add({prim::Merge{run, merged, runs, descending},
                           DType::i32,
                           joined(rows, {width}),
                           {keys, positions}});
    if (last) return positions;
    run = merged;
  }
}

Tensor sorted_positions(Tensor x) {
  return sorted_positions(reshape(x, joined(x->shape, {1})), x->dim(-1), false);
}

Tensor search(Tensor sorted, Tensor sought) {
  const Shape shape = with_width(sorted, sought->dim(-1));
  if (sorted->empty()) return fill(*sorted->graph, DType::i32, shape, {});
  return sorted->graph->add(
      {prim::Search{}, DType::i32, shape, {sorted, broadcast_to(sought, shape)}});
}

Tensor suppress(Tensor boxes, Tensor eligible, Tensor overlap, Dim most) {
  const Shape shape = part(boxes->shape, 0, -1);
  return equal(boxes->graph->add({prim::Suppress{most},
                                  DType::i32,
                                  shape,
                                  {boxes, broadcast_to(eligible, shape), overlap}}),
               1);
}

}  // namespace reprise
