// Circular and hyperbolic functions, in forms that lose no digits near 0 and 1 and overflow only
// where their results do.
#include <numbers>

#include "ops/table.h"

namespace reprise {
namespace {

/// Past this, x * x + 1 is x * x in f32.
constexpr double kLarge = 0x1p12;

Lowering in_f32(Tensor (*body)(Tensor)) {
  return [body](Context& c) { return cast(body(widen(c[0])), c[0]->type); };
}

Tensor atan(Tensor x) { return apply(ScalarOp::atan, {x}); }
Tensor log1p(Tensor x) { return apply(ScalarOp::log1p, {x}); }
Tensor signed_like(Tensor x, Tensor size) { return where(less(x, 0), -size, size); }

Tensor tan(Tensor x) { return apply(ScalarOp::sin, {x}) / apply(ScalarOp::cos, {x}); }
Tensor asin(Tensor x) { return atan(x / sqrt((1 - x) * (1 + x))); }
Tensor acos(Tensor x) { return 2 * atan(sqrt((1 - x) / (1 + x))); }

Tensor cosh(Tensor x) {
  const Tensor half = exp(abs(x) - std::numbers::ln2);
  return half + 0.25 / half;
}

Tensor sinh(Tensor x) { return tanh(x) * cosh(x); }

Tensor asinh(Tensor x) {
  const Tensor size = abs(x);
  return signed_like(x, where(less(kLarge, size), log(size) + std::numbers::ln2,
                              log1p(size + x * x / (1 + sqrt(1 + x * x)))));
}

Tensor acosh(Tensor x) {
  const Tensor excess = x - 1;
  return where(less(kLarge, x), log(x) + std::numbers::ln2,
               log1p(excess + sqrt(excess) * sqrt(x + 1)));
}

Tensor atanh(Tensor x) {
  const Tensor size = abs(x);
  return signed_like(x, 0.5 * (log1p(size) - log1p(-size)));
}

}  // namespace

void add_trigonometry_operators(OperatorTable& table) {
  table.add("Tan", 7, in_f32(tan));
  table.add("Asin", 7, in_f32(asin));
  table.add("Acos", 7, in_f32(acos));
  table.add("Atan", 7, in_f32(atan));
  table.add("Sinh", 9, in_f32(sinh));
  table.add("Cosh", 9, in_f32(cosh));
  table.add("Asinh", 9, in_f32(asinh));
  table.add("Acosh", 9, in_f32(acosh));
  table.add("Atanh", 9, in_f32(atanh));
}

}  // namespace reprise
