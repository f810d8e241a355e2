// Which tensors are materialised. Every other one is computed inside the kernels that read it.
#pragma once

#include <string>
#include <vector>

#include "base/capabilities.h"
#include "ir/fused.h"

namespace reprise {

/// One kernel's worth of nodes.
struct Group {
  Tensor root;    ///< what the kernel stores
  Tensor anchor;  ///< null for a map; otherwise `root` is an element-wise function of it
  std::vector<Tensor> nodes;  ///< all that the kernel computes, inputs first
  std::vector<Tensor> reads;  ///< the stored tensors, inputs and constants that it reads
  Fused fused;
};

struct Fusion {
  std::vector<Group> groups;       ///< in an order that they can run in
  std::vector<Tensor> outputs;     ///< for each graph output, the root that holds its bytes
  std::vector<std::string> notes;  ///< why each fusion that might be expected was not made
};

/// Whether several elements of `type` share a word that one invocation has to write whole.
bool is_packed(DType type, const Limits& limits);

/// Adds the copies that outputs need to `graph`. Without `fuse`, only views are inlined.
Fusion fuse_kernels(Graph& graph, const Limits& limits, bool fuse);

}  // namespace reprise
