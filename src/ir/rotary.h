// Rotary position embedding, as operators are lowered to it and as exports are rewritten to it.
#pragma once

#include "ir/build.h"

namespace reprise {

/// Each element on the last axis of `x` turns with a partner: its neighbour if `interleaved`, and
/// otherwise the element half the axis away.
struct RotaryPairs {
  RotaryPairs(Symbols& symbols, const Shape& shape, bool interleaved);

  Shape shape;
  Index at;    ///< the axis variables
  Dim pair;    ///< which pair an element is in
  Dim member;  ///< 0 for the first of its pair, and 1 for the second
  Dim partner;

  /// `x` may be wider than `shape`. The other two have a value for each element.
  Tensor turn(Tensor x, Tensor cosines, Tensor sines) const;
};

}  // namespace reprise
