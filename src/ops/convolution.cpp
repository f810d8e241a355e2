// Convolution and pooling. They compute with channels last; the transposes between neighbours
// cancel, which is how a whole network comes to run in that layout.
#include "ops/convolution.h"

#include "ops/table.h"
#include "ops/window.h"

namespace reprise {
namespace {

/// Each output channel reads one input channel.
Tensor depthwise(const Window& window, Tensor x, Tensor weights) {
  const Dim outputs = weights->dim(0);
  const Shape shape = joined(part(x->shape, 0, -1), {outputs});
  Index index = axis_variables(x->graph->symbols(), shape);
  index.back() = index.back() / (outputs / x->dim(-1));
  const Tensor taps = window.taps(window.padded(view(x, shape, index), {}));
  return stencil(taps, reshape(weights, {outputs, product(window.kernel)}));
}

/// A product whose left operand is a view of the windows, so no matrix of them is ever stored.
Tensor as_product(const Window& window, Tensor x, Tensor weights, Dim groups) {
  const Dim channels = weights->dim(1);
  const Dim outputs = weights->dim(0);
  const Shape places = joined({x->dim(0)}, window.output);
  // Few channels mean the network's input, which is stored with channels first.
  const bool channel_inner = provably_multiple(channels, 4);
  const Shape depth =
      channel_inner ? joined(window.kernel, {channels}) : joined({channels}, window.kernel);

  const Shape shape{groups, product(places), product(depth)};
  const Index at = axis_variables(x->graph->symbols(), shape);
  const Index place = unflatten(at[1], places);
  const Index step = unflatten(at[2], depth);
  const Index spatial =
      window.position(part(place, 1), channel_inner ? part(step, 0, -1) : part(step, 1));
  const Dim channel = at[0] * channels + (channel_inner ? step.back() : step[0]);
  const Tensor left =
      view(window.padded(x, {}), shape, joined(joined({place[0]}, spatial), {channel}));

  const Tensor ordered = channel_inner ? channels_last(weights) : weights;
  const Tensor right = move_axis(reshape(ordered, {groups, outputs / groups, shape[2]}), 1, 2);
  return reshape(move_axis(matmul(left, right), 0, 1), joined(places, {outputs}));
}

Tensor convolution(Context& c) {
  const Tensor y = convolve(c, c[0], c[1]);
  return channels_first(c.has(2) ? y + reshape(c[2], {y->dim(-1)}) : y);
}

Window pooling_window(const Context& c) {
  require_rank(c[0], 3);
  return {c, part(c[0]->shape, 2), shape_of(c.integers("kernel_shape"))};
}

/// Reduces each window of the padded, channels-last `x`.
Tensor pooled(const Window& window, Reduction reduction, Tensor x) {
  const Tensor taps = window.taps(x);
  return reshape(reduce(reduction, taps, {taps->rank() - 1}), part(taps->shape, 0, -1));
}

Tensor max_pool(Context& c) {
  support_only(!c.wants(1), "MaxPool's indices");
  const Window window = pooling_window(c);
  return channels_first(
      pooled(window, Reduction::max, window.padded(channels_last(c[0]), lowest(c[0]->type))));
}

/// How many taps of each window count towards its mean: [output..., 1].
Tensor counted_taps(Context& c, const Window& window) {
  const int rank = static_cast<int>(window.kernel.size());
  const auto number = [&](Dim value) { return cast(sizes(c.graph(), {}, {value}), DType::i32); };
  Tensor total = number(1);
  for (int axis = 0; axis < rank; ++axis) {
    const Dim input_end = window.before[axis] + c[0]->dim(axis + 2);
    const Dim low = c.flag("count_include_pad") ? 0 : window.before[axis];
    const Dim high = c.flag("count_include_pad") ? input_end + window.after[axis] : input_end;
    const Tensor taps = number(window.kernel[axis]);
    const Dim step = window.dilations[axis];
    const Tensor start =
        cast(iota(c.graph(), {window.output[axis]}, 0), DType::i32) * number(window.strides[axis]);
    const auto taps_below = [&](Dim edge) {
      return minimum(maximum(number(edge + step - 1) - start, 0) / number(step), taps);
    };
    const bool all_count =
        low == 0 && high == input_end + window.after[axis] && window.overhang[axis] == 0;
    total = total * (all_count ? taps : along(taps_below(high) - taps_below(low), axis, rank + 1));
  }
  return cast(total, DType::f32);
}

Tensor average_pool(Context& c) {
  const Window window = pooling_window(c);
  const Tensor sums = pooled(window, Reduction::sum, window.padded(channels_last(widen(c[0])), {}));
  return channels_first(cast(sums / counted_taps(c, window), c[0]->type));
}

Lowering global_pool(Reduction reduction) {
  return [reduction](Context& c) {
    require_rank(c[0], 3);
    return reduce(reduction, c[0], axes_between(2, c[0]->rank()));
  };
}

}  // namespace

Tensor convolve(const Context& c, Tensor input, Tensor weights) {
  Symbols& symbols = c.symbols();
  require_rank(input, 3);
  require_rank(weights, input->rank(), input->rank());
  const int64_t groups = c.integer("group", 1);
  const Dim outputs = weights->dim(0);
  require(groups > 0 && symbols.equal(input->dim(1), weights->dim(1) * groups) &&
              symbols.equal(outputs % groups, 0),
          "the channels do not fit the weights in ", groups, " groups");
  const Window window(c, part(input->shape, 2), part(weights->shape, 2));
  require(!c.has("kernel_shape") ||
              same_shape(symbols, window.kernel, shape_of(c.integers("kernel_shape"))),
          "kernel_shape does not fit the weights");

  constexpr int64_t kMostUnrolledTaps = 81;
  const bool own_kernel = is_float(input->type) && groups > 1 && weights->dim(1) == 1 &&
                          product(window.kernel).is_constant() &&
                          product(window.kernel).hint() <= kMostUnrolledTaps;
  const Tensor x = channels_last(input);
  return own_kernel ? depthwise(window, x, weights) : as_product(window, x, weights, groups);
}

void add_convolution_operators(OperatorTable& table) {
  table.add("Conv", 1, convolution);
  table.add("MaxPool", 1, max_pool);
  table.add("AveragePool", 1, average_pool);
  table.add("GlobalAveragePool", 1, global_pool(Reduction::mean));
  table.add("GlobalMaxPool", 1, global_pool(Reduction::max));
}

}  // namespace reprise
