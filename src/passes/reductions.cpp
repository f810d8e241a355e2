// Shapes reductions for the GPU. One workgroup takes a row, so a few long rows would leave the rest
// idle, and neighbouring invocations should read neighbouring elements.
#include <algorithm>
#include <cfloat>
#include <numeric>

#include "ir/order.h"
#include "ir/strides.h"
#include "passes/passes.h"

namespace reprise {
namespace {

constexpr int64_t kLongestRow = 16384;
/// Of a row whose elements are not neighbours in memory.
constexpr int64_t kLongestColumn = 4096;
constexpr int64_t kPieceLength = 256;
/// Four pieces side by side share their loads.
constexpr int64_t kFourPieces = 4 * kPieceLength;

int64_t stride(Tensor x, int axis, int64_t distance = 1) {
  return stride_of(x, axis, [](Tensor y) { return is_anchor(y->primitive()); }, distance);
}

Shape rows_of(Tensor x) { return part(x->shape, 0, -1); }

bool has_long_rows(Tensor x) {
  const Dim width = x->dim(-1);
  if (provably_at_most(width, kLongestColumn)) return false;
  const bool is_column = width.hint() > 1 && stride(x, -1) > 1;
  return x->graph->symbols().less(is_column ? kLongestColumn : kLongestRow, width);
}

/// Reduces the last axis, taking the rows in the order in which they lie.
Tensor reduce_in_memory_order(Reduction reduction, Tensor x) {
  const int last = x->rank() - 1;
  std::vector<int> places;
  std::vector<std::pair<int64_t, int>> slowest_first;
  for (int axis = 0; axis < last; ++axis) {
    const int64_t step = x->dim(axis).hint() > 1 ? stride(x, axis) : 0;
    if (step == 0) continue;
    places.push_back(axis);
    slowest_first.emplace_back(-step, axis);
  }
  std::ranges::sort(slowest_first);
  std::vector<int> order(x->shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> back = order;
  for (size_t i = 0; i < places.size(); ++i) {
    order[places[i]] = slowest_first[i].second;
    back[slowest_first[i].second] = places[i];
  }
  return transpose(reduce(reduction, transpose(x, order), {last}), back);
}

/// The shape of `x` with each row in sections. A row that joins several axes is cut where its
/// sections are interleaved in memory, as the channels of one group are with channels last.
Shape in_sections(Tensor x) {
  const Dim width = x->dim(-1);
  const Tensor source = x->is(Primitive::reshape) ? x->inputs[0] : x;
  Dim length = 1;
  for (int axis = source->rank() - 1; axis > 0; --axis) {
    length = length * source->dim(axis);
    if (length.hint() >= width.hint()) break;
    const int64_t sections = width.hint() / length.hint();
    if (length.hint() >= kFourPieces && length * sections == width &&
        stride(x, -1, length.hint()) < stride(x, -1))
      return joined(rows_of(x), {sections, length});
  }
  return joined(rows_of(x), {1, width});
}

/// `x` with its last axis filled up to `width` with what the reduction passes over.
Tensor filled_up(Reduction reduction, Tensor x, Dim width) {
  return pad_axis(x, x->rank() - 1, 0, width - x->dim(-1),
                  identity_of(operation_of(reduction), x->type));
}

Tensor reduce_rows(Reduction reduction, Tensor x);

/// Reduces the last two axes to one of size 1. A piece is every nth element of a section, so that
/// neighbouring pieces are neighbours in memory.
Tensor reduce_sections(Reduction reduction, Tensor x) {
  if (reduction == Reduction::mean) {
    const Tensor count = sizes(*x->graph, {}, {x->dim(-2) * x->dim(-1)});
    return reduce_sections(Reduction::sum, x) / cast(count, x->type);
  }
  const Dim pieces = ceil_divide(x->dim(-1), kFourPieces) * 4;
  const Tensor cut = reshape(filled_up(reduction, x, pieces * kPieceLength),
                             joined(rows_of(x), {kPieceLength, pieces}));
  const Tensor partial = reduce_in_memory_order(reduction, move_axis(cut, -2, -1));
  return reduce_rows(reduction,
                     reshape(partial, joined(part(x->shape, 0, -2), {x->dim(-2) * pieces})));
}

/// Here a piece is a run, since the first of equal extremes wins.
Tensor find_in_pieces(Reduction reduction, Tensor x) {
  const Dim width = x->dim(-1);
  const Shape pieces = joined(rows_of(x), {ceil_divide(width, kFourPieces)});
  const Tensor cut =
      reshape(filled_up(reduction, x, pieces.back() * kFourPieces), joined(pieces, {kFourPieces}));
  const Tensor within = reduce_in_memory_order(reduction, cut);
  const Tensor piece = reduce_rows(reduction, reshape(take(cut, within), pieces));
  const Tensor found = piece * kFourPieces + take(reshape(within, pieces), piece);
  // Padding wins only over a row of NaN.
  return where(less(found, sizes(*x->graph, {}, {width})), found, 0);
}

Tensor reduce_rows(Reduction reduction, Tensor x) {
  if (!has_long_rows(x)) return reduce_in_memory_order(reduction, x);
  if (prim::Reduce{reduction}.finds_position()) return find_in_pieces(reduction, x);
  return cast(reduce_sections(reduction, reshape(widen(x), in_sections(x))), x->type);
}

/// A long row is read again for each of its statistics. What they sum up has a shape of its own,
/// so that it is computed on the way, and not stored for the result to use too.
class LongRows {
 public:
  explicit LongRows(Tensor x) : whole(widen(x)), sections(reshape(whole, in_sections(x))) {}

  /// Each element of `sections`, less the statistic of its row.
  Tensor less_its(Tensor statistic) const {
    return sections - reshape(statistic, joined(statistic->shape, {1}));
  }

  Tensor whole;
  Tensor sections;
};

Tensor long_norm(const prim::Normalize& norm, const LongRows& x) {
  const Tensor mean =
      norm.centred ? reduce_sections(Reduction::mean, x.sections) : literal(x.whole, 0);
  const Tensor spread = x.less_its(mean);
  const Tensor variance = reduce_sections(Reduction::mean, spread * spread);
  return (x.whole - mean) * (1 / sqrt(variance + norm.epsilon));
}

/// A kernel for rows would read a large tensor across its order in memory.
bool has_many_columns(Tensor x) {
  constexpr int64_t kLeastElements = 1 << 20;
  return x->count().hint() >= kLeastElements && x->dim(-1).hint() > 1 && stride(x, -1) > 1;
}

Tensor softmax_in_stages(const prim::Softmax& softmax, Tensor rows) {
  const LongRows x(rows);
  const bool is_long = has_long_rows(rows);
  const auto statistic = [&](Reduction reduction, Tensor terms) {
    if (is_long) return reduce_sections(reduction, terms);
    return reshape(reduce_in_memory_order(reduction, terms), joined(rows_of(rows), {1}));
  };
  // A finite maximum makes a row of minus infinities NaN by 0 / 0, as in the kernel for short rows.
  const Tensor row_max = maximum(statistic(Reduction::max, x.sections), -FLT_MAX);
  const Tensor sum = statistic(Reduction::sum, exp(x.less_its(row_max)));
  const Tensor shifted = x.whole - row_max;
  return softmax.logarithm ? shifted - log(sum) : exp(shifted) / sum;
}

}  // namespace

GraphPtr arrange_reductions(GraphPtr graph) {
  const auto reduces = [](Tensor x) {
    return x->is(Primitive::reduce) || (x->is(Primitive::normalize) && has_long_rows(x->inputs[0]));
  };
  if (std::ranges::none_of(graph->live_nodes(), reduces)) return graph;
  return rewrite(*graph, [&](Tensor, Tensor x) {
    if (!reduces(x)) return x;
    if (x->is(Primitive::reduce)) return reduce_rows(x->as<prim::Reduce>().reduction, x->inputs[0]);
    return cast(long_norm(x->as<prim::Normalize>(), LongRows(x->inputs[0])), x->type);
  });
}

GraphPtr split_long_softmaxes(GraphPtr graph) {
  const auto splits = [](Tensor x) {
    return x->is(Primitive::softmax) &&
           (has_long_rows(x->inputs[0]) || has_many_columns(x->inputs[0]));
  };
  if (std::ranges::none_of(graph->live_nodes(), splits)) return graph;
  return rewrite(*graph, [&](Tensor, Tensor x) {
    if (!splits(x)) return x;
    return cast(softmax_in_stages(x->as<prim::Softmax>(), x->inputs[0]), x->type);
  });
}

}  // namespace reprise
