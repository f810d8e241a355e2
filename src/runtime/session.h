// What all the runs of one session share, and the state of one run.
#pragma once

#include <atomic>
#include <random>

#include "runtime/graph_cache.h"

namespace reprise {

class Session {
 public:
  Session(std::shared_ptr<Device> device, const RuntimeOptions& options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Returns the new run's number. Now and then it frees what recent runs have not needed.
  uint64_t begin_run();

  /// Another each time. Both words are below 2 ^ 31.
  Draw draw() { return {draws_++ & INT32_MAX, salt_ & INT32_MAX}; }

  const RuntimeOptions options;
  const uint64_t id;
  const std::shared_ptr<Memory> memory;
  WeightStore weights;
  const std::shared_ptr<GraphCache> graphs;
  Tracer tracer;
  std::atomic<uint64_t> runs = 0;  ///< begun so far
  /// On a device that cannot block, held by the run under way. A run that waits keeps its locks, so
  /// a second one on the same thread would deadlock.
  std::weak_ptr<const void> only_run;

 private:
  std::atomic<int64_t> draws_ = 0;
  int64_t salt_ = std::random_device()();
};

class Run {
 public:
  /// A run that keeps no graph.
  static constexpr int kNoGraph = -1;

  /// Without an id, the run uses the session's cache of graphs.
  Run(Session& session, std::optional<int> graph_id)
      : session_(session),
        graph_id_(graph_id),
        trace_{session.tracer, {session.id, graph_id, session.runs}},
        clock_(*session.memory->device(), session.options.run_seconds) {}

  Session& session() const { return session_; }
  RunTrace& trace() { return trace_; }
  RunClock& clock() { return clock_; }

  /// Calls `use` with an Instance of this run's graph that no other run has.
  Task with_instance(const ExecutablePtr& executable, const std::function<Task(Instance&)>& use);

 private:
  Session& session_;
  std::optional<int> graph_id_;
  RunTrace trace_;
  RunClock clock_;
  CapturedGraphPtr graph_;
};

}  // namespace reprise
