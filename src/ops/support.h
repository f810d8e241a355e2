// The support query. It runs the real lowering, so a node that is claimed can be compiled.
#pragma once

#include <optional>
#include <string>

#include "onnx/subgraph.h"

namespace reprise {

/// Why the device cannot run `node`, found by lowering it. Nothing if it can.
std::optional<std::string> why_unsupported(const OnnxNode& node,
                                           const std::shared_ptr<const ValueTable>& values);

}  // namespace reprise
