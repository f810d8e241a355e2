// Operators that sample a picture at coordinates which are data.
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/nn/convolution.h"
#include "ops/nn/interpolation.h"
#include "ops/nn/window.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// `sampled`, with zeros all around `x`.
Tensor sampled_in_zeros(Tensor x, std::vector<Taps> axes) {
  const Shape border = joined(joined({0}, Shape(axes.size(), 1)), {0});
  for (Taps& axis : axes) axis.positions = axis.positions + 1;
  return sampled(pad(x, border, border, {}), axes);
}

/// Mirrors `positions` into an axis: about its outer elements if `aligned`, else about their edges.
Tensor reflected(Tensor positions, Dim size, bool aligned) {
  const Dim period = aligned ? max(2 * size - 2, 1) : 2 * size;
  const Tensor distance = aligned ? abs(positions) : maximum(positions, -1 - positions);
  const Tensor phase = apply(ScalarOp::remainder, distance, size_like(positions, period));
  return minimum(phase, size_like(phase, aligned ? period : period - 1) - phase);
}

Tensor grid_sample(Context& c) {
  std::string mode =
      c.choice("mode", "linear", {"nearest", "linear", "cubic", "bilinear", "bicubic"});
  if (mode.starts_with("bi")) mode.erase(0, 2);
  const std::string padding = c.choice("padding_mode", "zeros", {"zeros", "border", "reflection"});
  support_only(is_float(c[0]->type), "sampling of ", c[0]->type);
  const Filter filter = mode == "nearest"  ? Filter::nearest
                        : mode == "linear" ? Filter::linear
                                           : Filter::cubic;
  const bool aligned = c.flag("align_corners");
  const Tensor x = c[0];
  const int rank = x->rank() - 2;
  require_rank(x, 3);
  require_rank(c[1], x->rank(), x->rank());
  require(c.symbols().equal(c[1]->dim(0), x->dim(0)) && c.symbols().equal(c[1]->dim(-1), rank),
          "the grid does not fit the input");
  const Shape points{x->dim(0), product(part(c[1]->shape, 1, -1))};
  const Tensor grid = reshape(widen(c[1]), joined(points, {rank}));

  std::vector<Taps> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim size = x->dim(axis + 2);
    const Tensor twice = reshape(slice(grid, 2, rank - 1 - axis, 1), points) + 1;
    Taps& taps = axes.emplace_back(taps_around(aligned ? twice * 0.5 * size_like(twice, size - 1)
                                                       : (twice * size_like(twice, size) - 1) * 0.5,
                                               filter));
    if (padding == "reflection") taps.positions = reflected(taps.positions, size, aligned);
  }
  const Tensor y = padding == "zeros" ? sampled_in_zeros(channels_last(x), axes)
                                      : sampled(channels_last(x), axes);
  return channels_first(reshape(cast(y, x->type), joined(part(c[1]->shape, 0, -1), {x->dim(1)})));
}

Tensor affine_grid(Context& c) {
  const Shape size = c.dims(1);
  const int rank = static_cast<int>(size.size()) - 2;
  require(
      (rank == 2 || rank == 3) && same_shape(c.symbols(), c[0]->shape, {size[0], rank, rank + 1}),
      "theta does not fit the size ", hints(size));
  const auto column = [&](int which) {
    return reshape(slice(widen(c[0]), 2, which, 1),
                   joined(joined({size[0]}, Shape(rank, 1)), {rank}));
  };
  Tensor grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Dim count = size[axis + 2];
    const Tensor twice = 2 * counting(c.graph(), DType::f32, count, axis + 1, rank + 2);
    const Tensor unit = c.flag("align_corners") ? twice / size_like(twice, max(count - 1, 1))
                                                : (twice + 1) / size_like(twice, count);
    grid = grid + (unit - 1) * column(rank - 1 - axis);
  }
  return cast(grid, c[0]->type);
}

Tensor deformable_convolution(Context& c) {
  Symbols& symbols = c.symbols();
  const Tensor x = c[0];
  const Tensor weights = c[1];
  const Window window = convolution_window(c, x, weights);
  const int rank = x->rank() - 2;
  const int64_t groups = c.integer("group", 1);
  const int64_t sets = c.integer("offset_group", 1);
  const Dim batch = x->dim(0);
  const Dim outputs = weights->dim(0);
  require(sets > 0 && symbols.equal(x->dim(1) % sets, 0), "the channels do not make ", sets,
          " offset groups");
  const Dim taps = product(window.kernel);
  const Dim places = product(window.output);
  const auto fits = [&](size_t input, Dim channels) {
    return same_shape(symbols, c[input]->shape, joined({batch, channels}, window.output));
  };
  require(fits(2, taps * sets * rank) && (!c.has(4) || fits(4, taps * sets)),
          "the offsets or the mask do not fit the output");

  const Shape points{batch * sets, taps * places};
  const Tensor offsets = reshape(widen(c[2]), {points[0], taps, rank, places});
  std::vector<Taps> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const auto along_axis = [&](const Shape& shape, Dim step) {
      const Tensor i = positions_along(c.graph(), shape, axis);
      return reshape(i * size_like(i, step), {product(shape)});
    };
    const Tensor regular = along(along_axis(window.kernel, window.dilations[axis]), 0, 3) +
                           along_axis(window.output, window.strides[axis]);
    const Tensor start = cast(regular - size_like(regular, window.before[axis]), DType::f32);
    axes.push_back(
        taps_around(reshape(start + slice(offsets, 2, axis, 1), points), Filter::linear));
  }
  const Dim share = x->dim(1) / sets;
  Tensor columns = sampled_in_zeros(
      channels_last(reshape(x, joined({points[0], share}, part(x->shape, 2)))), axes);
  if (c.has(4)) columns = columns * reshape(widen(c[4]), joined(points, {1}));

  const Dim depth = weights->dim(1) * taps;
  columns = transpose(reshape(columns, {batch, sets, taps, places, share}), {0, 3, 1, 4, 2});
  const Tensor left = move_axis(reshape(columns, {batch * places, groups, depth}), 1, 0);
  const Tensor right = move_axis(reshape(widen(weights), {groups, outputs / groups, depth}), 1, 2);
  Tensor y = reshape(move_axis(matmul(left, right), 0, 1),
                     joined(joined({batch}, window.output), {outputs}));
  if (c.has(3)) y = y + reshape(widen(c[3]), {outputs});
  return channels_first(cast(y, x->type));
}

}  // namespace

void add_sampling_operators(OperatorTable& table) {
  table.add("GridSample", 16, grid_sample).reads("mode padding_mode").flags("align_corners");
  table.add("AffineGrid", 20, affine_grid).flags("align_corners");
  table.add("DeformConv", 19, deformable_convolution)
      .reads("dilations group kernel_shape offset_group pads strides");
}

}  // namespace reprise
