// The tile of a GEMM, as the option `tuning` and the tuning file write it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/capabilities.h"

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

  /// For the matrix unit. A whole subgroup then stands where a thread would. With bf16 the operands
  /// are f32, split for bf16x3. With i8 an element of K is a word of four bytes.
  std::optional<MatrixType> matrix;

  int threads() const { return rows / thread_rows * (columns / thread_columns) * slices; }
  double reads_per_flop() const { return (1.0 / rows + 1.0 / columns) / 2; }
  /// How much of `depth` the matrix unit takes at once.
  int unit_depth(const MatrixUnit& unit) const;
  /// In the worst case, where both operands' rows are padded.
  int shared_bytes() const;
  bool fits(const Limits& limits) const;
  bool operator==(const Tile&) const = default;
};

/// "rows x columns x depth / thread rows x thread columns / slices / splits", without spaces. A
/// matrix tile has a letter before its thread rows: "m" for f16, "b" for bf16 and "i" for i8.
std::string to_string(const Tile& tile);
std::optional<Tile> parse_tile(std::string_view text);

}  // namespace reprise
