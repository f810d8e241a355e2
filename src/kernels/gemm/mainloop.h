// The loop of a tiled GEMM over K. The loads of each step's tiles start before the step ahead of it
// is multiplied.
#pragma once

#include "kernels/gemm/gemm.h"

namespace reprise {

/// A `stage` is one of the places that workgroup memory has for a step's tiles.
struct Mainloop {
  /// Where the workgroup waits until all of a step's tiles are stored.
  enum class Wait : uint8_t { before_prefetch, after_prefetch };
  using Tiles = std::pair<std::vector<shader::Vec4>, std::vector<shader::Vec4>>;

  /// With two, the next tiles are stored without waiting for the readers of these.
  int stages;
  Wait wait;
  std::function<Tiles(Dim step)> fetch;
  std::function<void(const Tiles&, Value stage)> store;
  std::function<void(Value stage)> multiply;
  /// If there is a `period`, `promote` follows every so many steps but the last.
  int period = 0;
  std::function<void()> promote;

  void emit(Emitter& e, const TilePlace& place) const;
};

}  // namespace reprise
