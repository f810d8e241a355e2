// Element types, and single elements on the host.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace reprise {

enum class DType : uint8_t {
  f32,
  f16,
  bf16,
  i64,
  u64,
  i32,
  u32,
  i16,
  u16,
  i8,
  u8,
  i4,
  u4,
  boolean
};

std::string to_string(DType type);
int bits(DType type);
bool is_float(DType type);
bool is_signed_integer(DType type);
inline bool is_integer(DType type) { return !is_float(type) && type != DType::boolean; }
inline bool is_byte(DType type) { return type == DType::i8 || type == DType::u8; }
inline int64_t byte_size(DType type, int64_t count) { return (count * bits(type) + 7) / 8; }

/// The type with this number in ONNX's TensorProto.DataType, if the device has it.
std::optional<DType> dtype_from_onnx(int64_t code);
int64_t onnx_code(DType type);

/// One element. Floats use `real`; integers and bools use `integer` (u64 by its bits).
struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

inline bool same_bits(Scalar a, Scalar b) {
  return a.integer == b.integer &&
         std::bit_cast<uint64_t>(a.real) == std::bit_cast<uint64_t>(b.real);
}

/// `value` as `type` holds it: integers wrap and floats round.
Scalar make_real(DType type, double value);
Scalar make_integer(DType type, int64_t value);
/// Floats pass through size arithmetic as the bits of an f32.
inline int64_t float_bits(double value) {
  return std::bit_cast<uint32_t>(static_cast<float>(value));
}
inline float float_from_bits(int64_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits));
}

/// The bits of an f16. Ties go to the even one.
uint16_t nearest_half(float value);

/// The extremes of a type: infinities for floats.
Scalar lowest(DType type);
Scalar highest(DType type);

Scalar read_scalar(DType type, const std::byte* data, int64_t index);
void write_scalar(DType type, std::byte* data, int64_t index, Scalar value);

}  // namespace reprise
