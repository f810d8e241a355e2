// What a tile costs a product: estimated, or measured by `reprise tune`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "kernels/device_description.h"

namespace reprise {

struct ProductSize {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

/// The type of the left operand and the sizes, as the tuning file has them: "f32 1x48x40x96".
std::string product_name(DType type, const ProductSize& size);

/// The tile that `reprise tune` found fastest for one product.
struct Winner {
  DType type;  ///< of the left operand
  ProductSize size;
  Tile tile;
  bool met_matrices = true;  ///< it was measured on a backend that has the matrix unit, if any has
};

/// What takes the place of the estimates.
struct Tuning {
  std::optional<Tile> forced;   ///< for every product
  std::vector<Winner> winners;  ///< the latest first
};

/// Estimated clock cycles. Only their order matters.
double tiled_cycles(const DeviceDescription& device, const Tile& tile, const ProductSize& size);

}  // namespace reprise
