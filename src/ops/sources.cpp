// Operators that make a tensor from sizes and attributes.
#include <cmath>

#include "ops/table.h"

namespace reprise {
namespace {

Tensor shape(Context& c) {
  const Shape dims = part(c[0]->shape, c.integer("start", 0), c.integer("end", INT64_MAX));
  return sizes(c.graph(), {std::ssize(dims)}, dims);
}

Tensor constant_of_shape(Context& c) {
  const Tensor value = c.has("value") ? c.tensor("value") : fill(c.graph(), DType::f32, {}, {});
  return broadcast_to(reshape(value, {}), c.dims(0));
}

Dim range_length(Context& c) {
  // Exporters also count to a size in floats, which must not take a Program for each size.
  if (is_float(c[0]->type) && !(c.is_whole(0) && c.is_whole(1) && c.is_whole(2))) {
    const auto only = [&](size_t input) {
      reshape(c[input], {});
      return c.reals(input)[0];
    };
    const double steps = std::ceil((only(1) - only(0)) / only(2));
    require(std::isfinite(steps) && steps < 0x1p62, "the range has no finite length");
    return static_cast<int64_t>(std::max(steps, 0.0));
  }
  const Dim delta = c.dim(2);
  require(!c.symbols().equal(delta, 0), "delta is zero");
  const Dim span = c.dim(1) - c.dim(0);
  const Dim steps =
      c.symbols().less(delta, 0) ? ceil_divide(-span, -delta) : ceil_divide(span, delta);
  return c.symbols().at_most(steps, 0) ? 0 : steps;
}

Tensor range(Context& c) {
  const Tensor start = widen(reshape(c[0], {}));
  const Tensor steps = cast(iota(c.graph(), {range_length(c)}, 0), start->type);
  return cast(start + steps * widen(reshape(c[2], {})), c[0]->type);
}

Tensor eye_like(Context& c) {
  const DType type = c.has("dtype") ? c.type("dtype") : c[0]->type;
  require_rank(c[0], 2, 2);
  const Tensor offset = iota(c.graph(), c[0]->shape, 1) - iota(c.graph(), c[0]->shape, 0);
  return cast(equal(offset, c.integer("k", 0)), type);
}

}  // namespace

void add_source_operators(OperatorTable& table) {
  table.add("Shape", 1, shape);
  table.add("Size", 1, [](Context& c) { return sizes(c.graph(), {}, {c[0]->count()}); });
  table.add("ConstantOfShape", 9, constant_of_shape);
  table.add("EyeLike", 9, eye_like);
  table.add("Range", 11, range);
}

}  // namespace reprise
