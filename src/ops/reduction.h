// Reductions whose axes may be very long.
#pragma once

#include "ir/build.h"

namespace reprise {

/// `reduce`, in two kernels where there are few results of very many elements each. Floats that
/// are summed must be f32.
Tensor reduce_in_stages(Reduction reduction, Tensor x, const std::vector<int>& axes);

}  // namespace reprise
