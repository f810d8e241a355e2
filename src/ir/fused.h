// What a kernel does besides its anchor. Fusion decides it, and the kernel families carry it out.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace reprise {

struct Fused {
  /// Horizontal fusion: more products of the anchor's left operand, as in SwiGLU. The epilogue
  /// reads them all.
  std::vector<Tensor> siblings;
  /// A reduction as a prologue: the norm that the anchor's left operand is computed from. Each
  /// workgroup measures the rows that it multiplies.
  Tensor prologue;
  /// More tensors that the kernel stores: updates and copies that nothing in the graph reads.
  std::vector<Tensor> side_outputs;
  /// The root in the form that a matrix unit reads, which is stored beside it.
  Tensor converted;
  /// It quantises or dequantises activations. Each layer has its own scales and zero points, so as
  /// literals they would give each its own shader.
  bool has_scales = false;
  bool checks_range = false;  ///< of some node; see the function of that name
  int epilogue_cost = 0;      ///< for one element, as `cost` counts
};

}  // namespace reprise
