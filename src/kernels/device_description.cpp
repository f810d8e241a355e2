#include "kernels/device_description.h"

#include <algorithm>
#include <array>

namespace reprise {
namespace {

constexpr Tile matrices(int rows, int columns, int depth, int own_rows, int own_columns,
                        int slices = 1) {
  return {rows, columns, depth, own_rows, own_columns, slices, 1, true};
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
};
constexpr std::array kSoftwareTiles{Tile{64, 64, 16, 8, 8}, Tile{32, 32, 16, 4, 4},
                                    matrices(32, 32, 16, 16, 16)};

struct Row {
  AdapterKind kind;
  const char* name;  ///< part of the adapter's name; the first row that matches is taken
  DeviceDescription description;
};

constexpr std::array kDevices{
    Row{AdapterKind::discrete, "H100", {132, 1e13, true, kGpuTiles}},
    Row{AdapterKind::discrete, "H200", {132, 1e13, true, kGpuTiles}},
    Row{AdapterKind::discrete, "", {48, 1.5e12, true, kGpuTiles}},
    Row{AdapterKind::integrated, "", {12, 2e11, true, kGpuTiles}},
    Row{AdapterKind::other, "", {24, 4e11, true, kGpuTiles}},
    Row{AdapterKind::software, "", {4, 1.6e10, false, kSoftwareTiles}},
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
    return row.kind == device.kind && device.name.find(row.name) != std::string::npos;
  };
  return std::ranges::find_if(kDevices, matches)->description;
}

const DeviceDescription& large_gpu() { return kDevices[0].description; }

}  // namespace reprise
