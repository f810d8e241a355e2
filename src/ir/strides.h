// How a tensor's elements lie in memory, beneath the work that is done as they are read. These are
// estimates at the sizes being compiled, so they may decide speed and nothing else.
#pragma once

#include "ir/graph.h"

namespace reprise {

using IsStored = std::function<bool(Tensor)>;

/// How far apart two elements of `x` are that differ by `distance` on `axis`, in the largest stored
/// tensor that they come from.
int64_t stride_of(Tensor x, int axis, const IsStored& is_stored, int64_t distance = 1);

}  // namespace reprise
