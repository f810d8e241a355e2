#include "device/background.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/counters.h"
#include "device/exit.h"

namespace reprise {
namespace {

struct Backlog {
  std::mutex mutex;
  std::deque<std::function<void()>> jobs;
  unsigned threads = 0;
};

/// Never destroyed, since nothing joins its threads.
Backlog& backlog() {
  static Backlog& instance = *new Backlog;
  return instance;
}

std::function<void()> next_job() {
  const std::lock_guard lock(backlog().mutex);
  if (backlog().jobs.empty()) {
    --backlog().threads;
    return {};
  }
  std::function<void()> job = std::move(backlog().jobs.front());
  backlog().jobs.pop_front();
  return job;
}

void work() {
  while (const std::function<void()> job = next_job()) {
    try {
      const DriverUse use;
      if (!has_begun_exit()) job();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the run will tell
    }
    --counters().pending_compilations;
  }
}

}  // namespace

void compile_in_background(std::function<void()> job) {
  const std::lock_guard lock(backlog().mutex);
  // The host's own work keeps most of the cores.
  if (backlog().threads < std::clamp(std::thread::hardware_concurrency() / 4, 1U, 4U)) {
    try {
      std::thread(work).detach();
      ++backlog().threads;
    } catch (const std::system_error&) {
      if (backlog().threads == 0) return;
    }
  }
  backlog().jobs.push_back(std::move(job));
  ++counters().pending_compilations;
}

}  // namespace reprise
