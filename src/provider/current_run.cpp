#include "provider/current_run.h"

#include <list>
#include <utility>

namespace reprise {
namespace {

struct Active {
  uint64_t session;
  std::optional<int> graph_id;
  Run run;
  bool computed = false;
  bool failed = false;
};

/// A list, because a custom operator may run another session inside this one's run.
thread_local std::list<Active> active;
thread_local std::optional<std::pair<uint64_t, int>> finished;

}  // namespace

Run& begin_run(Session& session, std::optional<int> graph_id) {
  // A run that failed before it got going has had no end.
  std::erase_if(active, [&](const Active& run) { return run.session == session.id; });
  active.push_back({session.id, graph_id, Run(session, graph_id)});
  finished.reset();
  Run& run = active.back().run;
  run.trace().run.number = ++session.runs;
  return run;
}

Run* current_run(const Session& session) {
  if (active.empty() || active.back().session != session.id) return nullptr;
  active.back().computed = true;
  return &active.back().run;
}

OrtStatus* noting_failure(OrtStatus* status) noexcept {
  if (status != nullptr && !active.empty()) active.back().failed = true;
  return status;
}

void end_run(const Session& session) {
  while (!active.empty()) {
    const Active run = std::move(active.back());
    active.pop_back();
    if (run.session != session.id) continue;
    if (run.computed && !run.failed && run.graph_id && run.graph_id != Run::kNoGraph)
      finished = {session.id, *run.graph_id};
    return;
  }
}

bool just_ran(const Session& session, int graph_id) {
  return std::exchange(finished, {}) == std::pair(session.id, graph_id);
}

}  // namespace reprise
