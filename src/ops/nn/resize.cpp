// Resize and Upsample, one axis at a time. Positions are fractions of integers, so they stay exact
// at any size, and they are tables as long as one axis, so they cost little.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/compose.h"
#include "ops/nn/convolution.h"
#include "ops/nn/interpolation.h"
#include "ops/table.h"

namespace reprise {
namespace {

constexpr int kFloatDigits = 24;

struct Ratio {
  Dim above = 1;
  Dim below = 1;
};

struct Axis {
  Dim input;
  Dim output;
  Ratio scale;
  // As `float_bits`.
  Dim crop_start = float_bits(0);
  Dim crop_end = float_bits(1);
};

/// Output position i reads the input at (slope * i + start) / denominator, which is at least -1
/// unless a crop leaves the input.
struct Line {
  Dim slope;
  Dim start;
  Dim denominator;
};

struct Settings {
  explicit Settings(const Context& c)
      : mode(c.choice("mode", "nearest", {"nearest", "linear", "cubic"})),
        transform(c.choice(
            "coordinate_transformation_mode", c.version() < 11 ? "asymmetric" : "half_pixel",
            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
             "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding(c.choice("nearest_mode", c.version() < 11 ? "" : "round_prefer_floor",
                          {"", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        policy(c.choice("keep_aspect_ratio_policy", "stretch",
                        {"stretch", "not_larger", "not_smaller"})) {
    // The result would depend on how the CPU provider rounds on the way, which varies by layout.
    support_only(mode == "nearest" || is_float(c[0]->type), "interpolation between integers");
  }

  bool crops() const { return transform == "tf_crop_and_resize"; }

  std::string mode;
  std::string transform;
  std::string rounding;  ///< empty before opset 11: up when shrinking, else down
  std::string policy;
};

Ratio reduced(Dim above, Dim below) {
  if (above.is_constant() && below.is_constant()) {
    const int64_t common = std::max<int64_t>(std::gcd(above.hint(), below.hint()), 1);
    return {above / common, below / common};
  }
  return below != 0 && above % below == 0 ? Ratio{above / below, 1} : Ratio{above, below};
}

/// The first of the continued fractions of `scale` that rounds to it: 3/5 for 0.6f.
Ratio simplest_ratio(float scale) {
  std::pair<int64_t, int64_t> older{0, 1};
  std::pair<int64_t, int64_t> newer{1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<int64_t>(rest);
    older = std::exchange(newer,
                          {whole * newer.first + older.first, whole * newer.second + older.second});
    const double value = static_cast<double>(newer.first) / static_cast<double>(newer.second);
    if (static_cast<float>(value) == scale) return {newer.first, newer.second};
  }
}

bool is_scale(float scale) { return scale >= 0x1p-30 && scale < 0x1p24; }

/// The upper (0) or the lower (1) number of `simplest_ratio`, for a scale that a run gives.
const Formula kRatio{"ratio", [](int64_t bits, int64_t, int lower) -> int64_t {
                       if (!is_scale(float_from_bits(bits))) return 0;
                       const Ratio ratio = simplest_ratio(float_from_bits(bits));
                       return (lower != 0 ? ratio.below : ratio.above).hint();
                     }};

/// The whole part of `size` * `scale`, with the product rounded to a float as on the CPU.
Dim scaled_size(Symbols& symbols, Dim size, float scale, Ratio ratio) {
  const double exact =
      static_cast<double>(ratio.above.hint()) / static_cast<double>(ratio.below.hint());
  // A scale this close to its ratio cannot take a product of moderate size across an integer.
  if (exact == scale || (exact - scale < exact * 0x1p-25 &&
                         symbols.at_most(size * ratio.above, 1 << (kFloatDigits - 2)))) {
    return size * ratio.above / ratio.below;
  }
  int exponent = 0;
  const Dim digits =
      size * static_cast<int64_t>(std::ldexp(std::frexp(scale, &exponent), kFloatDigits));
  int64_t half_unit = 0;
  while (symbols.at_most(std::max<int64_t>(2 * half_unit, 1) << kFloatDigits, digits))
    half_unit = std::max<int64_t>(2 * half_unit, 1);
  return (digits + half_unit) / (int64_t{1} << (kFloatDigits - exponent));
}

/// `scales` are `float_bits`.
void apply_scales(Context& c, const std::vector<Dim>& scales, const std::vector<Axis*>& chosen) {
  require(scales.size() == chosen.size(), "there must be ", chosen.size(), " scales, not ",
          scales.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    Axis& axis = *chosen[i];
    const float scale = float_from_bits(scales[i].hint());
    require(is_scale(scale), "the scale ", scale, " is out of range");
    if (c.symbols().equal(scales[i], float_bits(1))) continue;
    axis.scale = {computed(kRatio, scales[i], 0, 0), computed(kRatio, scales[i], 0, 1)};
    if (scales[i].is_constant()) {
      axis.output = scaled_size(c.symbols(), axis.input, scale, axis.scale);
    } else {
      const Dim size = evaluated(ScalarOp::cast, DType::i64, DType::f32, axis.input);
      axis.output =
          evaluated(ScalarOp::cast, DType::f32, DType::i64,
                    evaluated(ScalarOp::multiply, DType::f32, DType::f32, size, scales[i]));
    }
  }
}

void apply_sizes(Context& c, const std::string& policy, const std::vector<Axis*>& chosen) {
  Symbols& symbols = c.symbols();
  const Shape wanted = c.dims(3);
  require(wanted.size() == chosen.size(), "there must be ", chosen.size(), " sizes, not ",
          wanted.size());
  std::optional<Ratio> common;
  for (size_t i = 0; i < chosen.size(); ++i) {
    Axis& axis = *chosen[i];
    axis.output = wanted[i];
    require(symbols.at_most(0, axis.output), "the sizes ", hints(wanted), " must not be negative");
    if (symbols.equal(axis.input, 0)) {
      require(symbols.equal(axis.output, 0), "an empty axis cannot grow");
      continue;
    }
    axis.scale = reduced(axis.output, axis.input);
    if (policy == "stretch") continue;
    if (!common || symbols.at_most(axis.scale.above * common->below,
                                   common->above * axis.scale.below) == (policy == "not_larger")) {
      common = axis.scale;
    }
  }
  for (size_t i = 0; common && i < chosen.size(); ++i) {
    chosen[i]->scale = *common;
    chosen[i]->output =
        (2 * chosen[i]->input * common->above + common->below) / (2 * common->below);
  }
}

std::vector<Axis> read_axes(Context& c, const Settings& settings) {
  const int rank = c[0]->rank();
  std::vector<Axis> axes;
  for (const Dim size : c[0]->shape) axes.push_back({size, size});
  std::vector<Axis*> chosen;
  const std::vector<int64_t> named = c.integers("axes");
  for (const int axis : named.empty() ? axes_between(0, rank) : resolve_axes(named, rank))
    chosen.push_back(&axes[axis]);

  const auto given = [&](size_t input) { return c.has(input) && !c[input]->empty(); };
  if (c.version() < 9) {
    std::vector<Dim> scales;
    for (const float scale : c.reals("scales")) scales.emplace_back(float_bits(scale));
    apply_scales(c, scales, chosen);
  } else if (given(3)) {
    require(!given(2), "only one of scales and sizes may be given");
    apply_sizes(c, settings.policy, chosen);
  } else {
    apply_scales(c, c.floats(c.version() < 11 ? 1 : 2), chosen);
  }
  if (settings.crops() && given(1)) {
    const std::vector<Dim> region = c.floats(1);
    require(region.size() == 2 * chosen.size(), "roi needs ", 2 * chosen.size(), " values");
    for (size_t i = 0; i < chosen.size(); ++i) {
      chosen[i]->crop_start = region[i];
      chosen[i]->crop_end = region[i + chosen.size()];
    }
  }
  return axes;
}

// As fine as a float near 1, and exact for the fractions that people write.
constexpr int64_t kParts = int64_t{1024} * 9 * 625;
constexpr int64_t kFarthestEdge = 1024;

bool is_edge(float edge) { return std::abs(edge) < kFarthestEdge; }

/// An edge of the roi, in parts of the axis.
const Formula kEdge{"edge",
                    [](int64_t bits, int64_t, int) {
                      const float edge = float_from_bits(bits);
                      return is_edge(edge) ? static_cast<int64_t>(std::round(double{edge} * kParts))
                                           : INT64_MAX;
                    },
                    [](int64_t) { return Range{-kFarthestEdge * kParts, kFarthestEdge * kParts}; }};

Line crop_line(Symbols& symbols, const Axis& axis) {
  const auto parts = [](Dim bits) {
    const float edge = float_from_bits(bits.hint());
    require(is_edge(edge), "the roi's edge ", edge, " is out of range");
    return computed(kEdge, bits);
  };
  Dim start = parts(axis.crop_start);
  Dim end = parts(axis.crop_end);
  const int64_t common =
      is_static({start, end}) ? std::gcd(std::gcd(start.hint(), end.hint()), kParts) : 1;
  start = start / common;
  end = end / common;
  const int64_t unit = kParts / common;
  require(symbols.at_most(axis.input * axis.output,
                          INT64_MAX / 4 / (max(start, -start) + max(end, -end) + unit)),
          "the axis is too long to crop");
  const Dim last = axis.input - 1;
  if (symbols.equal(axis.output, 1)) return {0, last * (start + end), 2 * unit};
  return {last * (end - start), last * start * (axis.output - 1), (axis.output - 1) * unit};
}

Line line_of(Symbols& symbols, const Settings& settings, const Axis& axis) {
  const auto [above, below] = axis.scale;
  const std::string& transform = settings.transform;
  if (settings.crops()) return crop_line(symbols, axis);
  if (transform == "asymmetric") return {below, 0, above};
  if (transform == "align_corners") return {axis.input - 1, 0, max(axis.output - 1, 1)};
  if (transform == "tf_half_pixel_for_nn") return {2 * below, below, 2 * above};
  if (transform == "pytorch_half_pixel" && symbols.equal(axis.output, 1)) return {0, 0, 1};
  const Dim shift =
      transform == "half_pixel_symmetric" ? axis.input * above - axis.output * below : 0;
  return {2 * below, below - above + shift, 2 * above};
}

/// Whether 32 bits hold every numerator, with room for rounding it.
bool is_short(Symbols& symbols, const Line& line, Dim count) {
  const auto size = [](Dim value) { return max(value, -value); };
  return symbols.at_most(size(line.slope) * count + size(line.start) + 2 * line.denominator,
                         INT32_MAX / 2);
}

Tensor numerators(Graph& graph, const Line& line, Dim count) {
  const Tensor i =
      counting(graph, is_short(graph.symbols(), line, count) ? DType::i32 : DType::i64, count);
  return i * size_like(i, line.slope) + size_like(i, line.start);
}

Tensor shifted_right(Tensor x, int amount) { return apply(ScalarOp::shift_right, x, amount); }

/// The largest power of two in a positive i64.
Tensor leading_bit(Tensor x) {
  for (int amount = 1; amount < 64; amount *= 2) x = x | shifted_right(x, amount);
  return x - shifted_right(x, 1);
}

/// The CPU provider divides by the scale in floats, and that rounding decides between two equally
/// near elements. This repeats it in integers. The result counts quarters: it is even where the
/// float is a multiple of a half, and odd between two such.
Tensor quarters_as_rounded(Graph& graph, const Settings& settings, const Axis& axis) {
  constexpr double kOne = 0x1p38;
  const Tensor i = iota(graph, {axis.output}, 0);
  const Tensor exact = size_like(i, axis.scale.above) * kOne / size_like(i, axis.scale.below);
  const Tensor last_place = maximum(shifted_right(leading_bit(exact), kFloatDigits - 1), 1);
  const Tensor scale = (exact + shifted_right(last_place, 1)) & -last_place;

  const Tensor twice = (2 * i + (settings.transform == "asymmetric" ? 0 : 1)) * kOne;
  const Tensor halves = (twice + shifted_right(scale, 1)) / scale;
  const Tensor error = twice - halves * scale;
  const Tensor under = cast(less(error, 0), DType::i64);
  Tensor reach = leading_bit(maximum(halves - under, 1));
  // The CPU provider also takes what is within a millionth of a half for a half.
  if (settings.rounding.starts_with("round")) reach = where(less(reach, 32), 48, reach);
  const Tensor lands = less_equal(abs(error), shifted_right(scale * reach, kFloatDigits));
  const bool centred = settings.transform.ends_with("half_pixel");
  return cast(2 * halves + where(lands, 0, 1 - 2 * under) - (centred ? 2 : 0), DType::i32);
}

bool rounds_on_cpu(Symbols& symbols, const Settings& settings, const Axis& axis) {
  const auto [above, below] = axis.scale;
  const bool exact_scale = below.is_constant() && std::has_single_bit<uint64_t>(below.hint());
  const bool divides = settings.transform != "align_corners" && !settings.crops() &&
                       settings.transform != "half_pixel_symmetric";
  // Past this a float cannot tell halves apart, and exact positions are better than the CPU's.
  constexpr int64_t kLongest = 1 << (kFloatDigits - 2);
  return divides && !exact_scale &&
         symbols.at_most(max(max(axis.input, axis.output), above), kLongest);
}

/// `x` read at `positions` along `axis`. They are [output] or [output, taps], with the taps last.
Tensor taken(Tensor x, int axis, Tensor positions) {
  const Shape taps = part(positions->shape, 1);
  Shape shape = joined(x->shape, taps);
  shape[axis] = positions->dim(0);
  const Shape aligned = joined(joined({shape[axis]}, Shape(x->rank() - axis - 1, 1)), taps);
  return gather(x, shape, part(axis_variables(x->graph->symbols(), shape), 0, x->rank()), {axis},
                {reshape(positions, aligned)}, Bounds::clamp);
}

Tensor nearest(const Settings& settings, Tensor x, int which, const Axis& axis, const Line& line) {
  Graph& graph = *x->graph;
  Symbols& symbols = graph.symbols();
  const bool rounds = line.slope != 0 && rounds_on_cpu(symbols, settings, axis);
  const Dim denominator = rounds ? 4 : line.denominator;
  const std::string& rule = settings.rounding;
  const bool up =
      rule == "ceil" || (rule.empty() && symbols.less(axis.scale.above, axis.scale.below));
  const Dim bias = up                             ? denominator - 1
                   : rule == "round_prefer_ceil"  ? denominator / 2
                   : rule == "round_prefer_floor" ? (denominator - 1) / 2
                                                  : 0;
  if (!rounds && !settings.crops() && provably_at_most(0, line.start + bias) &&
      is_short(symbols, line, axis.output)) {
    Shape shape = x->shape;
    shape[which] = axis.output;
    Index index = axis_variables(symbols, shape);
    index[which] =
        min((index[which] * line.slope + line.start + bias) / denominator, axis.input - 1);
    return view(x, shape, index);
  }
  const Tensor above =
      rounds ? quarters_as_rounded(graph, settings, axis) : numerators(graph, line, axis.output);
  return taken(x, which, (above + size_like(above, bias)) / size_like(above, denominator));
}

Tensor interpolated(Context& c, const Settings& settings, Tensor x, int which, const Axis& axis,
                    const Line& line) {
  const bool cubic = settings.mode == "cubic";
  const auto [above, below] = axis.scale;
  const bool widens = c.flag("antialias") && c.symbols().less(above, below);
  const Dim radius = cubic ? 2 : 1;
  const Dim reach = widens ? ceil_divide(radius * below, above) : radius;

  // Moved up by one element, so that the division rounds down.
  const Tensor given = with_last_axis(numerators(c.graph(), line, axis.output));
  const Tensor denominator = size_like(given, line.denominator);
  const Tensor moved = maximum(given + denominator, 0);
  const Tensor whole = moved / denominator;
  const Tensor fraction =
      cast(moved - whole * denominator, DType::f32) / cast(denominator, DType::f32);
  const Tensor tap = counting(c.graph(), DType::i32, 2 * reach);
  const Tensor step = tap - size_like(tap, reach - 1);
  const Tensor positions = cast(whole, DType::i32) + (step - 1);

  Tensor distance = cast(step, DType::f32) - fraction;
  if (widens) distance = distance * (size_like(distance, above) / size_like(distance, below));
  Tensor weights =
      cubic ? cubic_weight(distance, c.real("cubic_coeff_a", -0.75)) : linear_weight(distance);
  if (c.flag("exclude_outside")) {
    weights = where(less(positions, 0) | less(size_like(positions, axis.input - 1), positions), 0,
                    weights);
  }
  if (widens || c.flag("exclude_outside")) {
    const Tensor total = reduce(Reduction::sum, weights, {1});
    weights = weights / where(equal(total, 0), 1, total);
  }

  if (widens) {
    const Shape aligned =
        joined(joined({axis.output}, Shape(x->rank() - which - 1, 1)), {2 * reach});
    return reduce_last(Reduction::sum, taken(x, which, positions) * reshape(weights, aligned));
  }
  Tensor sum = literal(x, 0);
  for (int64_t i = 0; i < 2 * radius.hint(); ++i) {
    sum = sum + taken(x, which, reshape(slice(positions, 1, i, 1), {axis.output})) *
                    along(slice(weights, 1, i, 1), which, x->rank());
  }
  return sum;
}

Tensor resize(Context& c) {
  const Settings settings(c);
  Symbols& symbols = c.symbols();
  std::vector<Axis> axes = read_axes(c, settings);
  Shape shape;
  for (const Axis& axis : axes) shape.push_back(axis.output);
  if (element_count(hints(shape)) == 0) return fill(c.graph(), c[0]->type, shape, {});

  // Many channels mean the inside of a network, whose convolutions keep them last.
  const bool features = axes.size() > 2 && axes[1].input == axes[1].output &&
                        axes[1].input.is_constant() && axes[1].input.hint() >= 8 &&
                        axes.back().input != axes.back().output;
  Tensor x = settings.mode == "nearest" ? c[0] : widen(c[0]);
  if (features) {
    x = channels_last(x);
    std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  }
  Tensor outside = fill(c.graph(), DType::boolean, {}, {});
  for (int which = x->rank() - 1; which >= 0; --which) {
    const Axis& axis = axes[which];
    if (symbols.equal(axis.scale.above, axis.scale.below)) continue;
    const Line line = line_of(symbols, settings, axis);
    x = settings.mode == "nearest" ? nearest(settings, x, which, axis, line)
                                   : interpolated(c, settings, x, which, axis, line);
    if (!settings.crops()) continue;
    const Tensor at = along(numerators(c.graph(), line, axis.output), which, x->rank());
    const Tensor wide = cast(at, DType::i64);
    outside =
        outside | less(at, 0) | less(size_like(wide, (axis.input - 1) * line.denominator), wide);
  }
  x = cast(where(outside, c.real("extrapolation_value", 0), x), c[0]->type);
  return features ? channels_first(x) : x;
}

}  // namespace

void add_resize_operators(OperatorTable& table) {
  table.add("Resize", 10, resize)
      .reads(
          "axes coordinate_transformation_mode cubic_coeff_a extrapolation_value "
          "keep_aspect_ratio_policy mode nearest_mode")
      .flags("antialias exclude_outside");
  table.add("Upsample", 7, resize).reads("mode scales");
}

}  // namespace reprise
