// Matrix products and convolutions of quantised tensors.
#include "ops/math/matmul.h"
#include "ops/nn/convolution.h"
#include "ops/quant/integer_matmul.h"
#include "ops/quant/quantization.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// A product with MatMul's rules for vectors. Its parameters are fitted to the matrices' product.
class QuantizedProduct : public Matrices {
 public:
  QuantizedProduct(Tensor left, Tensor left_zero, Tensor right, Tensor right_zero)
      : Matrices(left, right),
        sums_(integer_matmul(a, per_row(left_zero), b, per_column(right_zero))) {}

  Tensor sums() const { return sums_; }
  Tensor per_row(Tensor given) const {
    if (given && given->rank() == 1) given = along(given, 0, 2);
    return fitted(given, joined(part(a->shape, 0, -1), {1}));
  }
  Tensor per_column(Tensor given) const {
    return fitted(given, joined(part(b->shape, 0, -2), {1, b->dim(-1)}));
  }

 private:
  /// One value stays a scalar, so that what is computed from it is computed once.
  static Tensor fitted(Tensor given, const Shape& shape) {
    if (!given) return {};
    return given->count() == 1 ? reshape(given, {}) : broadcast_to(given, shape);
  }

  Tensor sums_;
};

Tensor matmul_integer(Context& c) {
  const QuantizedProduct product(c[0], c.optional(2), c[1], c.optional(3));
  return product.finish(product.sums());
}

Tensor qlinear_matmul(Context& c) {
  const QuantizedProduct product(c[0], c[2], c[3], c[5]);
  const Tensor scale =
      product.per_row(widen(c[1])) * product.per_column(widen(c[4])) / widen(c.single(6));
  return product.finish(
      saturate(cast(product.sums(), DType::f32) * scale, c.single(7), c[7]->type));
}

Tensor matmul_integer_to_float(Context& c) {
  return product_in_floats({c[0], c[2], c.optional(4)}, {c[1], c[3], c.optional(5)}, c.optional(6));
}

Tensor dynamic_quantize_matmul(Context& c) {
  return product_in_floats(quantize_dynamically(c[0]), {c[1], c[2], c.optional(3)}, c.optional(4));
}

Tensor quantized_gemm(Context& c) {
  support_only(c.has(7) == c.has(8), "QGemm has only one of y_scale and y_zero_point");
  const QuantizedProduct product(gemm_operand(c, 0, "transA"), c.single(2),
                                 gemm_operand(c, 3, "transB"), c[5]);
  Tensor sums = product.sums();
  if (c.has(6)) sums = sums + broadcast_to(c[6], sums->shape);
  const Tensor scale = c.real("alpha", 1) * c.single(1) * product.per_column(c[4]);
  if (!c.has(7)) return cast(sums, DType::f32) * scale;
  return saturate(cast(sums, DType::f32) * (scale / c.single(7)), c.single(8), c[8]->type);
}

Tensor conv_integer(Context& c) {
  return channels_first(integer_convolve(c, c[0], c.single(2), c[1], c.optional(3)));
}

Tensor qlinear_conv(Context& c) {
  Tensor sums = integer_convolve(c, c[0], c.single(2), c[3], c[5]);
  const Shape filters{sums->dim(-1)};
  if (c.has(8)) sums = sums + reshape(c[8], filters);
  const Tensor scale = broadcast_to(c.single(1) * c[4] / c.single(6), filters);
  return channels_first(saturate(cast(sums, DType::f32) * scale, c.single(7), c[7]->type));
}

}  // namespace

Tensor product_in_floats(const Quantized& a, const Quantized& b, Tensor bias) {
  const QuantizedProduct product(a.values, a.zero, b.values, b.zero);
  const Tensor sums = cast(product.sums(), DType::f32);
  Tensor y = sums * (broadcast_to(product.per_row(widen(a.scale)), sums->shape) *
                     product.per_column(widen(b.scale)));
  if (bias) y = y + product.per_column(widen(bias));
  return cast(product.finish(y), b.scale->type);
}

void add_quantized_product_operators(OperatorTable& table) {
  table.add("MatMulInteger", 10, matmul_integer);
  table.add("ConvInteger", 10, conv_integer)
      .reads("auto_pad dilations group kernel_shape pads strides");
  table.add("QLinearMatMul", 10, qlinear_matmul);
  table.add("QLinearConv", 10, qlinear_conv)
      .reads("auto_pad dilations group kernel_shape pads strides");
  table.add("MatMulIntegerToFloat", 1, matmul_integer_to_float, kMicrosoftDomain).inputs(7);
  table.add("DynamicQuantizeMatMul", 1, dynamic_quantize_matmul, kMicrosoftDomain).inputs(5);
  table.add("QGemm", 1, quantized_gemm, kMicrosoftDomain).inputs(9).reads("alpha transA transB");
}

}  // namespace reprise
