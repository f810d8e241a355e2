// Finding the weight behind a tensor.
#pragma once

#include "ir/graph.h"

namespace reprise {

/// The weight that `x` is, through reshapes and transposes, or null.
WeightPtr as_weight(Tensor x);

}  // namespace reprise
