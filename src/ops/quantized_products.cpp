// Matrix products and convolutions of quantised tensors.
#include "ops/convolution.h"
#include "ops/integer_product.h"
#include "ops/quantization.h"
#include "ops/table.h"

namespace reprise {
namespace {

Tensor optional(const Context& c, size_t input) { return c.has(input) ? c[input] : Tensor(); }

/// A product with MatMul's rules for vectors. Its parameters are fitted to the matrices' product.
class QuantizedProduct {
 public:
  QuantizedProduct(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero) {
    require_rank(a, 1);
    require_rank(b, 1);
    a_ = a->rank() == 1 ? reshape(a, {1, a->dim(0)}) : a;
    b_ = b->rank() == 1 ? reshape(b, {b->dim(0), 1}) : b;
    sums_ = integer_matmul(a_, per_row(a_zero), b_, per_column(b_zero));
    if (a->rank() == 1) added_.push_back(sums_->rank() - 2);
    if (b->rank() == 1) added_.push_back(sums_->rank() - 1);
  }

  Tensor sums() const { return sums_; }
  Tensor per_row(Tensor given) const {
    if (given && given->rank() == 1) given = along(given, 0, 2);
    return fitted(given, joined(part(a_->shape, 0, -1), {1}));
  }
  Tensor per_column(Tensor given) const {
    return fitted(given, joined(part(b_->shape, 0, -2), {1, b_->dim(-1)}));
  }
  /// Drops the axes that made vectors into matrices.
  Tensor finish(Tensor result) const { return squeeze(result, added_); }

 private:
  /// One value stays a scalar, so that what is computed from it is computed once.
  static Tensor fitted(Tensor given, const Shape& shape) {
    if (!given) return {};
    return given->count() == 1 ? reshape(given, {}) : broadcast_to(given, shape);
  }

  Tensor a_;
  Tensor b_;
  Tensor sums_;
  std::vector<int> added_;
};

Tensor matmul_integer(Context& c) {
  const QuantizedProduct product(c[0], optional(c, 2), c[1], optional(c, 3));
  return product.finish(product.sums());
}

Tensor qlinear_matmul(Context& c) {
  const QuantizedProduct product(c[0], c[2], c[3], c[5]);
  const Tensor scale =
      product.per_row(widen(c[1])) * product.per_column(widen(c[4])) / widen(single(c, 6));
  return product.finish(
      saturate(cast(product.sums(), DType::f32) * scale, single(c, 7), c[7]->type));
}

Tensor product_in_floats(const Quantized& a, const Quantized& b, Tensor bias) {
  const QuantizedProduct product(a.values, a.zero, b.values, b.zero);
  Tensor y = cast(product.sums(), DType::f32) *
             (product.per_row(widen(a.scale)) * product.per_column(widen(b.scale)));
  if (bias) y = y + product.per_column(widen(bias));
  return cast(product.finish(y), b.scale->type);
}

Tensor matmul_integer_to_float(Context& c) {
  return product_in_floats({c[0], c[2], optional(c, 4)}, {c[1], c[3], optional(c, 5)},
                           optional(c, 6));
}

Tensor dynamic_quantize_matmul(Context& c) {
  return product_in_floats(quantize_dynamically(c[0]), {c[1], c[2], optional(c, 3)},
                           optional(c, 4));
}

Tensor quantized_gemm(Context& c) {
  support_only(c.has(7) == c.has(8), "QGemm has only one of y_scale and y_zero_point");
  const auto operand = [&](size_t input, const char* transposed) {
    require_rank(c[input], 2, 2);
    return c.flag(transposed) ? transpose(c[input], {1, 0}) : c[input];
  };
  const QuantizedProduct product(operand(0, "transA"), single(c, 2), operand(3, "transB"), c[5]);
  Tensor sums = product.sums();
  if (c.has(6)) sums = sums + broadcast_to(c[6], sums->shape);
  const Tensor scale = c.real("alpha", 1) * single(c, 1) * product.per_column(c[4]);
  if (!c.has(7)) return cast(sums, DType::f32) * scale;
  return saturate(cast(sums, DType::f32) * (scale / single(c, 7)), single(c, 8), c[8]->type);
}

Tensor conv_integer(Context& c) {
  return channels_first(integer_convolve(c, c[0], single(c, 2), c[1], optional(c, 3)));
}

Tensor qlinear_conv(Context& c) {
  Tensor sums = integer_convolve(c, c[0], single(c, 2), c[3], c[5]);
  const Shape filters{sums->dim(-1)};
  if (c.has(8)) sums = sums + reshape(c[8], filters);
  const Tensor scale = broadcast_to(single(c, 1) * c[4] / single(c, 6), filters);
  return channels_first(saturate(cast(sums, DType::f32) * scale, single(c, 7), c[7]->type));
}

}  // namespace

void add_quantized_product_operators(OperatorTable& table) {
  table.add("MatMulInteger", 10, matmul_integer);
  table.add("ConvInteger", 10, conv_integer);
  table.add("QLinearMatMul", 10, qlinear_matmul);
  table.add("QLinearConv", 10, qlinear_conv);
  table.add("MatMulIntegerToFloat", 1, matmul_integer_to_float, kMicrosoftDomain);
  table.add("DynamicQuantizeMatMul", 1, dynamic_quantize_matmul, kMicrosoftDomain);
  table.add("QGemm", 1, quantized_gemm, kMicrosoftDomain);
}

}  // namespace reprise
