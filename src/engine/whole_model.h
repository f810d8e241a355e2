// Checking a model when there is no other provider to take a part of it.
#pragma once

#include "engine/engine.h"
#include "onnx/reader/reader.h"

namespace reprise {

/// Fails, with the node and the reason, unless all of it can run. Afterwards `whole.graph` can be
/// loaded, and each of its inputs and outputs has a type.
void admit(const Engine& engine, onnx::WholeModel& whole);

}  // namespace reprise
