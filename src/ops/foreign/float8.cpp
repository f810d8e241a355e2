#include "ops/foreign/float8.h"

#include <array>
#include <cmath>

#include "ops/quant/quantization.h"
#include "ops/table.h"

namespace reprise {
namespace {

struct Format {
  int mantissa_bits;
  int bias;
  /// Its one NaN is where -0 would be, and it has no infinity.
  bool unsigned_zero;
};

/// E4M3FN, E4M3FNUZ, E5M2 and E5M2FNUZ, in the order of their numbers in ONNX.
constexpr std::array<Format, 4> kFormats{
    {{3, 7, false}, {3, 8, true}, {2, 15, false}, {2, 16, true}}};

double value_of(int code, const Format& format) {
  const int magnitude = code & 0x7F;
  const int one = 1 << format.mantissa_bits;
  const int exponent = magnitude / one;
  const double sign = code == magnitude ? 1 : -1;
  if (format.unsigned_zero ? code == 0x80 : magnitude == 0x7F) return NAN;
  if (!format.unsigned_zero && exponent == 31) return magnitude % one == 0 ? sign * INFINITY : NAN;
  return sign * std::ldexp(magnitude % one + (exponent > 0 ? one : 0),
                           std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

Tensor decode(Context& c) {
  const int64_t code = c.integer("from");
  support_only(c[0]->type == DType::u8 && code >= kFirstFloat8 && code <= kLastFloat8,
               "these are no 8-bit floats");
  std::array<double, 256> codebook{};
  for (int i = 0; i < std::ssize(codebook); ++i)
    codebook.at(i) = value_of(i, kFormats.at(code - kFirstFloat8));
  return decoded(codebook, c[0]);
}

}  // namespace

void replace_float8(Replacement& r, StandIns& stand_ins) {
  const bool decodes =
      r.is("DequantizeLinear") || r.is("Cast") || r.original().type == "GatherBlockQuantized";
  if (r.holds(r.output(), Foreign::Kind::float8) || !decodes) r.decline();
  OnnxNode node = r.original();
  for (ValueId& input : node.inputs) {
    if (!r.holds(input, Foreign::Kind::float8)) continue;
    const ValueId reals = r.value(DType::f32, r.values()[input].shape);
    const int64_t code = r.values()[input].foreign.code;
    r.add_own("FromFloat8", {stand_ins.of(r, input)}, reals, {{"from", code}});
    input = reals;
  }
  r.add(std::move(node));
}

void add_float8_operators(OperatorTable& table) {
  table.add("FromFloat8", 1, decode, kForeignDomain).reads("from");
}

}  // namespace reprise
