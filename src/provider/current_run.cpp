#include "provider/current_run.h"

#include <list>
#include <utility>

#include "provider/workarounds.h"

namespace reprise {
namespace {

struct Active {
  uint64_t session;
  bool keeps_graph;
  Run run;
};

/// A list, because a custom operator may run another session inside this one's run.
thread_local std::list<Active> active;

}  // namespace

Run& begin_run(Session& session, std::optional<int> graph_id) {
  // A run that failed before it got going has had no end.
  std::erase_if(active, [&](const Active& run) { return run.session == session.id; });
  active.push_back({session.id, graph_id != Run::kNoGraph, Run(session, graph_id)});
  capture_query::expect(0);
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
    capture_query::expect(run.keeps_graph ? session.id : 0);
    return;
  }
}

}  // namespace reprise
