// Reading a picture between its elements.
#pragma once

#include "ir/build.h"

namespace reprise {

/// The weight of a sample at a signed `distance`.
inline Tensor linear_weight(Tensor distance) { return maximum(1 - abs(distance), 0); }

/// The same for Keys's cubic convolution, whose slope at distance 1 is `a`.
inline Tensor cubic_weight(Tensor distance, double a) {
  const Tensor d = minimum(abs(distance), 2);
  return where(less(d, 1), ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2));
}

/// What each point reads along one spatial axis. Both are [batch, points, taps].
struct Taps {
  Tensor positions;
  Tensor weights;
};

enum class Filter : uint8_t { nearest, linear, cubic };

/// `coordinates` are [batch, points], with element i of the axis at i.
Taps taps_around(Tensor coordinates, Filter filter);

/// Reduces the weighted taps of each point to [batch, points, channels]. `x` has its channels last,
/// and its edges repeat. `images`, if given, chooses the picture for each entry of the batch.
Tensor sampled(Tensor x, const std::vector<Taps>& axes, Reduction reduction = Reduction::sum,
               Tensor images = {});

}  // namespace reprise
