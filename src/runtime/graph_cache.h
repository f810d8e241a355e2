// A session's captured graphs: those that runs name, and a bounded cache of the others.
#pragma once

#include <list>

#include "runtime/instance.h"

namespace reprise {

/// All the Instances that some runs used: their partitions, stages, guard variants and loop bodies.
class CapturedGraph {
 public:
  /// The caller has the Instance to itself until it gives it back. Null if none is idle.
  std::unique_ptr<Instance> lease(const Executable& executable);
  void give_back(std::unique_ptr<Instance> instance);
  /// Returns whether there was an idle Instance to drop.
  bool drop_idle();
  bool unbind_idle();
  /// Drops the idle Instances that hold far more than the runs since the last sweep needed, if that
  /// is worth it. Says whether it did.
  bool sweep();
  /// Whether a run has used it since the last sweep.
  bool is_used() const { return used_; }

  // Of the idle Instances.
  int64_t bytes() const { return bytes_; }
  int64_t dispatches() const;

 private:
  struct Idle {
    std::unique_ptr<Instance> instance;
    int64_t bytes;
  };

  mutable std::mutex mutex_;
  std::unordered_multimap<const Executable*, Idle> idle_;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<bool> used_ = false;
  size_t retire_at_ = 0;
};
using CapturedGraphPtr = std::shared_ptr<CapturedGraph>;

struct GraphReport {
  uint64_t session;
  std::optional<int> id;
  int64_t bytes;
  int64_t dispatches;
};

class GraphCache {
 public:
  /// The limits of the cache. The graph in use stays, however large it is.
  static constexpr size_t kMostUnnamed = 32;
  static constexpr int64_t kMostUnnamedBytes = int64_t{1} << 30;

  explicit GraphCache(uint64_t session);
  GraphCache(const GraphCache&) = delete;
  GraphCache& operator=(const GraphCache&) = delete;
  ~GraphCache();

  CapturedGraphPtr named(int id);
  /// The graph of the runs that start with `first`.
  CapturedGraphPtr unnamed(const ExecutablePtr& first);
  /// A run that is using the graph keeps it until that run ends.
  /// False if there is none with this id.
  bool release(int id);
  /// Frees the least recently used memory of the cache, or else the callers' old tensors that named
  /// graphs are still bound to. False if there is neither.
  bool make_room();

  /// Sweeps each graph, but leaves a named one that is not in use as it is: its caller says when it
  /// goes. Says whether anything was dropped.
  bool sweep();

  /// Of every session in the process.
  static std::vector<GraphReport> report_all();

 private:
  uint64_t session_;
  std::mutex mutex_;
  std::map<int, CapturedGraphPtr> named_;
  std::list<std::pair<ExecutablePtr, CapturedGraphPtr>> unnamed_;  ///< the latest first
};

}  // namespace reprise
