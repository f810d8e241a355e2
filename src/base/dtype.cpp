#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace reprise {
namespace {

static_assert(std::endian::native == std::endian::little);

enum class Family : uint8_t { real, signed_integer, other };

struct Traits {
  const char* name;
  int bits;
  Family family;
  int onnx;
};

constexpr std::array<Traits, 14> kTraits{{
    {"f32", 32, Family::real, 1},
    {"f16", 16, Family::real, 10},
    {"bf16", 16, Family::real, 16},
    {"i64", 64, Family::signed_integer, 7},
    {"u64", 64, Family::other, 13},
    {"i32", 32, Family::signed_integer, 6},
    {"u32", 32, Family::other, 12},
    {"i16", 16, Family::signed_integer, 5},
    {"u16", 16, Family::other, 4},
    {"i8", 8, Family::signed_integer, 3},
    {"u8", 8, Family::other, 2},
    {"i4", 4, Family::signed_integer, 22},
    {"u4", 4, Family::other, 21},
    {"bool", 8, Family::other, 9},
}};

const Traits& traits(DType type) { return kTraits[static_cast<size_t>(type)]; }

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double round_to(DType type, double value) {
  if (!std::isfinite(value)) return value;
  const int fraction_bits = type == DType::f32 ? 23 : type == DType::f16 ? 10 : 7;
  const int top = type == DType::f16 ? 15 : 127;
  const int step = std::max(value == 0 ? 0 : std::ilogb(value), 1 - top) - fraction_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -step)), step);
  return std::abs(rounded) >= std::ldexp(1.0, top + 1) ? std::copysign(kInfinity, value) : rounded;
}

double decode_half(uint32_t half) {
  const int exponent = static_cast<int>(half >> 10U & 31U);
  const double fraction = half & 1023U;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? kInfinity : std::numeric_limits<double>::quiet_NaN();
  return (half & 0x8000U) != 0 ? -size : size;
}

}  // namespace

uint16_t nearest_half(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (!(size < 65520)) return sign | (std::isnan(size) ? 0x7E00U : 0x7C00U);
  // The last place of one half is the step of the subnormal f16s.
  if (size < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(size + 0.5F) & 0x7FFU);
  const auto word = std::bit_cast<uint32_t>(size);
  return sign | (((word + 0xFFFU + (word >> 13U & 1U)) >> 13U) - (112U << 10U));
}

std::string to_string(DType type) { return traits(type).name; }
int bits(DType type) { return traits(type).bits; }
bool is_float(DType type) { return traits(type).family == Family::real; }
bool is_signed_integer(DType type) { return traits(type).family == Family::signed_integer; }

std::optional<DType> dtype_from_onnx(int64_t code) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].onnx == code) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int64_t onnx_code(DType type) { return kTraits[static_cast<size_t>(type)].onnx; }

Scalar make_real(DType type, double value) {
  if (is_float(type)) return {.real = round_to(type, value)};
  if (type == DType::boolean) return {.integer = value != 0 ? 1 : 0};
  if (type == DType::u64 && value >= 0x1p63 && value < 0x1p64) {
    return {.integer = static_cast<int64_t>(static_cast<uint64_t>(value))};
  }
  const bool fits = value >= -0x1p63 && value < 0x1p63;
  return make_integer(type, fits ? static_cast<int64_t>(value) : INT64_MIN);
}

Scalar make_integer(DType type, int64_t value) {
  if (is_float(type) || type == DType::boolean) return make_real(type, static_cast<double>(value));
  const int spare = 64 - bits(type);
  const uint64_t raised = static_cast<uint64_t>(value) << spare;
  return {.integer = is_signed_integer(type) ? static_cast<int64_t>(raised) >> spare
                                             : static_cast<int64_t>(raised >> spare)};
}

Scalar lowest(DType type) {
  if (is_float(type)) return {.real = -kInfinity};
  return {.integer = is_signed_integer(type) ? INT64_MIN >> (64 - bits(type)) : 0};
}

Scalar highest(DType type) {
  return is_float(type) ? Scalar{.real = kInfinity} : make_integer(type, ~lowest(type).integer);
}

Scalar read_scalar(DType type, const std::byte* data, int64_t index) {
  uint64_t raw = 0;
  std::memcpy(&raw, data + index * bits(type) / 8, byte_size(type, 1));
  if (bits(type) == 4) raw >>= index % 2 * 4;
  const auto word = static_cast<uint32_t>(raw);
  if (type == DType::f32) return {.real = std::bit_cast<float>(word)};
  if (type == DType::bf16) return {.real = std::bit_cast<float>(word << 16U)};
  if (type == DType::f16) return {.real = decode_half(word)};
  return make_integer(type, static_cast<int64_t>(raw));
}

void write_scalar(DType type, std::byte* data, int64_t index, Scalar value) {
  auto raw = static_cast<uint64_t>(value.integer);
  if (is_float(type)) {
    const double rounded = round_to(type, value.real);
    raw = type == DType::f16
              ? nearest_half(static_cast<float>(rounded))
              : std::bit_cast<uint32_t>(static_cast<float>(rounded)) >> (32 - bits(type));
  }
  std::byte* place = data + index * bits(type) / 8;
  if (bits(type) == 4) {
    const int64_t shift = index % 2 * 4;
    raw = (std::to_integer<uint64_t>(*place) & ~(15U << shift)) | (raw & 15U) << shift;
  }
  std::memcpy(place, &raw, byte_size(type, 1));
}

}  // namespace reprise
