// Rotary position embeddings, for the attention operators that have them inside.
#pragma once

#include "ops/context.h"

namespace reprise {

struct Rotation {
  /// With `positions`, which is [batch, length], these have a row for each position. Without, they
  /// have one for each token.
  Tensor cosines;
  Tensor sines;
  Tensor positions;
  Bounds bounds = Bounds::natural;
  Dim width;  ///< how many elements at the start of each head turn
  bool interleaved = false;
};

/// `x` has the batch first and a head last, with the tokens on `length_axis`. The result is f32.
Tensor rotate(Tensor x, int length_axis, const Rotation& rotation);

}  // namespace reprise
