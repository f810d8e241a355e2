#include "kernels/tuning.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "base/arithmetic.h"
#include "base/text.h"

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
  int cores;
  double flops;  ///< see `Pace`
  bool unroll;
  std::span<const Tile> tiles;

  Tuning tuning() const { return {cores, unroll, tiles}; }
};

constexpr std::array kDevices{
    Row{AdapterKind::discrete, "H100", 132, 1e13, true, kGpuTiles},
    Row{AdapterKind::discrete, "H200", 132, 1e13, true, kGpuTiles},
    Row{AdapterKind::discrete, "", 48, 1.5e12, true, kGpuTiles},
    Row{AdapterKind::integrated, "", 12, 2e11, true, kGpuTiles},
    Row{AdapterKind::other, "", 24, 4e11, true, kGpuTiles},
    Row{AdapterKind::software, "", 4, 1.6e10, false, kSoftwareTiles},
};

const Row& row_of(const Capabilities& device) {
  return *std::ranges::find_if(kDevices, [&](const Row& row) {
    return row.kind == device.kind && device.name.find(row.name) != std::string::npos;
  });
}

/// What one core does of a product.
struct Share {
  double groups;
  double steps;  ///< of K, in each
  double sums;
};

// The constants of both estimates are fitted to the products of the benchmark's models on an H200.
double scalar_cycles(const Tile& tile, const Share& share) {
  const double threads = tile.threads();
  const double results = tile.thread_rows * tile.thread_columns;
  const double by_registers = std::floor(65536 / ((2 * results + 40) * threads));
  const double by_memory = std::floor(228e3 / tile.shared_bytes());
  const double resident =
      std::clamp(std::min(by_registers, by_memory), 1.0, std::max(share.groups, 1.0));

  // Of one invocation in one step of K. A core issues 128 at a time.
  const double shared_reads =
      (tile.thread_rows + tile.thread_columns) / 4.0 * tile.depth / tile.slices;
  const double fetches = (tile.rows + tile.columns) * tile.depth / 4.0 / threads;
  const double instructions =
      results * tile.depth / tile.slices + 3.1 * shared_reads + 25 * fetches + 56;
  const double step = std::hypot(resident * instructions * threads / 128, 440 + instructions);

  const double stores = 0.13 * share.groups * tile.rows * tile.columns * std::sqrt(tile.slices);
  const double second_dispatch = tile.splits > 1 ? 10000 + 0.17 * share.sums : 0;
  return share.groups / resident * (share.steps * step + 4800) + stores + second_dispatch;
}

double matrix_cycles(const Tile& tile, const Share& share) {
  const double subgroups = tile.threads();
  const double fetches = (tile.rows + tile.columns) * tile.depth / 256.0;
  const double registers =
      tile.thread_rows * tile.thread_columns / 32.0 + 4 * fetches / subgroups + 56;
  const double resident =
      std::clamp(std::floor(2048 / (registers * subgroups)), 1.0, std::max(share.groups, 1.0));

  // Of one workgroup in one step of K.
  const double products = tile.rows * tile.columns / 4096.0 * tile.depth;
  const double shared_reads =
      subgroups * (tile.thread_rows + tile.thread_columns) * tile.depth / tile.slices / 256;
  const double work = 0.65 * products + 2.45 * shared_reads + 12.5 * fetches;
  const double step = std::hypot(resident * work, 28 + 4.8 * work / subgroups);

  const double stores = 0.25 * share.groups * tile.rows * tile.columns * std::sqrt(tile.slices);
  const double second_dispatch = tile.splits > 1 ? 4600 + 0.3 * share.sums : 0;
  return share.groups / resident * share.steps * step + stores + second_dispatch + 5400;
}

}  // namespace

int Tile::shared_bytes() const {
  if (matrix) {
    const auto shared_tile = [&](int size) {
      return 2 * (size * depth + 8 * std::max(size, depth));
    };
    return std::max(shared_tile(rows) + shared_tile(columns),
                    threads() * 64 * (thread_columns + 8));
  }
  const int operands = (rows + columns) * (depth + 4) * 4;
  return slices > 1 ? std::max(operands, threads() * slices * 16) : operands;
}

bool Tile::fits(const Limits& limits) const {
  const MatrixUnit& unit = limits.matrix;
  if (matrix && (!unit || thread_rows < unit.rows || thread_columns < unit.columns ||
                 depth < unit.depth * slices))
    return false;
  return threads() * (matrix ? unit.subgroup : 1) <= limits.workgroup_threads &&
         shared_bytes() <= limits.workgroup_bytes;
}

std::string to_string(const Tile& t) {
  return cat(t.rows, 'x', t.columns, 'x', t.depth, t.matrix ? "/m" : "/", t.thread_rows, 'x',
             t.thread_columns, '/', t.slices, '/', t.splits);
}

std::optional<Tile> parse_tile(std::string_view text) {
  Tile t{.matrix = text.find('m') != std::string_view::npos};
  const char* next = text.data();
  const char* end = next + text.size();
  for (int* field :
       {&t.rows, &t.columns, &t.depth, &t.thread_rows, &t.thread_columns, &t.slices, &t.splits}) {
    if (next != end && *next == 'm') ++next;
    next = std::from_chars(next, end, *field).ptr;
    if (next != end) ++next;
    const bool power_of_two = std::has_single_bit(static_cast<unsigned>(*field));
    if (*field < 1 || *field > 256 || (field != &t.splits && !power_of_two)) return std::nullopt;
  }
  const int results = t.thread_rows * t.thread_columns;
  const bool valid = t.matrix ? t.rows >= t.thread_rows && results <= 4096
                              : t.thread_rows >= 4 && t.thread_columns >= 4 && results <= 128 &&
                                    t.rows >= 2 * t.thread_rows && t.depth >= 4 * t.slices &&
                                    results >= 4 * t.slices;
  return valid && t.columns >= t.thread_columns && to_string(t) == text ? std::optional(t)
                                                                        : std::nullopt;
}

Tuning tuning_for(const Capabilities& device) { return row_of(device).tuning(); }

Pace pace_of(const Capabilities& device) { return {row_of(device).cores, row_of(device).flops}; }

Tuning large_gpu_tuning() { return kDevices[0].tuning(); }

double tiled_cycles(const Tuning& tuning, const Tile& tile, const ProductSize& size) {
  const auto up = [](int64_t a, int64_t b) { return static_cast<double>(ceil_divide(a, b)); };
  const double groups = static_cast<double>(size.batch) * up(size.rows, tile.rows) *
                        up(size.columns, tile.columns) * tile.splits;
  const double outputs = static_cast<double>(size.batch) * static_cast<double>(size.rows) *
                         static_cast<double>(size.columns);
  const Share share{std::ceil(groups / tuning.cores),
                    up(ceil_divide(size.depth, tile.depth), tile.splits),
                    outputs * tile.splits / tuning.cores};
  return tile.matrix ? matrix_cycles(tile, share) : scalar_cycles(tile, share);
}

}  // namespace reprise
