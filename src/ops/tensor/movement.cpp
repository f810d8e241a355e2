// Operators that only rearrange elements.
#include <algorithm>

#include "ops/table.h"

namespace reprise {
namespace {

Tensor reshape_operator(Context& c) {
  const Tensor x = c[0];
  Shape shape = c.dims(1);
  const auto wanted = hints(shape);
  Dim* inferred = nullptr;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (c.symbols().at_most(1, shape[axis])) continue;
    const int64_t code = c.symbols().fix(shape[axis]);
    if (code == -1 && inferred == nullptr) {
      inferred = &(shape[axis] = 1);
    } else {
      const bool copies = !c.flag("allowzero");
      require(code == 0 && (!copies || axis < x->shape.size()), "cannot reshape to ", wanted);
      shape[axis] = copies ? x->shape[axis] : 0;
    }
  }
  if (inferred != nullptr) {
    // Axes that are copied as empty tell nothing about the missing size.
    Shape from = x->shape;
    Shape to = shape;
    for (size_t axis = 0; axis < std::min(from.size(), to.size()); ++axis) {
      if (from[axis].hint() == 0 && to[axis].hint() == 0) from[axis] = to[axis] = 1;
    }
    // ONNX forbids 0 beside -1 with allowzero. The CPU provider leaves out every empty axis.
    if (const auto is_empty = [](Dim size) { return size.hint() == 0; };
        c.flag("allowzero") && x->empty() && std::ranges::any_of(shape, is_empty)) {
      std::erase_if(from = x->shape, is_empty);
      std::erase_if(to = shape, is_empty);
    }
    const Dim known = product(to);
    require(known.hint() > 0 && product(from).hint() % known.hint() == 0, "cannot reshape ",
            hints(x->shape), " to ", wanted);
    *inferred = product(from) / known;
  }
  return reshape(x, shape);
}

Tensor flatten_operator(Context& c) {
  const int64_t axis = c.integer("axis", 1);
  if (axis != c[0]->rank()) resolve_axis(axis, c[0]->rank());
  return reshape(c[0], {product(part(c[0]->shape, 0, axis)), product(part(c[0]->shape, axis))});
}

Tensor squeeze_operator(Context& c) {
  std::vector<int> axes;
  for (const int64_t axis : c.list("axes", 1)) axes.push_back(resolve_axis(axis, c[0]->rank()));
  if (axes.empty()) {
    axes = axes_between(0, c[0]->rank());
    std::erase_if(axes, [&](int axis) { return !c.symbols().equal(c[0]->shape[axis], 1); });
  }
  return squeeze(c[0], axes);
}

Tensor unsqueeze(Context& c) {
  const auto given = c.list("axes", 1);
  std::vector<int> axes = resolve_axes(given, c[0]->rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape shape = c[0]->shape;
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(c[0], shape);
}

Tensor transpose_operator(Context& c) {
  std::vector<int> order = axes_between(0, c[0]->rank());
  std::ranges::reverse(order);
  if (c.has("perm")) order = resolve_axes(c.integers("perm"), c[0]->rank());
  require_rank(c[0], static_cast<int>(order.size()), static_cast<int>(order.size()));
  return transpose(c[0], order);
}

Tensor tile(Context& c) {
  const Tensor x = c[0];
  Shape shape = c.dims(1);
  require(shape.size() == x->shape.size(), "the repeats ", hints(shape),
          " need one value for each axis");
  for (int axis = 0; axis < x->rank(); ++axis) {
    require(c.symbols().at_most(0, shape[axis]) &&
                (x->shape[axis] == 0 || !is_huge(shape[axis].hint())),
            "cannot repeat an axis ", shape[axis].hint(), " times");
    shape[axis] = shape[axis] * x->shape[axis];
  }
  Index index = axis_variables(c.symbols(), shape);
  for (int axis = 0; axis < x->rank(); ++axis) index[axis] = index[axis] % x->shape[axis];
  return view(x, shape, index);
}

Tensor slice_operator(Context& c) {
  Symbols& symbols = c.symbols();
  Tensor x = c[0];
  const Shape starts = c.has(1) ? c.dims(1) : shape_of(c.integers("starts"));
  const Shape ends = c.has(2) ? c.dims(2) : shape_of(c.integers("ends"));
  std::vector<int> axes = resolve_axes(c.list("axes", 3), x->rank());
  if (axes.empty()) axes = axes_between(0, std::min<int>(std::ssize(starts), x->rank()));
  const Shape steps = c.has(4) ? c.dims(4) : Shape(starts.size(), 1);
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim size = x->shape[axes[i]];
    require(!symbols.equal(steps[i], 0), "a step is zero");
    if (symbols.equal(size, 0)) continue;
    // No axis is longer than INT32_MAX, so nothing is lost, and nothing below can overflow.
    const auto limited = [](Dim value) {
      return value.is_constant() ? Dim(std::clamp<int64_t>(value.hint(), INT32_MIN, INT32_MAX))
                                 : value;
    };
    const auto place = [&](Dim value, Dim low, Dim high) {
      value = symbols.less(value, 0) ? limited(value) + size : limited(value);
      if (provably_at_most(high, value)) return high;
      if (provably_at_most(value, low) || !symbols.at_most(low, value)) return low;
      return symbols.at_most(value, high) ? value : high;
    };
    const Dim step = limited(steps[i]);
    const bool backwards = symbols.less(step, 0);
    const Dim start = place(starts[i], 0, backwards ? size - 1 : size);
    // As on ONNX Runtime's CPU provider, the largest integer means "to the end" in both directions.
    const bool open = ends[i] == INT64_MAX || ends[i] == INT32_MAX;
    const Dim end = open        ? (backwards ? -1 : size)
                    : backwards ? place(ends[i], -1, size - 1)
                                : place(ends[i], 0, size);
    const Dim span = backwards ? start - end : end - start;
    x = slice(x, axes[i], start,
              symbols.at_most(1, span) ? ceil_divide(span, backwards ? -step : step) : 0, step);
  }
  return x;
}

Outputs split(Context& c) {
  const int axis = resolve_axis(c.integer("axis", 0), c[0]->rank());
  const Dim size = c[0]->shape[axis];
  const auto count = static_cast<int64_t>(c.output_count());
  Shape lengths = c.amounts(1, "split");
  require(c.integer("num_outputs", count) == count, "num_outputs is not the number of outputs");
  if (lengths.empty()) {
    lengths.assign(count, ceil_divide(size, count));
    if (c.has("num_outputs")) lengths.back() = size - lengths[0] * (count - 1);
  }
  Dim total = 0;
  for (const Dim length : lengths) total = total + length;
  require(std::ssize(lengths) == count && c.symbols().equal(total, size),
          "cannot split an axis of ", size.hint(), " into ", count, " parts of ", hints(lengths));
  std::vector<Tensor> parts;
  Dim start = 0;
  for (const Dim length : lengths) {
    parts.push_back(slice(c[0], axis, start, length));
    start = start + length;
  }
  return parts;
}

/// As on the CPU, the other sizes of an operand that adds nothing need not fit.
Tensor concat_operator(Context& c) {
  const auto full = std::ranges::find_if(c.inputs(), [](Tensor x) { return !x->empty(); });
  const Tensor model = full == c.inputs().end() ? c[0] : *full;
  const int axis = resolve_axis(c.integer("axis"), model->rank());
  std::vector<Tensor> parts = c.inputs();
  std::erase_if(parts, [&](Tensor x) {
    return x != model && x->empty() && axis < x->rank() && c.symbols().equal(x->dim(axis), 0);
  });
  return concat(parts, axis);
}

/// Padding with the input's own elements.
Tensor pad_from_input(Tensor x, const Shape& before, const Shape& after, const std::string& mode) {
  Symbols& symbols = x->graph->symbols();
  for (int axis = 0; axis < x->rank(); ++axis) {
    // Negative amounts cut first, and what is left is repeated.
    const Dim cut = symbols.less(before[axis], 0) ? -before[axis] : 0;
    const Dim size = x->shape[axis] - cut + (symbols.less(after[axis], 0) ? after[axis] : 0);
    Shape shape = x->shape;
    shape[axis] = before[axis] + shape[axis] + after[axis];
    require(symbols.at_most(1, size) || symbols.equal(shape[axis], 0),
            "an empty axis has nothing to pad with");
    Index index = axis_variables(symbols, shape);
    const Dim lead = before[axis] + cut;
    Dim& position = index[axis];
    if (shape[axis] == size) {
      // Nothing is added on this axis.
    } else if (mode == "edge" || symbols.at_most(size, 1)) {
      position = min(max(position - lead, 0), size - 1);
    } else {
      const Dim period = mode == "wrap" ? size : 2 * size - 2;
      position = (position + (-lead) % period) % period;
      if (mode == "reflect") position = min(position, period - position);
    }
    position = position + cut;
    x = view(x, shape, index);
  }
  return x;
}

Tensor pad_operator(Context& c) {
  const std::string mode = c.choice("mode", "constant", {"constant", "edge", "reflect", "wrap"});
  const Tensor x = c[0];
  const Shape amounts = c.amounts(1, "pads");
  const std::vector<int> axes =
      c.has(3) ? resolve_axes(c.integers(3), x->rank()) : axes_between(0, x->rank());
  require(amounts.size() == 2 * axes.size(), "the pads ", hints(amounts),
          " need two values for each axis");
  Shape before(x->rank(), 0);
  Shape after(x->rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[i + axes.size()];
  }
  if (mode != "constant") return pad_from_input(x, before, after, mode);
  const Tensor value =
      c.has(2) && !c[2]->empty() ? reshape(c[2], {}) : literal(x, c.real("value", 0));
  if (value->is(Primitive::fill)) return pad(x, before, after, value->fill_value());
  const Tensor inside =
      pad(fill(c.graph(), DType::boolean, x->shape, {.integer = 1}), before, after, {});
  return where(inside, pad(x, before, after, {}), value);
}

Tensor trilu(Context& c) {
  const Tensor x = c[0];
  require_rank(x, 2);
  Tensor offset = iota(c.graph(), {1, x->dim(-1)}, 1) - iota(c.graph(), {x->dim(-2), 1}, 0);
  const Tensor diagonal = c.has(1) ? reshape(c[1], {}) : literal(offset, 0);
  return where(c.flag("upper", true) ? less_equal(diagonal, offset) : less_equal(offset, diagonal),
               x, 0);
}

}  // namespace

void add_movement_operators(OperatorTable& table) {
  table.add("Reshape", 5, reshape_operator).flags("allowzero");
  table.add("Flatten", 1, flatten_operator).reads("axis");
  table.add("Squeeze", 1, squeeze_operator).reads("axes");
  table.add("Unsqueeze", 1, unsqueeze).reads("axes");
  table.add("Transpose", 1, transpose_operator).reads("perm");
  table.add("Expand", 8, [](Context& c) {
    return broadcast_to(c[0], broadcast_shapes(c.symbols(), c[0]->shape, c.dims(1)));
  });
  table.add("Tile", 6, tile);
  table.add("Slice", 1, slice_operator).reads("axes ends starts");
  table.add("Split", 2, split).reads("axis num_outputs split");
  table.add("Concat", 4, concat_operator).reads("axis");
  table.add("Pad", 2, pad_operator).reads("mode pads value");
  table.add("Trilu", 14, trilu).flags("upper");
}

}  // namespace reprise
