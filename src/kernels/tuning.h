// Every choice that depends on the make of the device.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/capabilities.h"
#include "base/dtype.h"

namespace reprise {

/// How a workgroup computes its part of a product.
struct Tile {
  int rows = 0;
  int columns = 0;
  int depth = 0;  ///< how much of K is in workgroup memory at a time
  int thread_rows = 4;
  int thread_columns = 4;
  int slices = 1;  ///< teams within the workgroup that share each step of K
  int splits = 1;  ///< workgroups that share K, whose sums a second dispatch adds

  /// For the matrix unit. A whole subgroup then stands where a thread would.
  bool matrix = false;

  int threads() const { return rows / thread_rows * (columns / thread_columns) * slices; }
  double reads_per_flop() const { return (1.0 / rows + 1.0 / columns) / 2; }
  /// In the worst case, where both operands' rows are padded.
  int shared_bytes() const;
  bool fits(const Limits& limits) const;
  bool operator==(const Tile&) const = default;
};

/// "rows x columns x depth / thread rows x thread columns / slices / splits", without spaces. A
/// matrix tile has an "m" before its thread rows.
std::string to_string(const Tile& tile);
std::optional<Tile> parse_tile(std::string_view text);

struct ProductSize {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

/// The tile that `reprise tune` found fastest for one product.
struct Winner {
  DType type;  ///< of the left operand
  ProductSize size;
  Tile tile;
};

/// How fast a device is, roughly, for cutting work into submits.
struct Pace {
  int cores = 1;
  double flops = 1e9;  ///< in a second, which the slow devices of its kind keep up
};

Pace pace_of(const Capabilities& device);

struct Tuning {
  int cores = 1;  ///< units that run workgroups side by side
  /// Unrolled steps run faster on a GPU, and only take longer to compile on a CPU.
  bool unroll = true;
  std::span<const Tile> tiles;
  std::optional<Tile> forced;   ///< for every product, whatever the estimates say
  std::vector<Winner> winners;  ///< the latest first
};

Tuning tuning_for(const Capabilities& device);
Tuning large_gpu_tuning();

/// Estimated clock cycles. Only their order matters.
double tiled_cycles(const Tuning& tuning, const Tile& tile, const ProductSize& size);

}  // namespace reprise
