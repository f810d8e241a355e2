// The statistics that norms give as outputs.
#pragma once

#include "ir/build.h"

namespace reprise {

struct Moments {
  Tensor mean;
  Tensor variance;

  Tensor inverse_deviation(double epsilon) const { return 1 / sqrt(variance + epsilon); }
};

/// Of `x`, which is f32. Unless `centred`, the mean is taken to be zero.
Moments moments(Tensor x, const std::vector<int>& axes, bool centred = true);

}  // namespace reprise
