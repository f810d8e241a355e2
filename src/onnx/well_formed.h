// What ONNX's own checker demands of a graph, and lowering relies on. A graph that has not come
// through ONNX Runtime is checked here.
#pragma once

#include "onnx/subgraph.h"

namespace reprise {

/// Bodies nest no deeper, which is twice what protobuf lets an ONNX file hold.
constexpr int kDeepestBody = 64;

/// Fails unless each value is defined once, before it is read and in a scope that its reader sees,
/// and only If, Loop and Scan have bodies.
void require_well_formed(const Subgraph& graph);

}  // namespace reprise
