#pragma once

#include "ir/graph.h"

namespace reprise {

/// A simpler tensor with the value of `node`, which is about to be added to its graph, or null.
Tensor simplify(const Node& node);

}  // namespace reprise
