// ONNX Runtime's profiler. It makes one for a session, and one for each run that is profiled alone.
#pragma once

#include "provider/ort.h"
#include "trace/profile.h"

namespace reprise {

/// ONNX Runtime releases it.
OrtEpProfilerImpl* make_profiler(uint64_t session);

/// The profile that the node now running on this thread belongs in, or null.
std::shared_ptr<Profile> current_profile(uint64_t session);

}  // namespace reprise
