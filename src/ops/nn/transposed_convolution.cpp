// ConvTranspose and Col2Im. Both spread each input place over a window of the output. They are
// computed the other way round, with each output reading only the taps that reach it.
#include "ops/compose.h"
#include "ops/nn/convolution.h"
#include "ops/nn/window.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// One spatial axis. The output, counted from the start of its padding, is a row of blocks of
/// `stride` positions. Position r of block j sums, over t, tap t * stride + r of place j - t *
/// step.
struct Phases {
  Phases(Dim kernel, Dim stride, Dim dilation, Dim lead, Dim output)
      : stride(stride),
        step(stride == 1 ? dilation : 1),
        gap(stride == 1 ? 1 : dilation),
        taps(ceil_divide((kernel - 1) * gap + 1, stride)),
        first(lead / stride),
        offset(lead % stride),
        blocks(ceil_divide(offset + output, stride)) {}

  /// `x` with zeros between and after its taps along `axis`, which becomes `taps` * `stride` long.
  Tensor spread_taps(Tensor x, int axis) const {
    if (gap != 1) {
      const Shape head = part(x->shape, 0, axis);
      const Shape tail = part(x->shape, axis + 1);
      const Dim kernel = x->dim(axis);
      x = framed(reshape(x, joined(joined(head, {kernel, 1}), tail)), axis + 1, 0, gap);
      x = reshape(x, joined(joined(head, {kernel * gap}), tail));
    }
    return framed(x, axis, 0, taps * stride);
  }

  /// `x` with every place along `axis` that `place` can name.
  Tensor padded_places(Tensor x, int axis) const {
    return framed(x, axis, (taps - 1) * step - first, blocks + (taps - 1) * step);
  }
  Dim place(Dim block, Dim tap) const { return block + (taps - 1 - tap) * step; }

  Dim stride;
  Dim step;
  Dim gap;  ///< between the kernel's own taps
  Dim taps;
  Dim first;   ///< the first block that the output needs
  Dim offset;  ///< where in it the output starts
  Dim blocks;
};

Shape each(const std::vector<Phases>& axes, Dim Phases::* member) {
  Shape shape;
  for (const Phases& axis : axes) shape.push_back(axis.*member);
  return shape;
}

struct Geometry {
  std::vector<Phases> axes;
  Shape output;
};

Geometry transposed_geometry(Context& c, const Shape& input, const Shape& kernel) {
  const size_t rank = input.size();
  const Shape strides = per_axis(c, "strides", rank, 1);
  const Shape dilations = per_axis(c, "dilations", rank, 1);
  const Shape extra = per_axis(c, "output_padding", rank, 0);
  const std::string mode = padding_mode(c);
  const Shape pads = mode == "NOTSET" ? per_axis(c, "pads", 2 * rank, 0) : Shape(2 * rank, 0);
  const std::vector<int64_t> given = c.integers("output_shape");
  require(given.empty() || given.size() == rank || given.size() == rank + 2, "output_shape ", given,
          " needs ", rank, " values");
  Geometry geometry;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim whole =
        (input[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis];
    Dim lead = pads[axis];
    Dim size = whole - lead - pads[axis + rank];
    if (!given.empty() || mode.starts_with("SAME")) {
      size = given.empty() ? whole - max(whole - input[axis] * strides[axis], 0)
                           : given[given.size() - rank + axis];
      const Dim total = max(whole - size, 0);
      lead = (mode == "SAME_UPPER" ? total : total + 1) / 2;
    }
    require(c.symbols().at_most(1, size) && c.symbols().at_most(1, kernel[axis]),
            "the kernel and the padding leave no output");
    geometry.axes.emplace_back(kernel[axis], strides[axis], dilations[axis], lead, size);
    geometry.output.push_back(size);
  }
  return geometry;
}

/// The weights as [groups, taps... * input channels, phases... * output channels].
Tensor phase_weights(Tensor weights, const std::vector<Phases>& axes, Dim groups) {
  const int rank = static_cast<int>(axes.size());
  Shape split{groups, weights->dim(0) / groups, weights->dim(1)};
  std::vector<int> order(2 * rank + 3);
  for (int axis = 0; axis < rank; ++axis) {
    weights = axes[axis].spread_taps(weights, axis + 2);
    split = joined(split, {axes[axis].taps, axes[axis].stride});
    order[1 + axis] = 3 + 2 * axis;
    order[2 + rank + axis] = 4 + 2 * axis;
  }
  order[1 + rank] = 1;
  order.back() = 2;
  return reshape(transpose(reshape(weights, split), order),
                 {groups, product(each(axes, &Phases::taps)) * split[1],
                  product(each(axes, &Phases::stride)) * split[2]});
}

