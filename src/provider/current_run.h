// The run that this thread is in. ONNX Runtime passes a run's options only to its start and end.
#pragma once

#include "provider/ort.h"
#include "runtime/session.h"

namespace reprise {

Run& begin_run(Session& session, std::optional<int> graph_id);
/// Null if this thread did not start one.
Run* current_run(const Session& session);
/// Marks this thread's run as failed if `status` is a failure, and returns it.
OrtStatus* noting_failure(OrtStatus* status) noexcept;
void end_run(const Session& session);

/// True once, right after a run with this id has succeeded on this thread.
///
/// ONNX Runtime asks whether a graph is captured before a run and after it. A yes before would make
/// it skip the run's inputs and outputs altogether, and a no after would make it run again.
bool just_ran(const Session& session, int graph_id);

}  // namespace reprise
