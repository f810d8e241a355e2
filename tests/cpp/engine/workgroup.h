// One workgroup of a shader module, interpreted.
#pragma once

#include <span>
#include <vector>

#include "shader/module.h"

namespace reprise::test {

/// `bindings` are the parameters, if there are any, and the buffers. Returns the matrix products
/// that it computed.
int64_t run_workgroup(const shader::Module& module,
                      const std::vector<std::span<uint32_t>>& bindings, uint32_t group);

}  // namespace reprise::test
