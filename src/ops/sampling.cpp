// Operators that sample a picture at coordinates which are data.
#include "ops/convolution.h"
#include "ops/interpolation.h"
#include "ops/table.h"
#include "ops/window.h"

namespace reprise {
namespace {

/// What each point reads along one spatial axis. Both are [batch, points, taps].
struct Taps {
  Tensor positions;
  Tensor weights;
};

enum class Filter : uint8_t { nearest, linear, cubic };

/// `coordinates` are [batch, points], with element i of the axis at i.
Taps taps_around(Tensor coordinates, Filter filter) {
  constexpr double kFarthest = 1 << 30;
  const Tensor at = minimum(maximum(with_last_axis(coordinates), -kFarthest), kFarthest);
  if (filter == Filter::nearest) {
    return {cast(apply(ScalarOp::round, {at}), DType::i32),
            broadcast_to(literal(at, 1), at->shape)};
  }
  const bool cubic = filter == Filter::cubic;
  const Tensor step = counting(*at->graph, DType::i32, cubic ? 4 : 2) - (cubic ? 1 : 0);
  const Tensor whole = apply(ScalarOp::floor, {at});
  const Tensor distance = cast(step, DType::f32) - (at - whole);
  return {cast(whole, DType::i32) + step,
          cubic ? cubic_weight(distance, -0.75) : linear_weight(distance)};
}

/// Reduces the weighted taps of each point to [batch, points, channels]. `x` has its channels last,
/// and its edges repeat. `images`, if given, chooses the picture for each entry of the batch.
Tensor sampled(Tensor x, const std::vector<Taps>& axes, Reduction reduction = Reduction::sum,
               Tensor images = {}) {
  Shape counts;
  for (const Taps& axis : axes) counts.push_back(axis.positions->dim(2));
  const Shape table = joined(part(axes[0].positions->shape, 0, 2), {1, product(counts)});
  const Shape shape{table[0], table[1], x->dim(-1), table[3]};
  const Index in_table = axis_variables(x->graph->symbols(), table);
  const Index tap = unflatten(in_table[3], counts);

  std::vector<Tensor> positions;
  if (images) positions.push_back(along(images, 0, 4));
  Tensor weights = literal(widen(x), 1);
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const Index index{in_table[0], in_table[1], tap[axis]};
    Tensor along_axis = axes[axis].positions;
    // One gather checks all of its positions or none.
    if (images)
      along_axis = minimum(maximum(along_axis, 0), size_like(along_axis, x->dim(axis + 1) - 1));
    positions.push_back(view(along_axis, table, index));
    weights = weights * view(axes[axis].weights, table, index);
  }
  const Index at = axis_variables(x->graph->symbols(), shape);
  const Tensor values = gather(x, shape, joined(joined({at[0]}, Index(axes.size())), {at[2]}),
                               axes_between(images ? 0 : 1, x->rank() - 1), positions,
                               images ? Bounds::check : Bounds::clamp);
  return reduce_last(reduction, widen(values) * weights);
}

/// The same with zeros all around `x`.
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
  std::string mode = c.text("mode", "linear");
  if (mode.starts_with("bi")) mode.erase(0, 2);
  const std::string padding = c.text("padding_mode", "zeros");
  support_only(mode == "nearest" || mode == "linear" || mode == "cubic", "the mode '", mode, "'");
  support_only(padding == "zeros" || padding == "border" || padding == "reflection",
               "the padding mode '", padding, "'");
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
  require_rank(x, 3);
  require_rank(weights, x->rank(), x->rank());
  const int rank = x->rank() - 2;
  const int64_t groups = c.integer("group", 1);
  const int64_t sets = c.integer("offset_group", 1);
  const Dim batch = x->dim(0);
  const Dim outputs = weights->dim(0);
  require(groups > 0 && sets > 0 && symbols.equal(x->dim(1), weights->dim(1) * groups) &&
              symbols.equal(outputs % groups, 0) && symbols.equal(x->dim(1) % sets, 0),
          "the channels do not fit the weights and the groups");
  const Window window(c, part(x->shape, 2), part(weights->shape, 2));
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
      const Tensor i = cast(iota(c.graph(), shape, axis), DType::i32);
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

/// How the regions divide into bins along one axis, 0 for the height. Each is [regions, 1, 1].
struct Bins {
  Bins(const Context& c, int axis)
      : count(c.integer(axis == 0 ? "output_height" : "output_width", 1)) {
    require_rank(c[1], 2, 2);
    require(c.symbols().equal(c[1]->dim(1), 4), "each region needs four coordinates");
    require(count > 0 && c.integer("sampling_ratio", 0) >= 0,
            "the output size must be positive, and sampling_ratio not negative");
    const bool centred = c.text("coordinate_transformation_mode",
                                c.integer("opset") < 16 ? "" : "half_pixel") == "half_pixel";
    const auto edge = [&](int column) {
      return with_last_axis(slice(widen(c[1]), 1, column, 1)) * c.real("spatial_scale", 1) -
             (centred ? 0.5 : 0);
    };
    start = edge(1 - axis);
    const Tensor length = edge(3 - axis) - start;
    size = (centred ? length : maximum(length, 1)) / count;
    const int64_t ratio = c.integer("sampling_ratio", 0);
    samples = ratio > 0 ? literal(size, static_cast<double>(ratio)) : apply(ScalarOp::ceil, {size});
  }

