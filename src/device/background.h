// Threads that build the pipelines which no run is waiting for.
#pragma once

#include <functional>

namespace reprise {

/// Jobs start in order, and count as `pending_compilations` until they end. A failure is dropped,
/// and so are the jobs that have not begun when the process ends.
void compile_in_background(std::function<void()> job);

}  // namespace reprise
