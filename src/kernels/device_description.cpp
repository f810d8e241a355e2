#include "kernels/device_description.h"

#include <algorithm>
#include <array>

namespace reprise {
namespace {

template <MatrixType kType>
constexpr Tile matrices_of(int rows, int columns, int depth, int own_rows, int own_columns,
                           int slices = 1) {
  return {rows, columns, depth, own_rows, own_columns, slices, 1, kType};
}

constexpr Tile matrices(auto... sizes) { return matrices_of<MatrixType::f16>(sizes...); }
constexpr Tile bytes(auto... sizes) { return matrices_of<MatrixType::i8>(sizes...); }
constexpr Tile bf16x3(auto... sizes) { return matrices_of<MatrixType::bf16>(sizes...); }

template <size_t M, size_t N>
constexpr std::array<Tile, M + N> both(const std::array<Tile, M>& a, const std::array<Tile, N>& b) {
  std::array<Tile, M + N> tiles;
  std::ranges::copy(b, std::ranges::copy(a, tiles.begin()).out);
  return tiles;
}

constexpr std::array kGpuTiles{
    Tile{64, 128, 16, 8, 8},          Tile{128, 64, 16, 8, 8},
    Tile{64, 64, 16, 8, 4},           Tile{64, 64, 16, 4, 4},
    Tile{64, 64, 32, 8, 4, 2},        Tile{32, 64, 32, 4, 4, 2},
    Tile{64, 32, 16, 4, 4},           Tile{32, 32, 32, 4, 4, 2},
    Tile{32, 32, 64, 4, 4, 4},        Tile{64, 16, 16, 4, 4},
    Tile{128, 32, 16, 8, 4},          Tile{16, 32, 64, 4, 4, 4},
    matrices(128, 128, 64, 64, 64),   matrices(128, 128, 32, 64, 64),
    matrices(128, 128, 64, 32, 64),   matrices(128, 64, 64, 32, 32),
    matrices(64, 64, 128, 32, 32, 2), matrices(64, 64, 32, 32, 32),
    matrices(32, 64, 128, 16, 32, 2), matrices(32, 32, 256, 16, 32, 4),
    matrices(32, 32, 64, 16, 16),     matrices(16, 32, 256, 16, 32, 8),
    matrices(16, 64, 128, 16, 32, 4), matrices(256, 64, 32, 64, 64),
    matrices(256, 32, 32, 64, 32),    bytes(128, 128, 16, 64, 64),
    bytes(128, 64, 32, 32, 32),       bytes(64, 64, 16, 32, 32),
    bytes(32, 32, 32, 16, 16),
};
// bf16x3 takes three products for one. A GeForce's matrix units are only twice as fast as its f32.
constexpr std::array kBf16x3Tiles{
    bf16x3(128, 128, 32, 32, 64), bf16x3(128, 64, 32, 32, 64),   bf16x3(128, 32, 32, 32, 32),
    bf16x3(64, 64, 32, 32, 32),   bf16x3(64, 64, 64, 32, 32, 2), bf16x3(32, 64, 64, 16, 32, 2),
};
constexpr auto kHopperTiles = both(kGpuTiles, kBf16x3Tiles);
// A subgroup holds a matrix operand twice, so it has no room for 64x64 sums.
constexpr std::array kAmdTiles{
    Tile{64, 128, 16, 8, 8},        Tile{128, 64, 16, 8, 8},
    Tile{64, 64, 16, 8, 4},         Tile{64, 64, 16, 4, 4},
    Tile{32, 64, 32, 4, 4, 2},      Tile{64, 32, 16, 4, 4},
    Tile{32, 32, 32, 4, 4, 2},      Tile{32, 32, 64, 4, 4, 4},
    Tile{64, 16, 16, 4, 4},         Tile{16, 32, 64, 4, 4, 4},
    matrices(128, 128, 32, 32, 64), matrices(128, 64, 64, 32, 32),
    matrices(64, 64, 32, 32, 32),   matrices(32, 64, 128, 16, 32, 2),
    matrices(32, 32, 64, 16, 16),   matrices(16, 32, 128, 16, 32, 4),
};
// For 128 registers. Intel's subgroups of 16 hold 32x32 sums in half of them.
constexpr std::array kCompactTiles{
    Tile{64, 64, 16, 8, 4},       Tile{64, 64, 16, 4, 4},          Tile{32, 64, 32, 4, 4, 2},
    Tile{64, 32, 16, 4, 4},       Tile{32, 32, 32, 4, 4, 2},       Tile{64, 16, 16, 4, 4},
    Tile{16, 32, 32, 4, 4, 4},    matrices(128, 128, 32, 32, 32),  matrices(128, 64, 32, 32, 32),
    matrices(64, 64, 32, 16, 32), matrices(32, 32, 64, 16, 16, 2), matrices(16, 32, 64, 16, 16, 4),
};
constexpr std::array kMobileTiles{
    Tile{64, 64, 16, 4, 4},    Tile{64, 32, 16, 4, 4},       Tile{32, 32, 16, 4, 4, 2},
    Tile{16, 32, 32, 4, 4, 4}, matrices(64, 64, 32, 16, 32), matrices(32, 32, 32, 16, 16),
};
constexpr std::array kSoftwareTiles{Tile{64, 64, 16, 8, 8}, Tile{32, 32, 16, 4, 4},
                                    matrices(32, 32, 16, 16, 16)};

// From the makers' guides and, for Apple, the documents of the Asahi project. None is measured.
/// An RDNA compute unit: two SIMDs of 32 lanes, each with 128 KiB of registers.
constexpr Core kRdna{64, 65536, 64 << 10, 32, 256, 2};
/// An Xe2 core: eight vector engines of 16 lanes, each with eight threads of 128 registers.
constexpr Core kXe{128, 131072, 128 << 10, 16, 128};
/// 208 KiB of registers, of which an invocation has 256 halves.
constexpr Core kAppleCore{128, 53248, 60 << 10, 32, 128, 1, false};
/// An invocation may have 192 registers, but half of that leaves twice the waves to hide latency.
constexpr Core kAdreno{256, 98304, 32 << 10, 64, 96};
/// Valhall and later. Its workgroup memory is the ordinary cache.
constexpr Core kMali{64, 32768, 32 << 10, 16, 64};
constexpr Core kUnknownCore{128, 65536, 64 << 10, 32, 128, 1, false};
constexpr Core kSoftwareCore{.dots_bytes = false};

struct Row {
  std::optional<Vendor> vendor;
  std::optional<AdapterKind> kind;
  const char* name;  ///< part of the adapter's name
  DeviceDescription description;
  std::string_view option;  ///< the value of `tuning` that asks for this row on any adapter
};

using enum AdapterKind;

/// The first row that matches is taken. A row's cores are those of a usual GPU of its kind.
constexpr std::array kDevices{
    Row{{}, discrete, "H100", {132, 1e13, true, kHopperTiles}, "gpu"},
    Row{{}, discrete, "H200", {132, 1e13, true, kHopperTiles}},
    Row{{}, software, "", {4, 1.6e10, false, kSoftwareTiles, kSoftwareCore}},
    Row{Vendor::nvidia, discrete, "", {48, 1.5e12, true, kGpuTiles}},
    Row{Vendor::nvidia, {}, "", {12, 2e11, true, kGpuTiles}},
    Row{Vendor::amd, discrete, "", {48, 1.5e12, true, kAmdTiles, kRdna}, "amd"},
    Row{Vendor::amd, {}, "", {10, 2e11, true, kAmdTiles, kRdna}},
    Row{Vendor::intel, discrete, "", {20, 1e12, true, kCompactTiles, kXe}, "intel"},
    Row{Vendor::intel, {}, "", {7, 1.5e11, true, kCompactTiles, kXe}},
    Row{Vendor::apple, {}, "Ultra", {64, 4e12, true, kCompactTiles, kAppleCore}},
    Row{Vendor::apple, {}, "Max", {32, 2e12, true, kCompactTiles, kAppleCore}},
    Row{Vendor::apple, {}, "Pro", {16, 1e12, true, kCompactTiles, kAppleCore}},
    Row{Vendor::apple, {}, "", {8, 5e11, true, kCompactTiles, kAppleCore}, "apple"},
    Row{Vendor::qualcomm, {}, "", {6, 1e11, true, kMobileTiles, kAdreno}, "qualcomm"},
    Row{Vendor::arm, {}, "", {6, 5e10, true, kMobileTiles, kMali}, "arm"},
    Row{{}, discrete, "", {48, 1.5e12, true, kCompactTiles, kUnknownCore}},
    Row{{}, integrated, "", {12, 2e11, true, kCompactTiles, kUnknownCore}},
    Row{{}, {}, "", {24, 4e11, true, kCompactTiles, kUnknownCore}},
};

}  // namespace

Saturation DeviceDescription::saturation() const {
  const int64_t n = cores;
  return {.streaming_threads = 1024 * n,
          .dequantizing_threads = 480 * n,
          .stencil_outputs = 4096 * n,
          .attention_queries = 48 * n,
          .decoding_groups = 2 * n};
}

const DeviceDescription& description_of(const Capabilities& device) {
  const auto matches = [&](const Row& row) {
    return row.vendor.value_or(device.vendor) == device.vendor &&
           row.kind.value_or(device.kind) == device.kind &&
           device.name.find(row.name) != std::string::npos;
  };
  return std::ranges::find_if(kDevices, matches)->description;
}

const DeviceDescription& large_gpu() { return kDevices[0].description; }

const DeviceDescription* named_gpu(std::string_view name) {
  const auto found = std::ranges::find(kDevices, name, &Row::option);
  return found == kDevices.end() || name.empty() ? nullptr : &found->description;
}

}  // namespace reprise
