#include "kernels/tuning.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/text.h"

namespace reprise {
namespace {

/// What one core does of a product.
struct Share {
  double groups;
  double steps;  ///< of K, in each
  double sums;
};

// The constants of these estimates are fitted to the products of the benchmark's models on an H200.
double scalar_cycles(const Core& core, const Tile& tile, const Share& share) {
  const double threads = tile.threads();
  const double results = tile.thread_rows * tile.thread_columns;
  const double by_registers = std::floor(core.registers / ((2 * results + 40) * threads));
  const double by_memory = std::floor(static_cast<double>(core.shared_bytes) / tile.shared_bytes());
  const double resident =
      std::clamp(std::min(by_registers, by_memory), 1.0, std::max(share.groups, 1.0));

  // Of one invocation in one step of K.
  const double shared_reads =
      (tile.thread_rows + tile.thread_columns) / 4.0 * tile.depth / tile.slices;
  const double fetches = (tile.rows + tile.columns) * tile.depth / 4.0 / threads;
  const double instructions =
      results * tile.depth / tile.slices + 3.1 * shared_reads + 25 * fetches + 56;
  const double step =
      std::hypot(resident * instructions * threads / core.lanes, 440 + instructions);

  const double stores = 0.13 * share.groups * tile.rows * tile.columns * std::sqrt(tile.slices);
  const double second_dispatch = tile.splits > 1 ? 10000 + 0.17 * share.sums : 0;
  return share.groups / resident * (share.steps * step + 4800) + stores + second_dispatch;
}

double matrix_cycles(const Core& core, const Tile& tile, const Share& share) {
  const double subgroups = tile.threads();
  // A word of bytes takes as long as two halves.
  const double depth = tile.matrix == MatrixType::i8 ? 2 * tile.depth : tile.depth;
  const double fetches = (tile.rows + tile.columns) * depth / 256;
  const double registers =
      tile.thread_rows * tile.thread_columns / static_cast<double>(core.subgroup) +
      4 * fetches / subgroups + 56;
  const double resident =
      std::clamp(std::floor(core.registers / (core.subgroup * registers * subgroups)), 1.0,
                 std::max(share.groups, 1.0));

  // Of one workgroup in one step of K.
  const double products = tile.rows * tile.columns / 4096.0 * depth;
  const double shared_reads =
      subgroups * (tile.thread_rows + tile.thread_columns) * depth / tile.slices / 256;
  const double work = 0.65 * products + 2.45 * shared_reads + 12.5 * fetches;
  const double step = std::hypot(resident * work, 28 + 4.8 * work / subgroups);

  const double stores = 0.25 * share.groups * tile.rows * tile.columns * std::sqrt(tile.slices);
  const double second_dispatch = tile.splits > 1 ? 4600 + 0.3 * share.sums : 0;
  return share.groups / resident * share.steps * step + stores + second_dispatch + 5400;
}

double bf16x3_cycles(const Core& core, const Tile& tile, const Share& share) {
  const double subgroups = tile.threads();
  const double fetches = (tile.rows + tile.columns) * tile.depth / 256.0;
  const double registers =
      2.0 * tile.thread_rows * tile.thread_columns / core.subgroup + 8 * fetches / subgroups + 40;
  const double resident =
      std::max(std::floor(core.registers / (core.subgroup * registers * subgroups)), 1.0);

  const double shared_reads =
      subgroups * (tile.thread_rows + tile.thread_columns) * tile.depth / tile.slices / 256;
  const double work =
      7.6 * tile.rows * tile.columns / 4096 * tile.depth + 2.1 * shared_reads + 33 * fetches;
  const auto step = [&](double groups) {
    return groups > 0 ? work * std::hypot(groups, 7.6 / subgroups) : 0;
  };
  const double waves = std::floor(share.groups / resident) * step(resident) +
                       step(std::fmod(share.groups, resident));

  const double stores = 0.17 * share.groups * tile.rows * tile.columns * std::sqrt(tile.slices);
  const double second_dispatch = tile.splits > 1 ? 2500 + 0.27 * share.sums : 0;
  return waves * share.steps + stores + second_dispatch + 16500;
}

}  // namespace

std::string product_name(DType type, const ProductSize& size) {
  return cat(type, ' ', size.batch, 'x', size.rows, 'x', size.columns, 'x', size.depth);
}

double tiled_cycles(const DeviceDescription& device, const Tile& tile, const ProductSize& size) {
  const auto up = [](int64_t a, int64_t b) { return static_cast<double>(ceil_divide(a, b)); };
  const double groups = static_cast<double>(size.batch) * up(size.rows, tile.rows) *
                        up(size.columns, tile.columns) * tile.splits;
  const double outputs = static_cast<double>(size.batch) * static_cast<double>(size.rows) *
                         static_cast<double>(size.columns);
  const Share share{std::ceil(groups / device.cores),
                    up(ceil_divide(size.depth, tile.depth), tile.splits),
                    outputs * tile.splits / device.cores};
  if (tile.matrix == MatrixType::bf16) return bf16x3_cycles(device.core, tile, share);
  return tile.matrix ? matrix_cycles(device.core, tile, share)
                     : scalar_cycles(device.core, tile, share);
}

}  // namespace reprise
