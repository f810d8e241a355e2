// What every printer needs to know: which instructions matter, and which need a line of their own.
#pragma once

#include <vector>

#include "shader/module.h"

namespace reprise::shader {

enum class Placement : uint8_t { unused, inlined, own_line };

struct Usage {
  std::vector<Placement> placement;  ///< for each instruction
  /// For each memory, whether to declare it as vectors. It is not if single elements are stored:
  /// a store to one component may write the whole vector, and race with its neighbours.
  std::vector<bool> in_vec4s;
};

Usage analyze(const Module& module);

}  // namespace reprise::shader
