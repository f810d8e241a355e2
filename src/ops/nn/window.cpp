#include "ops/nn/window.h"

#include <algorithm>

#include "ir/kv_cache.h"
#include "ir/strides.h"

namespace reprise {

Shape per_axis(const Context& c, const char* name, size_t count, int64_t least) {
  std::vector<int64_t> values = c.integers(name);
  if (values.empty()) values.assign(count, least);
  require(values.size() == count &&
              std::ranges::all_of(values, [&](int64_t v) { return v >= least && v < INT32_MAX; }),
          name, " ", values, " must be ", count, " values of at least ", least);
  return shape_of(values);
}

std::string padding_mode(const Context& c) {
  const std::string mode =
      c.choice("auto_pad", "", {"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  return mode.empty() ? "NOTSET" : mode;
}

Window::Window(const Context& c, const Shape& input, Shape kernel_shape, Fit fit)
    : kernel(std::move(kernel_shape)),
      strides(per_axis(c, "strides", input.size(), 1)),
      dilations(per_axis(c, "dilations", input.size(), 1)) {
  Symbols& symbols = c.symbols();
  const size_t rank = input.size();
  require(kernel.size() == rank, "the kernel ", hints(kernel), " needs ", rank, " axes");
  const std::string mode = padding_mode(c);
  const Shape pads = mode == "VALID" ? Shape(2 * rank, 0) : per_axis(c, "pads", 2 * rank, 0);
  for (size_t axis = 0; axis < rank; ++axis) {
    require(symbols.at_most(1, kernel[axis]), "the kernel ", hints(kernel), " is empty");
    const Dim size = input[axis];
    const Dim stride = strides[axis];
    const Dim span = (kernel[axis] - 1) * dilations[axis] + 1;
    Dim lead = pads[axis];
    Dim trail = pads[axis + rank];
    Dim count = ceil_divide(size, stride);
    bool overhangs = false;
    if (mode.starts_with("SAME")) {
      const Dim total = (count - 1) * stride + span - size;
      const Dim doubled = mode == "SAME_LOWER" ? total + 1 : total;
      // Where a long stride leaves input over, the CPU provider centres the windows on it. It
      // rounds differently for a pool and for a convolution.
      const bool skips = !provably_at_most(stride, span + 1);
      lead =
          max(doubled, 0) / 2 - (skips ? max(-doubled - (fit == Fit::strict ? 1 : 0), 0) / 2 : 0);
      trail = max(total - lead, 0);
    } else if (const Dim room = size + lead + trail - span; c.flag("ceil_mode")) {
      // A window may end outside the padding, but not start after the input.
      count = min(ceil_divide(room, stride) + 1, ceil_divide(size + lead, stride));
      overhangs = true;
    } else if (symbols.at_most(0, room)) {
      count = room / stride + 1;
    } else {
      count = fit == Fit::loose ? 1 - -room / stride : -1;
      overhangs = true;
    }
    require(!overhangs || symbols.at_most(0, count), "the window ", hints(kernel),
            " is larger than the padded input");
    before.push_back(lead);
    after.push_back(trail);
    overhang.push_back(overhangs ? max((count - 1) * stride + span - (lead + size + trail), 0) : 0);
    output.push_back(count);
  }
}

Window Window::along(size_t axis, const Shape& input) const {
  Window line = *this;
  for (size_t other = 0; other < input.size(); ++other) {
    if (other == axis) continue;
    line.kernel[other] = line.strides[other] = line.dilations[other] = 1;
    line.before[other] = line.after[other] = line.overhang[other] = 0;
    line.output[other] = input[other];
  }
  return line;
}

Tensor Window::contiguous(Tensor x) const {
  constexpr int64_t kLeastElements = 1 << 16;
  constexpr int64_t kSector = 8;  // elements that the cache fetches together
  const bool pays = product(kernel).hint() >= 4 * product(strides).hint() &&
                    product(output).hint() > 1 && x->count().hint() >= kLeastElements &&
                    x->dim(-1).hint() >= kSector &&
                    stride_of(x, -1, [](Tensor y) { return is_anchor(y->primitive()); }) >= kSector;
  return pays ? materialized(x) : x;
}

Tensor Window::padded(Tensor x, Scalar value) const {
  Shape trail = after;
  for (size_t axis = 0; axis < trail.size(); ++axis) trail[axis] = trail[axis] + overhang[axis];
  return pad(x, joined(joined({0}, before), {0}), joined(joined({0}, trail), {0}), value);
}

Index Window::position(const Index& place, const Index& tap) const {
  Index index(kernel.size());
  for (size_t axis = 0; axis < index.size(); ++axis) {
    index[axis] = place[axis] * strides[axis] + tap[axis] * dilations[axis];
  }
  return index;
}

Tensor Window::taps(Tensor x) const {
  const Shape shape = joined(joined({x->dim(0)}, output), {x->dim(-1), product(kernel)});
  const Index at = axis_variables(x->graph->symbols(), shape);
  const Index spatial = position(part(at, 1, -2), unflatten(at.back(), kernel));
  return view(x, shape, joined(joined({at[0]}, spatial), {at[at.size() - 2]}));
}

}  // namespace reprise
