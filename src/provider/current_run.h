// The run that this thread is in. ONNX Runtime passes a run's options only to its start and end.
#pragma once

#include "provider/ort.h"
#include "runtime/session.h"

namespace reprise {

Run& begin_run(Session& session, std::optional<int> graph_id);
/// Null if this thread did not start one.
Run* current_run(const Session& session);
void end_run(const Session& session);

/// ONNX Runtime asks whether a graph is captured before a run, and again after one that succeeded.
/// A yes before would make it skip the run's inputs and outputs altogether, and a no after would
/// make it run again. Only the second time does it first ask whether capture is enabled.
void note_capture_query(const Session& session) noexcept;
/// True once, if this thread has ended a run of `session` and been asked that since.
bool just_ran(const Session& session) noexcept;

}  // namespace reprise
