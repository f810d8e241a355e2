// Reductions whose axes may be very long.
#pragma once

#include "ir/build.h"

namespace reprise {

/// `reduce`, in two kernels where there are few results of very many elements each. Floats that
/// are summed must be f32.
Tensor reduce_in_stages(Reduction reduction, Tensor x, const std::vector<int>& axes);

struct Moments {
  Tensor mean;
  Tensor variance;

  Tensor inverse_deviation(double epsilon) const { return 1 / sqrt(variance + epsilon); }
};

/// Of `x`, which is f32. Unless `centred`, the mean is taken to be zero.
Moments moments(Tensor x, const std::vector<int>& axes, bool centred = true);

}  // namespace reprise