  int64_t count;
  Tensor start;
  Tensor size;
  Tensor samples;
};

/// The most samples that any bin takes along each axis.
Tensor most_samples(Context& c) {
  const auto most = [&](int axis) {
    const Tensor samples = Bins(c, axis).samples;
    const Tensor largest = reduce(Reduction::max, samples, axes_between(0, samples->rank()));
    return reshape(maximum(cast(maximum(largest, 1), DType::i64), 1), {1});
  };
  return concat({most(0), most(1)}, 0);
}

Tensor align_regions(Context& c) {
  const std::string mode = c.text("mode", "avg");
  require(mode == "avg" || mode == "max", "unknown mode ", mode);
  require_rank(c[0], 4, 4);
  const Shape most = c.dims(3);
  const std::array bins{Bins(c, 0), Bins(c, 1)};
  const Shape places{c[1]->dim(0), bins[0].count, bins[1].count};
  require(same_shape(c.symbols(), c[2]->shape, {places[0]}), "each region needs one batch index");

  std::vector<Taps> axes;
  for (int axis = 0; axis < 2; ++axis) {
    const Bins& bin = bins.at(axis);
    const Tensor number = counting(c.graph(), DType::f32, most[axis]);
    // A bin with fewer samples repeats its last, which changes no maximum.
    const Tensor samples = maximum(bin.samples, 1);
    const Tensor at = bin.start + counting(c.graph(), DType::f32, bin.count, 0, 2) * bin.size +
                      (minimum(number, samples - 1) + 0.5) * bin.size / samples;
    const Tensor size = size_like(at, c[0]->dim(axis + 2));
    const Tensor counts = less_equal(-1, at) & less_equal(at, size) &
                          less(mode == "avg" ? number : literal(at, 0), bin.samples);
    const Tensor share = where(counts, mode == "avg" ? 1 / samples : literal(at, 1), 0);
    const Taps taps = taps_around(minimum(maximum(at, 0), size - 1), Filter::linear);
    const auto for_each_bin = [&](Tensor x) {
      Shape own{places[0], 1, 1, 2 * most[axis]};
      own[axis + 1] = bin.count;
      return reshape(broadcast_to(reshape(x, own), joined(places, {own[3]})),
                     {places[0], places[1] * places[2], own[3]});
    };
    axes.push_back(
        {for_each_bin(taps.positions), for_each_bin(taps.weights * with_last_axis(share))});
  }
  // A negative index would count from the end.
  const Tensor images = where(less(c[2], 0), c[2] - size_like(c[2], c[0]->dim(0)), c[2]);
  const Tensor y =
      sampled(channels_last(c[0]), axes, mode == "avg" ? Reduction::sum : Reduction::max, images);
  return channels_first(reshape(cast(y, c[0]->type), joined(places, {c[0]->dim(1)})));
}

/// Without a sampling_ratio the number of samples depends on the regions, so it is an input.
void expand_roi_align(Expansion& e) {
  const OnnxNode& node = e.original();
  auto attributes = node.attributes;
  attributes["opset"] = int64_t{node.version};
  std::vector<ValueId> inputs = node.inputs;
  inputs.push_back(e.value(DType::i64, std::vector<int64_t>{2}));
  e.add(".RoiSamples", {kAbsent, inputs.at(1)}, {inputs.back()}, attributes);
  e.add(".RoiAlign", inputs, node.outputs, attributes);
}

}  // namespace

void add_sampling_operators(OperatorTable& table) {
  table.add("GridSample", 16, grid_sample);
  table.add("AffineGrid", 20, affine_grid);
  table.add("DeformConv", 19, deformable_convolution);
  table.add_expansion("RoiAlign", 10, expand_roi_align);
  table.add("RoiSamples", 1, most_samples, kInternalDomain);
  table.add("RoiAlign", 1, align_regions, kInternalDomain);
}

}  // namespace reprise
