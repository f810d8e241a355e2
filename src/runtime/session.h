// What all the runs of one session share, and the state of one run.
#pragma once

#include <atomic>
#include <random>

#include "runtime/graphs.h"

namespace reprise {

struct RuntimeOptions {
  int64_t memory_budget = Memory::kNoBudget;
  int64_t dispatches_per_submit = INT64_MAX;
  double run_seconds = 600;  ///< the longest that a run may take, or 0 for no limit
  bool checked_shaders = false;
  bool poison_scratch = false;
  bool names_tensors = false;
  TraceOptions trace;
};

class Session {
 public:
  Session(std::shared_ptr<Device> device, const RuntimeOptions& options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Another each time. Both words are below 2 ^ 31.
  Draw draw() { return {draws_++ & INT32_MAX, salt_ & INT32_MAX}; }

  const RuntimeOptions options;
  const uint64_t id;
  const std::shared_ptr<Memory> memory;
  WeightStore weights;
  const std::shared_ptr<Graphs> graphs;
  Tracer tracer;
  std::atomic<uint64_t> runs = 0;  ///< begun so far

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
        trace_{session.tracer, {session.id, graph_id, session.runs}} {}

  Session& session() const { return session_; }
  RunTrace& trace() { return trace_; }

  /// Calls `use` with an Instance of this run's graph that no other run has.
  void with_instance(const ExecutablePtr& executable, const std::function<void(Instance&)>& use);

 private:
  Session& session_;
  std::optional<int> graph_id_;
  RunTrace trace_;
  CapturedGraphPtr graph_;
};

}  // namespace reprise
