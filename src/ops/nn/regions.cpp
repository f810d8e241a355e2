// RoiAlign and MaxRoiPool. How much a bin reads depends on the regions, so each operator is two
// nodes: the first finds the most that any bin reads, and the second has that as a size.
#include <array>

#include "ops/compose.h"
#include "ops/nn/convolution.h"
#include "ops/nn/interpolation.h"
#include "ops/nn/window.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// The largest element of each of the two, but at least 1.
Tensor largest_of(Tensor rows, Tensor columns) {
  const auto most = [](Tensor x) {
    return maximum(cast(maximum(reduce(Reduction::max, flat(x), {0}), 1), DType::i64), 1);
  };
  return concat({most(rows), most(columns)}, 0);
}

/// `x`, which is [regions, bins along `axis`, taps...], as [regions, all bins, taps].
Tensor for_each_bin(Tensor x, int axis, const Shape& places) {
  Shape own{places[0], 1, 1, product(part(x->shape, 2))};
  own[axis + 1] = places[axis + 1];
  return reshape(broadcast_to(reshape(x, own), joined(places, {own[3]})),
                 {places[0], places[1] * places[2], own[3]});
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

Tensor most_samples(Context& c) { return largest_of(Bins(c, 0).samples, Bins(c, 1).samples); }

Tensor align_regions(Context& c) {
  const std::string mode = c.text("mode", "avg");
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
    const Taps taps = taps_around(clamp(at, 0, size - 1), Filter::linear);
    axes.push_back({for_each_bin(taps.positions, axis, places),
                    for_each_bin(taps.weights * with_last_axis(share), axis, places)});
  }
  const Tensor y =
      sampled(channels_last(c[0]), axes, mode == "avg" ? Reduction::sum : Reduction::max, c[2]);
  return channels_first(reshape(cast(y, c[0]->type), joined(places, {c[0]->dim(1)})));
}

/// The elements that MaxRoiPool's bins cover along one axis. Both are i32 of [regions, bins, 1].
struct Spans {
  Spans(const Context& c, int axis) {
    require_rank(c[0], 4, 4);
    require_rank(c[1], 2, 2);
    require(c.symbols().equal(c[1]->dim(1), 5), "each region needs an index and four coordinates");
    require(c.has("pooled_shape"), "pooled_shape is missing");
    const Dim count = per_axis(c, "pooled_shape", 2, 1)[axis];
    const auto edge = [&](int column) {
      const Tensor at =
          with_last_axis(slice(widen(c[1]), 1, column, 1)) * c.real("spatial_scale", 1);
      // Halves go away from zero.
      const Tensor size = apply(ScalarOp::floor, {abs(at) + 0.5});
      return where(less(at, 0), -size, size);
    };
    const Tensor first = edge(2 - axis);
    const Tensor step = maximum(edge(4 - axis) - first + 1, 1) / size_like(first, count);
    const Tensor bin = counting(c.graph(), DType::f32, count, 0, 2);
    const auto inside = [&](ScalarOp rounding, Tensor offset) {
      const Tensor size = size_like(first, c[0]->dim(axis + 2));
      return cast(clamp(first + apply(rounding, {offset}), 0, size), DType::i32);
    };
    start = inside(ScalarOp::floor, bin * step);
    length = inside(ScalarOp::ceil, (bin + 1) * step) - start;
  }

  Tensor start;
  Tensor length;
};

Tensor longest_spans(Context& c) { return largest_of(Spans(c, 0).length, Spans(c, 1).length); }

Tensor pool_regions(Context& c) {
  const std::array spans{Spans(c, 0), Spans(c, 1)};
  const Shape most = c.dims(2);
  const Shape places{c[1]->dim(0), spans[0].start->dim(1), spans[1].start->dim(1)};
  std::vector<Taps> axes;
  Tensor empty = fill(c.graph(), DType::boolean, {}, {});
  for (int axis = 0; axis < 2; ++axis) {
    const auto& [start, length] = spans.at(axis);
    // A shorter bin repeats its last element, which changes no maximum.
    const Tensor positions = for_each_bin(
        start + minimum(counting(c.graph(), DType::i32, most[axis]), length - 1), axis, places);
    axes.push_back({positions, fill(c.graph(), DType::f32, positions->shape, {.real = 1})});
    empty = empty | less(for_each_bin(length, axis, places), 1);
  }
  const Tensor images = cast(slice(c[1], 1, 0, 1), DType::i64);
  const Tensor y = where(empty, 0, sampled(channels_last(c[0]), axes, Reduction::max, images));
  return channels_first(reshape(cast(y, c[0]->type), joined(places, {c[0]->dim(1)})));
}

/// `second` gets the operator's inputs, and then the two sizes that `first` makes of them.
std::function<void(Expansion&)> measured_first(const char* first, const char* second) {
  return [=](Expansion& e) {
    const OnnxNode& node = e.original();
    auto attributes = node.attributes;
    attributes["opset"] = int64_t{node.version};
    std::vector<ValueId> inputs = node.inputs;
    inputs.push_back(e.value(DType::i64, std::vector<int64_t>{2}));
    e.add(first, node.inputs, {inputs.back()}, attributes);
    e.add(second, inputs, node.outputs, attributes);
  };
}

}  // namespace

void add_region_operators(OperatorTable& table) {
  table.add_expansion("RoiAlign", 10, measured_first(".RoiSamples", ".RoiAlign"))
      .reads("output_height output_width sampling_ratio spatial_scale")
      .choice("mode", "avg max")
      .choice("coordinate_transformation_mode", "half_pixel output_half_pixel");
  table.add("RoiSamples", 1, most_samples, kInternalDomain);
  table.add("RoiAlign", 1, align_regions, kInternalDomain);
  table.add_expansion("MaxRoiPool", 1, measured_first(".RoiSpans", ".MaxRoiPool"))
      .reads("pooled_shape spatial_scale");
  table.add("RoiSpans", 1, longest_spans, kInternalDomain);
  table.add("MaxRoiPool", 1, pool_regions, kInternalDomain);
}

}  // namespace reprise
