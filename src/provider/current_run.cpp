#include "provider/current_run.h"

#include <list>
#include <utility>

namespace reprise {
namespace {

struct Active {
  uint64_t session;
  bool keeps_graph;
  Run run;
};

struct Ended {
  uint64_t session = 0;
  bool queried = false;
};

/// A list, because a custom operator may run another session inside this one's run.
thread_local std::list<Active> active;
thread_local Ended ended;

}  // namespace

Run& begin_run(Session& session, std::optional<int> graph_id) {
  // A run that failed before it got going has had no end.
  std::erase_if(active, [&](const Active& run) { return run.session == session.id; });
  active.push_back({session.id, graph_id != Run::kNoGraph, Run(session, graph_id)});
  ended = {};
  Run& run = active.back().run;
  run.trace().run.number = session.begin_run();
  return run;
}

Run* current_run(const Session& session) {
  return active.empty() || active.back().session != session.id ? nullptr : &active.back().run;
}

void end_run(const Session& session) {
  while (!active.empty()) {
    const Active run = std::move(active.back());
    active.pop_back();
    if (run.session != session.id) continue;
    // The second question does not come after a run that keeps no graph.
    ended = {run.keeps_graph ? session.id : 0};
    return;
  }
}

void note_capture_query(const Session& session) noexcept {
  ended.queried = ended.session == session.id;
}

bool just_ran(const Session& session) noexcept {
  const Ended last = std::exchange(ended, {});
  return last.queried && last.session == session.id;
}

}  // namespace reprise
