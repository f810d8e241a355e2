#include "ops/llm/cache_format.h"

#include "ops/quant/quantization.h"

namespace reprise {
namespace {

constexpr int kHalfByteZero = 8;

}  // namespace

CacheFormat::CacheFormat(const Context& c, Tensor cache, const char* quant_type, size_t scale)
    : real_(c[0]->type), stored_(cache ? cache->type : real_), scale_(c.optional(scale)) {
  const std::string kind = c.choice(quant_type, "NONE", {"NONE", "PER_TENSOR", "PER_CHANNEL"});
  by_channel_ = kind == "PER_CHANNEL";
  if (kind == "NONE") {
    support_only(stored_ == real_, "the cache has another type than the queries, and no ",
                 quant_type);
    return;
  }
  support_only(
      scale_ && stored_ == (c.integer("kv_cache_bit_width", 8) == 4 ? DType::u8 : DType::i8),
      "a quantised cache needs a past and a scale, with 8 bits in int8 or 4 in uint8");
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
      stored_ == DType::i8
          ? cast(stored, DType::f32)
          : cast(bit_fields(stored, 4, stored->dim(3) * 2), DType::f32) - kHalfByteZero;
  return cast(levels * scale_for(levels), exact ? DType::f32 : real_);
}

}  // namespace reprise
