#include "ops/foreign/minifloats.h"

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

/// E2M1.
constexpr std::array<double, 16> kFloat4{0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                         -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

Tensor decode(Context& c) {
  const int64_t code = c.integer("from");
  if (code == kFloat4Code && c[0]->type == DType::u4) return decoded(kFloat4, c[0]);
  support_only(c[0]->type == DType::u8 && code >= kFirstFloat8 && code <= kLastFloat8,
               "these are no 8-bit floats");
  std::array<double, 256> codebook{};
  for (int i = 0; i < std::ssize(codebook); ++i)
    codebook.at(i) = value_of(i, kFormats.at(code - kFirstFloat8));
  return decoded(codebook, c[0]);
}

/// The node takes its caches as bytes, and is told what they hold. See `CacheFormat`.
void replace_caches(Replacement& r, StandIns& stand_ins) {
  constexpr size_t kKeyCache = 3;
  constexpr const char* kCacheType = "float8e4m3fn";
  OnnxNode node = r.original();
  for (const size_t i : {0, 1}) {
    const ValueId past = r.input(kKeyCache + i);
    if (past == kAbsent || r.values()[past].foreign.code != kFirstFloat8) continue;
    node.inputs[kKeyCache + i] = stand_ins.of(r, past);
    const char* name = i == 0 ? "k_cache_dtype" : "v_cache_dtype";
    const auto* given = std::get_if<std::string>(&node.attributes[name]);
    support_only(given == nullptr || given->empty() || *given == kCacheType, name,
                 " is not that of the cache, which is ", kCacheType);
    node.attributes[name] = kCacheType;
    if (i + 1 < node.outputs.size() && r.holds(node.outputs[i + 1], Foreign::Kind::float8))
      node.outputs[i + 1] = stand_ins.define(r.values(), node.outputs[i + 1]);
  }
  r.add(std::move(node));
}

}  // namespace

void replace_minifloats(Replacement& r, StandIns& stand_ins) {
  const std::string& type = r.original().type;
  if (type == "GroupQueryAttention" || type == "PagedAttention")
    return replace_caches(r, stand_ins);
  const auto is_minifloat = [&](ValueId id) {
    return r.holds(id, Foreign::Kind::float8) || r.holds(id, Foreign::Kind::float4);
  };
  const bool decodes = r.is("DequantizeLinear") || r.is("Cast") || type == "GatherBlockQuantized";
  if (is_minifloat(r.output()) || !decodes) r.decline();
  OnnxNode node = r.original();
  for (ValueId& input : node.inputs) {
    if (!is_minifloat(input)) continue;
    const ValueId reals = r.value(DType::f32, r.values()[input].shape);
    const int64_t code = r.values()[input].foreign.code;
    r.add_own("FromFloat8", {stand_ins.of(r, input)}, reals, {{"from", code}});
    input = reals;
  }
  r.add(std::move(node));
}

void add_minifloat_operators(OperatorTable& table) {
  table.add("FromFloat8", 1, decode, kForeignDomain).reads("from");
}

}  // namespace reprise
