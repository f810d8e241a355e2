// ONNX Runtime's question of whether a compiled model suits a device, which it asks with a text
// that it has kept in the model's metadata.
#pragma once

#include "device/adapters.h"
#include "provider/ort.h"

namespace reprise {

/// `backend` is the option. `contents` is a digest of the model, and empty unless each of its
/// partitions has a Program.
std::string compatibility_info(const Adapter& adapter, const std::string& backend,
                               const std::string& contents);

/// Optimal only if a session with the writer's options would use the Programs that were saved.
/// `adapter_for` gives the device's adapter for a value of `backend`, and fails if it has none.
OrtCompiledModelCompatibility compatibility_of(
    std::string_view info, const std::function<const Adapter*(const std::string&)>& adapter_for);

}  // namespace reprise
