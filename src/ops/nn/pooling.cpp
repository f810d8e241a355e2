// Pooling, and the normalisation over neighbouring channels. Channels are last, as in convolution.
#include <algorithm>
#include <limits>

#include "ops/compose.h"
#include "ops/nn/convolution.h"
#include "ops/nn/window.h"
#include "ops/table.h"

namespace reprise {
namespace {

Window pooling_window(const Context& c) {
  require_rank(c[0], 3);
  return {c, part(c[0]->shape, 2), shape_of(c.integers("kernel_shape")), Window::Fit::loose};
}

/// Reduces each window of `x`, which has its channels last. Large windows that overlap are taken
/// an axis at a time, so that they share their rows.
Tensor pooled(Reduction reduction, const Window& window, Tensor x, Scalar outside = {}) {
  constexpr int64_t kLargestWhole = 27;
  const int64_t taps = product(window.kernel).hint();
  const bool separates = taps > kLargestWhole && taps >= 4 * product(window.strides).hint() &&
                         product(window.output) != 1;
  if (!separates) return reduce_last(reduction, window.taps(window.padded(x, outside)));
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const Window line = window.along(axis, part(x->shape, 1, -1));
    x = reduce_last(reduction, line.taps(line.padded(x, outside)));
  }
  return x;
}

/// Where in the whole input each of `peaks` first occurs among its `taps`, or -1 if in none.
Tensor peak_indices(Context& c, const Window& window, Tensor taps, Tensor peaks) {
  const Shape spatial = part(c[0]->shape, 2);
  const Tensor places =
      reshape(counting(c.graph(), DType::i32, product(spatial)), joined(joined({1}, spatial), {1}));
  const Tensor candidates = window.taps(window.padded(places, highest(DType::i32)));
  Tensor hits = equal(taps, with_last_axis(peaks));
  if (is_float(taps->type)) hits = hits | apply(ScalarOp::is_nan, {taps});
  const Tensor first =
      channels_first(reduce_last(Reduction::min, where(hits, candidates, INT32_MAX)));

  Tensor place = first;
  if (c.flag("storage_order")) {
    place = literal(first, 0);
    Tensor rest = first;
    for (auto size = spatial.rbegin(); size != spatial.rend(); ++size) {
      const Tensor extent = size_like(first, *size);
      place = place * extent + apply(ScalarOp::remainder, rest, extent);
      rest = rest / extent;
    }
  }
  const Shape planes = joined(part(c[0]->shape, 0, 2), Shape(spatial.size(), 1));
  const Tensor plane = reshape(counting(c.graph(), DType::i32, product(planes)), planes);
  return cast(
      where(equal(first, INT32_MAX), -1, plane * size_like(first, product(spatial)) + place),
      DType::i64);
}

Outputs max_pool(Context& c) {
  const Window window = pooling_window(c);
  // A dilated window can miss the input. The CPU provider then gives the lowest finite number.
  const bool may_miss = c[0]->type == DType::f32 &&
                        std::ranges::any_of(window.dilations, [](Dim step) { return step != 1; });
  const Scalar outside =
      may_miss ? Scalar{.real = std::numeric_limits<float>::lowest()} : lowest(c[0]->type);
  const Tensor x = window.contiguous(channels_last(c[0]));
  const Tensor peaks = pooled(Reduction::max, window, x, outside);
  if (!c.wants(1)) return channels_first(peaks);
  const Tensor taps = window.taps(window.padded(x, outside));
  return {channels_first(peaks), peak_indices(c, window, taps, peaks)};
}

/// How many taps of each window count towards its mean: [output..., 1].
Tensor counted_taps(Context& c, const Window& window) {
  const int rank = static_cast<int>(window.kernel.size());
  const bool with_padding = c.flag("count_include_pad");
  // Before opset 19 the CPU provider counts even the taps of a window that is too large.
  const bool whole_windows =
      with_padding && (c.flag("whole_windows") || (c.version() < 19 && !c.flag("ceil_mode")));
  const auto number = [&](Dim value) { return size_as(c.graph(), DType::i32, value); };
  Tensor total = number(1);
  for (int axis = 0; axis < rank; ++axis) {
    const Dim input_end = window.before[axis] + c[0]->dim(axis + 2);
    const Dim low = with_padding ? 0 : window.before[axis];
    const Dim high = with_padding ? input_end + window.after[axis] : input_end;
    const Tensor taps = number(window.kernel[axis]);
    const Dim step = window.dilations[axis];
    const Tensor start =
        counting(c.graph(), DType::i32, window.output[axis]) * number(window.strides[axis]);
    const auto taps_below = [&](Dim edge) {
      return minimum(maximum(number(edge + step - 1) - start, 0) / number(step), taps);
    };
    const bool all_count = whole_windows || (low == 0 && high == input_end + window.after[axis] &&
                                             window.overhang[axis] == 0);
    total =
        total *
        (all_count ? taps : along(maximum(taps_below(high) - taps_below(low), 1), axis, rank + 1));
  }
  return cast(total, DType::f32);
}

Tensor average_pool(Context& c) {
  const Window window = pooling_window(c);
  const Tensor sums = pooled(Reduction::sum, window, widen(window.contiguous(channels_last(c[0]))));
  return channels_first(cast(sums / counted_taps(c, window), c[0]->type));
}

/// The p-norm of whatever `sum` adds up.
Tensor p_norm(Context& c, const std::function<Tensor(Tensor)>& sum) {
  const auto p = static_cast<double>(c.integer("p", 2));
  support_only(p > 0, "a norm whose p is not positive");
  const Tensor total = sum(apply(ScalarOp::pow, abs(widen(c[0])), p));
  return cast(apply(ScalarOp::pow, total, 1 / p), c[0]->type);
}

Tensor lp_pool(Context& c) {
  return p_norm(c, [&](Tensor x) {
    const Window window = pooling_window(c);
    return channels_first(pooled(Reduction::sum, window, window.contiguous(channels_last(x))));
  });
}

Tensor over_plane(Reduction reduction, Tensor x) {
  require_rank(x, 3);
  return reduce(reduction, x, axes_between(2, x->rank()));
}

Tensor local_response_normalization(Context& c) {
  require_rank(c[0], 2);
  const int64_t size = c.integer("size");
  require(size > 0 && size < INT32_MAX, "size ", size, " must be positive");
  const Tensor x = channels_last(widen(c[0]));
  const Tensor squares = pad_axis(x * x, x->rank() - 1, (size - 1) / 2, size / 2);
  const Shape shape = joined(x->shape, {size});
  const Index at = axis_variables(c.symbols(), shape);
  const Index index = joined(part(at, 0, -2), {at[at.size() - 2] + at.back()});
  const Tensor energy = reduce_last(Reduction::mean, view(squares, shape, index));
  const Tensor gain = apply(ScalarOp::pow, c.real("bias", 1) + c.real("alpha", 1e-4) * energy,
                            -c.real("beta", 0.75));
  return channels_first(cast(x * gain, c[0]->type));
}

}  // namespace

void add_pooling_operators(OperatorTable& table) {
  table.add("MaxPool", 1, max_pool)
      .reads("auto_pad dilations kernel_shape pads strides")
      .flags("ceil_mode storage_order");
  table.add("AveragePool", 1, average_pool)
      .reads("auto_pad dilations kernel_shape pads strides")
      .flags("ceil_mode count_include_pad");
  table.add("LpPool", 2, lp_pool)
      .reads("auto_pad dilations kernel_shape p pads strides")
      .flags("ceil_mode");
  table.add("GlobalAveragePool", 1, [](Context& c) { return over_plane(Reduction::mean, c[0]); });
  table.add("GlobalMaxPool", 1, [](Context& c) { return over_plane(Reduction::max, c[0]); });
  table
      .add("GlobalLpPool", 2,
           [](Context& c) {
             return p_norm(c, [](Tensor x) { return over_plane(Reduction::sum, x); });
           })
      .reads("p");
  table.add("LRN", 1, local_response_normalization).reads("alpha beta bias size");
}

}  // namespace reprise
