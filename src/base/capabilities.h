// What a device can do, as far as the compiler needs to know.
#pragma once

#include <cstdint>
#include <string>

namespace reprise {

enum class AdapterKind : uint8_t { discrete, integrated, other, software };

/// By PCI's ids, so it may have any other value too.
enum class Vendor : uint32_t {
  other = 0,
  amd = 0x1002,
  apple = 0x106b,
  nvidia = 0x10de,
  arm = 0x13b5,
  qualcomm = 0x5143,
  intel = 0x8086
};

/// Of a matrix unit's operands. Its sums are f32, or i32 for signed bytes.
enum class MatrixType : uint8_t { f16, bf16, i8 };

/// The product that a subgroup's matrix unit computes at once. Every unit takes f16.
struct MatrixUnit {
  int rows = 0;
  int columns = 0;
  int depth = 0;     ///< in 16-bit operands
  int subgroup = 0;  ///< invocations
  bool bf16 = false;
  bool i8 = false;

  explicit operator bool() const { return subgroup > 0; }
  bool takes(MatrixType type) const {
    return subgroup > 0 && (type == MatrixType::f16 || (type == MatrixType::bf16 ? bf16 : i8));
  }
  int depth_of(MatrixType type) const { return type == MatrixType::i8 ? 2 * depth : depth; }
};

/// The defaults are WebGPU's default limits, with no optional feature.
struct Limits {
  int64_t binding_bytes = 128 << 20;
  int64_t buffer_bytes = 256 << 20;
  int64_t offset_alignment = 256;
  int storage_bindings = 8;
  int workgroup_bytes = 16 << 10;
  int workgroup_threads = 256;
  int groups_per_axis = 65535;
  bool f16 = false;
  bool rounds_halves = false;   ///< converting to f16 can be made to round as IEEE 754 says
  bool keeps_specials = false;  ///< a shader can ask that infinity, NaN and -0 be kept in f32
  bool timestamps = false;
  /// The size of a subgroup, if it is fixed and its invocations can shuffle. A power of two.
  int subgroup = 1;
  MatrixUnit matrix;
};

struct Capabilities {
  std::string name;
  AdapterKind kind = AdapterKind::other;
  Limits limits;
  Vendor vendor = Vendor::other;
  bool unified_memory = false;  ///< the host can write the device's buffers, at no cost to kernels
  bool emulates_dots = false;   ///< a packed dot product is known to take many instructions
};

/// Buffers are sized in multiples of this, so that the vector that holds a tensor's last element
/// can be read whole.
constexpr int64_t kBufferGranule = 16;

/// Kernels index elements with 32 bits.
constexpr int64_t kMaxElements = INT32_MAX;

}  // namespace reprise
