// The run that this thread is in. ONNX Runtime passes a run's options only to its start and end.
#pragma once

#include "provider/ort.h"
#include "runtime/session.h"

namespace reprise {

Run& begin_run(Session& session, std::optional<int> graph_id);
/// Null if this thread did not start one.
Run* current_run(const Session& session);
void end_run(const Session& session);

}  // namespace reprise
