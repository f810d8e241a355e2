#include "ops/quant/qdq.h"

#include <cmath>

#include "ir/constants.h"
#include "ir/pattern.h"
#include "ops/quant/integer_matmul.h"
#include "ops/quant/quantization.h"

namespace reprise {
namespace {

/// So many products of two centred bytes add up in i32.
constexpr int64_t kLongestSum = INT32_MAX / (255 * 255);

struct Dequantized {
  using Pattern = pattern::Pattern;

  Pattern values = pattern::any("values").where("bytes", [](Tensor x) { return is_byte(x->type); });
  Pattern zero = pattern::any("zero point");
  Pattern scale = pattern::any("scale");
  Pattern real = pattern::op(ScalarOp::cast, {values});
  Pattern whole = pattern::either({real - zero, real}) * scale;
};

/// The scalar that `spread` repeats, or its vector along `axis`. Null if it has more values.
Tensor parameter(Tensor spread, std::optional<int> axis) {
  if (spread->is(Primitive::fill))
    return fill(*spread->graph, spread->type, {}, spread->fill_value());
  const Tensor given = spread->is(Primitive::broadcast) ? spread->inputs[0] : spread;
  if (given->count() == 1) return reshape(given, {});
  return axis && given->count() == given->dim(*axis) ? reshape(given, {given->count()}) : Tensor();
}

/// Whether `zero` is a byte of `type`, and not some other number that a model subtracts.
bool is_zero_point(Tensor zero, DType type) {
  zero = beneath_views(zero);
  if (zero->is(ScalarOp::cast)) return zero->inputs[0]->type == type;
  const auto fits = [&](Scalar value) {
    return value.real == std::floor(value.real) &&
           value.real >= static_cast<double>(lowest(type).integer) &&
           value.real <= static_cast<double>(highest(type).integer);
  };
  if (zero->is(Primitive::fill)) return fits(zero->fill_value());
  if (!zero->is(Primitive::constant) || !zero->weight()->is_at_hand()) return false;
  for (int64_t i = 0; i < zero->count().hint(); ++i) {
    if (!fits(read_scalar(zero->type, zero->weight()->data.data(), i))) return false;
  }
  return true;
}

/// What `x` is dequantised from. Only along `axis` may it have several scales.
std::optional<Quantized> quantized(Tensor x, std::optional<int> axis = {}) {
  if (axis && x->is(Primitive::transpose)) {
    const std::vector<int>& order = x->as<prim::Transpose>().order;
    std::optional<Quantized> inner = quantized(x->inputs[0], order[*axis]);
    if (inner) inner->values = transpose(inner->values, order);
    return inner;
  }
  static const auto& form = *new Dequantized;
  const pattern::Match found = form.whole.match(x);
  if (!found || x->type != DType::f32) return std::nullopt;
  const Tensor values = found[form.values];
  const Tensor zero = found[form.zero] ? parameter(found[form.zero], axis) : literal(x, 0);
  const Tensor scale = parameter(found[form.scale], axis);
  if (!zero || !scale || !is_zero_point(zero, values->type)) return std::nullopt;
  return Quantized{values, scale, cast(zero, values->type)};
}

}  // namespace

// Two activations stay floats, in which attention is one kernel.
Tensor qdq_matmul(Tensor a, Tensor b) {
  const auto left = quantized(a);
  const auto right = quantized(b, b->rank() - 1);
  if (!left || !right || !as_weight(right->values) || !provably_at_most(b->dim(-2), kLongestSum))
    return {};
  return product_in_floats(*left, *right, {});
}

Tensor qdq_convolve(const Context& c, Tensor x, Tensor w) {
  const auto input = quantized(x);
  const auto filters = w->rank() > 2 ? quantized(w, 0) : std::nullopt;
  if (!input || !filters || !provably_at_most(product(part(w->shape, 1)), kLongestSum)) return {};
  const Tensor sums =
      integer_convolve(c, input->values, input->zero, filters->values, filters->zero);
  return cast(sums, DType::f32) * (input->scale * filters->scale);
}

}  // namespace reprise
