#include "runtime/graph_cache.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

struct Sessions {
  std::mutex mutex;
  std::map<uint64_t, GraphCache*> alive;
};

/// Never destroyed: sessions may outlive this library's static objects.
Sessions& sessions() {
  static Sessions& instance = *new Sessions;
  return instance;
}

}  // namespace

std::unique_ptr<Instance> CapturedGraph::lease(const Executable& executable) {
  const std::lock_guard lock(mutex_);
  auto found = idle_.extract(&executable);
  if (!found) return nullptr;
  bytes_ -= found.mapped().bytes;
  return std::move(found.mapped().instance);
}

void CapturedGraph::give_back(std::unique_ptr<Instance> instance) {
  const int64_t bytes = instance->bytes();
  const Executable* executable = instance->executable().get();
  const std::lock_guard lock(mutex_);
  idle_.emplace(executable, Idle{std::move(instance), bytes});
  bytes_ += bytes;
  used_ = true;
  if (idle_.size() <= retire_at_) return;
  std::erase_if(idle_, [&](const auto& entry) {
    const bool retired = entry.first->retired;
    if (retired) bytes_ -= entry.second.bytes;
    return retired;
  });
  // A graph of very many stages would otherwise be searched for each of them.
  retire_at_ = idle_.size() + idle_.size() / 64;
}

bool CapturedGraph::drop_idle() {
  decltype(idle_) dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(idle_);
  bytes_ = 0;
  return !dropped.empty();
}

bool CapturedGraph::unbind_idle() {
  const std::lock_guard lock(mutex_);
  bool any = false;
  for (auto& [executable, idle] : idle_) any |= idle.instance->unbind();
  return any;
}

bool CapturedGraph::sweep() {
  std::vector<std::unique_ptr<Instance>> dropped;  // destroyed outside the lock
  const std::lock_guard lock(mutex_);
  used_ = false;
  std::vector<decltype(idle_)::iterator> oversized;
  int64_t excess = 0;
  for (auto entry = idle_.begin(); entry != idle_.end(); ++entry) {
    const int64_t bytes = entry->second.instance->take_excess();
    if (bytes > 0) oversized.push_back(entry);
    excess += bytes;
  }
  if (excess < Memory::kWorthFreeing) return false;
  for (const auto entry : oversized) {
    bytes_ -= entry->second.bytes;
    dropped.push_back(std::move(idle_.extract(entry).mapped().instance));
  }
  return true;
}

int64_t CapturedGraph::dispatches() const {
  const std::lock_guard lock(mutex_);
  int64_t total = 0;
  const Executable* last = nullptr;
  for (const auto& [executable, idle] : idle_) {
    if (std::exchange(last, executable) != executable) total += idle.instance->dispatches();
  }
  return total;
}

GraphCache::GraphCache(uint64_t session) : session_(session) {
  const std::lock_guard lock(sessions().mutex);
  sessions().alive.emplace(session, this);
}

GraphCache::~GraphCache() {
  const std::lock_guard lock(sessions().mutex);
  sessions().alive.erase(session_);
}

CapturedGraphPtr GraphCache::named(int id) {
  const std::lock_guard lock(mutex_);
  CapturedGraphPtr& graph = named_[id];
  if (!graph) graph = std::make_shared<CapturedGraph>();
  return graph;
}

CapturedGraphPtr GraphCache::unnamed(const ExecutablePtr& first) {
  decltype(unnamed_) dropped;  // destroyed outside the lock
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(unnamed_, [&](const auto& entry) { return entry.first == first; });
  if (found == unnamed_.end()) {
    unnamed_.emplace_front(first, std::make_shared<CapturedGraph>());
  } else {
    unnamed_.splice(unnamed_.begin(), unnamed_, found);
  }
  size_t count = 1;
  int64_t bytes = 0;
  for (auto next = std::next(unnamed_.begin()); next != unnamed_.end();) {
    const auto entry = next++;
    const bool retired = entry->first->retired;
    if (!retired) {
      ++count;
      bytes += entry->second->bytes();
    }
    if (retired || count > kMostUnnamed || bytes > kMostUnnamedBytes)
      dropped.splice(dropped.end(), unnamed_, entry);
  }
  return unnamed_.front().second;
}

bool GraphCache::release(int id) {
  decltype(named_)::node_type released;  // destroyed outside the lock
  const std::lock_guard lock(mutex_);
  released = named_.extract(id);
  return !released.empty();
}

bool GraphCache::make_room() {
  const std::lock_guard lock(mutex_);
  for (auto entry = unnamed_.end(); entry != unnamed_.begin();) {
    if (!(--entry)->second->drop_idle()) continue;
    // A graph that a run is using stays listed, to take that run's Instances back.
    if (entry->second.use_count() == 1) unnamed_.erase(entry);
    return true;
  }
  return std::ranges::any_of(named_, [](const auto& entry) { return entry.second->unbind_idle(); });
}

bool GraphCache::sweep() {
  std::vector<CapturedGraphPtr> graphs;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [first, graph] : unnamed_) graphs.push_back(graph);
    for (const auto& [id, graph] : named_) {
      if (graph->is_used()) graphs.push_back(graph);
    }
  }
  return std::ranges::count_if(graphs, &CapturedGraph::sweep) > 0;
}

std::vector<GraphReport> GraphCache::report_all() {
  std::vector<GraphReport> reports;
  const std::lock_guard all_lock(sessions().mutex);
  for (const auto& [session, graphs] : sessions().alive) {
    const std::lock_guard lock(graphs->mutex_);
    for (const auto& [id, graph] : graphs->named_)
      reports.push_back({session, id, graph->bytes(), graph->dispatches()});
    for (const auto& [first, graph] : graphs->unnamed_)
      reports.push_back({session, {}, graph->bytes(), graph->dispatches()});
  }
  return reports;
}

}  // namespace reprise
