#include "ops/llm/cache_format.h"

#include <cmath>
#include <numbers>

#include "ops/quant/quantization.h"

namespace reprise {
namespace {

constexpr int kHalfByteZero = 8;

// E4M3FN is a sign, four bits of exponent and three of mantissa. It counts in steps of 2^-9.
constexpr int kSign = 0x80;
constexpr int kNan = 0x7F;
constexpr double kSteps = 512;
constexpr double kLargest = 448;

/// Rounds to the nearest even, and saturates.
Tensor to_float8(Tensor x) {
  const Tensor steps = minimum(abs(x), kLargest) * kSteps;
  // Near a power of two, the exponents on both sides of it give the same code.
  const Tensor exponent = cast(log(maximum(steps / 8, 1)) * std::numbers::log2e, DType::u32);
  const Tensor unit = cast(apply(ScalarOp::shift_left, 1, exponent), DType::f32);
  const Tensor code = cast(apply(ScalarOp::round, {steps / unit}), DType::u32) + exponent * 8;
  return cast(where(apply(ScalarOp::is_nan, {x}), kNan, where(less(x, 0), code | kSign, code)),
              DType::u8);
}

Tensor from_float8(Tensor stored) {
  const Tensor code = cast(stored, DType::u32) & kNan;
  const Tensor exponent = maximum(code / 8, 1) - 1;
  const Tensor steps = apply(ScalarOp::shift_left, code - exponent * 8, exponent);
  const Tensor size = where(equal(code, kNan), NAN, cast(steps, DType::f32) / kSteps);
  return where(less(stored, kSign), size, -size);
}

}  // namespace

CacheFormat::CacheFormat(const Context& c, Tensor cache, const std::string& prefix, size_t scale)
    : real_(c[0]->type), stored_(cache ? cache->type : real_), scale_(c.optional(scale)) {
  const std::string quant_type = prefix + "quant_type";
  const std::string kind = c.choice(quant_type, "NONE", {"NONE", "PER_TENSOR", "PER_CHANNEL"});
  const std::string element = c.text(prefix + "cache_dtype", "");
  by_channel_ = kind == "PER_CHANNEL";
  is_float8_ = element == "float8e4m3fn";
  if (kind == "NONE") {
    support_only(stored_ == real_, "the cache has another type than the queries, and no ",
                 quant_type);
    return;
  }
  const bool in_halves = element == "int4" || c.integer("kv_cache_bit_width", 8) == 4;
  support_only(
      scale_ && !(in_halves && is_float8_) &&
          stored_ == (in_halves || is_float8_ ? DType::u8 : DType::i8),
      "a quantised cache needs a past and a scale, with 8 bits in int8 or FP8, or 4 in uint8");
}

Tensor CacheFormat::scale_for(Tensor heads) const {
  const Shape shape = by_channel_ ? Shape{heads->dim(1), 1, heads->dim(3)} : Shape{};
  require(heads->graph->symbols().equal(scale_->count(), product(shape)), "the cache needs ",
          product(shape).hint(), " scales, and has ", scale_->count().hint());
  return reshape(scale_, shape);
}

Tensor CacheFormat::encode(Tensor heads) const {
  heads = cast(heads, real_);
  if (stored_ == real_) return heads;
  if (is_float8_) return to_float8(widen(heads) / scale_for(heads));
  const Tensor levels = quantize(widen(heads), scale_for(heads), {}, DType::i8);
  if (stored_ == DType::i8) return levels;
  const Tensor halves = minimum(maximum(levels, -kHalfByteZero), kHalfByteZero - 1) + kHalfByteZero;
  const auto half = [&](int which) {
    return cast(slice(halves, 3, which, heads->dim(3) / 2, 2), DType::u8);
  };
  return half(0) | apply(ScalarOp::shift_left, half(1), 4);
}

Tensor CacheFormat::decode(Tensor stored, bool exact) const {
  if (stored_ == real_) return exact ? widen(stored) : stored;
  const Tensor levels =
      is_float8_ ? from_float8(stored)
      : stored_ == DType::i8
          ? cast(stored, DType::f32)
          : cast(bit_fields(stored, 4, stored->dim(3) * 2), DType::f32) - kHalfByteZero;
  return cast(levels * scale_for(levels), exact ? DType::f32 : real_);
}

}  // namespace reprise
