#include "kernels/gemm/half_weights.h"

#include "ir/quantized_weight.h"

namespace reprise {

using prim::Dequantize;

bool dequantizes_in_halves(const Job& job, const Factor& factor) {
  const Tensor packed = factor.is_left ? Tensor() : quantized_weight(factor.tensor);
  if (!packed || job.format_of(factor.tensor) || job.format_of(packed)) return false;
  const auto& format = packed->as<Dequantize>();
  // Small scales are subnormal in f16, which only a device that rounds well is sure to keep.
  return job.target.limits.rounds_halves && factor.along_k && format.bits == 4 &&
         provably_multiple(format.block, 8) && provably_multiple(factor.depth, 8) &&
         packed[Dequantize::kScales]->type == DType::f16 &&
         !is_float(packed[Dequantize::kZeroPoints]->type);
}

// As in `centred_level`, a level goes into the mantissa of a number that gives it a weight of one.
shader::Vec4 dequantized_octet(Emitter& e, const Factor& factor, const Index& batch,
                               const MaskedIndex& outer, const MaskedIndex& k) {
  const Tensor packed = quantized_weight(factor.tensor);
  const auto read = [&](Tensor x, Dim position) {
    return e.read(x, joined(batch, {outer.index, position})).low;
  };
  const Dim block = k.index / packed->as<Dequantize>().block;
  const Value word = read(packed[Dequantize::kWords], k.index / 8);
  const Value scale = read(packed[Dequantize::kScales], block);
  const Value zero = convert(read(packed[Dequantize::kZeroPoints], block), shader::Type::f32);
  const auto twice = [](Value x) { return pack_halves(x, x); };
  const auto fma_halves = [&](Value a, Value b, Value c) {
    return e.k.emit(shader::Op::fma_halves, shader::Type::u32, {a, b, c});
  };
  shader::Vec4 apart;  // Word i has the weights i and i + 4.
  for (uint32_t i = 0; i < 4; ++i) {
    const Value bias = i % 2 == 0 ? 1024.0 : 64.0;
    const Value levels = (word >> (i / 2 * 8) & 0x000F000FU << (i % 2 * 4)) | twice(bias);
    const Value centred = fma_halves(levels, twice(1.0), twice(-(zero + bias)));
    apart[i] = fma_halves(centred, twice(scale), twice(-0.0));
  }
  shader::Vec4 octet;
  for (size_t i = 0; i < 2; ++i) {
    const Value even = apart[2 * i];
    const Value odd = apart[2 * i + 1];
    octet[i] = select(k.inside, (even & 0xFFFFU) | odd << 16, 0);
    octet[i + 2] = select(k.inside, even >> 16 | (odd & 0xFFFF0000U), 0);
  }
  return octet;
}

}  // namespace reprise