/// One product makes every position of a block at once, so no zero of a stride is multiplied.
Tensor transposed_convolution(Context& c) {
  Symbols& symbols = c.symbols();
  const Tensor weights = c[1];
  require_rank(c[0], 3);
  require_rank(weights, c[0]->rank(), c[0]->rank());
  const int64_t groups = c.integer("group", 1);
  require(groups > 0 && symbols.equal(c[0]->dim(1), weights->dim(0)) &&
              symbols.equal(weights->dim(0) % groups, 0),
          "the channels do not fit the weights in ", groups, " groups");
  const Shape kernel = part(weights->shape, 2);
  require(
      !c.has("kernel_shape") || same_shape(symbols, kernel, shape_of(c.integers("kernel_shape"))),
      "kernel_shape does not fit the weights");
  const auto [axes, output] = transposed_geometry(c, part(c[0]->shape, 2), kernel);
  const int rank = static_cast<int>(axes.size());
  const Dim inputs = weights->dim(0) / groups;
  const Dim outputs = weights->dim(1);

  const Shape places = joined({c[0]->dim(0)}, each(axes, &Phases::blocks));
  const Shape depth = joined(each(axes, &Phases::taps), {inputs});
  const Shape shape{groups, product(places), product(depth)};
  const Index at = axis_variables(symbols, shape);
  Index source = unflatten(at[1], places);
  const Index tap = unflatten(at[2], depth);
  Tensor x = channels_last(c[0]);
  for (int axis = 0; axis < rank; ++axis) {
    x = axes[axis].padded_places(x, axis + 1);
    source[axis + 1] = axes[axis].place(source[axis + 1], tap[axis]);
  }
  const Tensor left = view(x, shape, joined(source, {at[0] * inputs + tap.back()}));
  const Shape strides = each(axes, &Phases::stride);
  Tensor blocks = reshape(matmul(left, phase_weights(weights, axes, groups)),
                          {groups, shape[1], product(strides), outputs});
  if (c.has(2)) blocks = blocks + reshape(c[2], {groups, 1, 1, outputs});

  const Shape result = joined(joined({places[0]}, output), {outputs * groups});
  const Index to = axis_variables(symbols, result);
  Index block{to[0]};
  Index phase;
  for (int axis = 0; axis < rank; ++axis) {
    block.push_back((to[axis + 1] + axes[axis].offset) / strides[axis]);
    phase.push_back((to[axis + 1] + axes[axis].offset) % strides[axis]);
  }
  return channels_first(view(
      blocks, result,
      {to.back() / outputs, flatten(block, places), flatten(phase, strides), to.back() % outputs}));
}

Tensor columns_to_image(Context& c) {
  const Shape image = c.dims(1);
  const Shape kernel = c.dims(2);
  require_rank(c[0], 3, 3);
  const Window window(c, image, kernel);
  const Shape planes{c[0]->dim(0), c[0]->dim(1) / product(kernel)};
  const int rank = static_cast<int>(image.size());
  Tensor x = reshape(widen(c[0]), joined(joined(planes, kernel), window.output));
  std::vector<Phases> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const Phases& phases =
        axes.emplace_back(kernel[axis], window.strides[axis], window.dilations[axis],
                          window.before[axis], image[axis]);
    x = phases.padded_places(phases.spread_taps(x, 2 + axis), 2 + rank + axis);
  }
  const Shape taps = each(axes, &Phases::taps);
  const Shape shape = joined(joined(planes, image), {product(taps)});
  const Index at = axis_variables(c.symbols(), shape);
  const Index tap = unflatten(at.back(), taps);
  Index source = joined(part(at, 0, 2), Index(2 * image.size()));
  for (int axis = 0; axis < rank; ++axis) {
    const Phases& phases = axes[axis];
    const Dim position = at[2 + axis] + phases.offset;
    source[2 + axis] = tap[axis] * phases.stride + position % phases.stride;
    source[2 + rank + axis] = phases.place(position / phases.stride, tap[axis]);
  }
  return cast(reduce_last(Reduction::sum, view(x, shape, source)), c[0]->type);
}

}  // namespace

void add_transposed_convolution_operators(OperatorTable& table) {
  table.add("ConvTranspose", 1, transposed_convolution)
      .reads(
          "auto_pad dilations group kernel_shape output_padding output_shape pads "
          "strides");
  table
      .add("Col2Im", 18,
           [](Context& c) {
             support_only(c[0]->type != DType::boolean, "Col2Im of bools");
             return columns_to_image(c);
           })
      .reads("dilations pads strides");
}

}  // namespace reprise
