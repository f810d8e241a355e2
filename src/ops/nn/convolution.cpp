// Convolution. It computes with channels last; the transposes between neighbours
// cancel, which is how a whole network comes to run in that layout.
#include "ops/nn/convolution.h"

#include "ops/nn/window.h"
#include "ops/quant/qdq.h"
#include "ops/table.h"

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
  const Tensor of_integers = qdq_convolve(c, c[0], c[1]);
  const Tensor y = of_integers ? of_integers : convolve(c, c[0], c[1]);
  return channels_first(c.has(2) ? y + reshape(c[2], {y->dim(-1)}) : y);
}

}  // namespace

Window convolution_window(const Context& c, Tensor input, Tensor weights) {
  Symbols& symbols = c.symbols();
  require_rank(input, 3);
  require_rank(weights, input->rank(), input->rank());
  const int64_t groups = c.integer("group", 1);
  require(groups > 0 && symbols.equal(input->dim(1), weights->dim(1) * groups) &&
              symbols.equal(weights->dim(0) % groups, 0),
          "the channels do not fit the weights in ", groups, " groups");
  Window window(c, part(input->shape, 2), part(weights->shape, 2));
  require(!c.has("kernel_shape") ||
              same_shape(symbols, window.kernel, shape_of(c.integers("kernel_shape"))),
          "kernel_shape does not fit the weights");
  return window;
}

Tensor convolve(const Context& c, Tensor input, Tensor weights) {
  const Window window = convolution_window(c, input, weights);
  const int64_t groups = c.integer("group", 1);
  constexpr int64_t kMostUnrolledTaps = 81;
  const bool own_kernel = is_float(input->type) && groups > 1 && weights->dim(1) == 1 &&
                          product(window.kernel).is_constant() &&
                          product(window.kernel).hint() <= kMostUnrolledTaps;
  const Tensor x = channels_last(input);
  return own_kernel ? depthwise(window, window.contiguous(x), weights)
                    : as_product(window, x, weights, groups);
}

void add_convolution_operators(OperatorTable& table) {
  table.add("Conv", 1, convolution).reads("auto_pad dilations group kernel_shape pads strides");
}

}  // namespace reprise
