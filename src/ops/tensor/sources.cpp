// Operators that make a tensor from sizes and attributes.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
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

/// `ends` holds the start above the limit, and all three are `float_bits`. -1 if there is no end.
const Formula kFloatSteps{
    "steps", [](int64_t ends, int64_t delta, int) -> int64_t {
      const double span = double{float_from_bits(ends)} - float_from_bits(ends >> 32);
      const double steps = std::ceil(span / float_from_bits(delta));
      return std::isfinite(steps) && steps < 0x1p62 ? static_cast<int64_t>(std::max(steps, 0.0))
                                                    : -1;
    }};

Dim float_range_length(Context& c) {
  const auto only = [&](size_t input) {
    reshape(c[input], {});
    return c.floats(input)[0];
  };
  const Dim steps = computed(kFloatSteps, only(0) * (int64_t{1} << 32) + only(1), only(2));
  require(steps != -1, "the range has no finite length");
  return steps;
}

/// The distance between two int64s can need all of 64 bits.
int64_t far_range_length(int64_t low, int64_t high, int64_t delta) {
  const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const uint64_t stride = delta < 0 ? 0 - static_cast<uint64_t>(delta) : delta;
  return static_cast<int64_t>(std::min<uint64_t>((span - 1) / stride + 1, INT64_MAX));
}

Dim range_length(Context& c) {
  // Exporters also count to a size in floats, and other sizes must be seen to equal that one.
  if (is_float(c[0]->type) && !(c.is_whole(0) && c.is_whole(1) && c.is_whole(2)))
    return float_range_length(c);
  Symbols& symbols = c.symbols();
  const Dim delta = c.dim(2);
  require(!symbols.equal(delta, 0), "delta is zero");
  const bool falls = symbols.less(delta, 0);
  const Dim low = c.dim(falls ? 1 : 0);
  const Dim high = c.dim(falls ? 0 : 1);
  if (symbols.at_most(high, low)) return 0;
  if (is_huge(low) || is_huge(high))
    return far_range_length(symbols.fix(low), symbols.fix(high), symbols.fix(delta));
  if (!is_huge(delta)) return ceil_divide(high - low, falls ? -delta : delta);
  const int64_t stride = falls ? -std::max(symbols.fix(delta), -INT64_MAX) : symbols.fix(delta);
  return symbols.at_most(high - low, stride) ? 1 : ceil_divide(symbols.fix(high - low), stride);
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
  table.add("Shape", 1, shape).reads("end start");
  table.add("Size", 1, [](Context& c) { return sizes(c.graph(), {}, {c[0]->count()}); });
  table.add("ConstantOfShape", 9, constant_of_shape).reads("value");
  table.add("EyeLike", 9, eye_like).reads("dtype k");
  table.add("Range", 11, range).ignores("stash_type");
}

}  // namespace reprise
