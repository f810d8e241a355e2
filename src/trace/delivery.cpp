#include "trace/delivery.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/platform.h"

namespace reprise {
namespace {

class Queue {
 public:
  bool is_inherited() const { return process_ != process_id(); }

  void post(std::function<void()> job, size_t kernels, bool now_if_idle) {
    std::unique_lock lock(mutex_);
    work_until(lock,
               [&] { return jobs_.size() < kMostPendingJobs && kernels_ < kMostPendingKernels; });
    jobs_.push_back({std::move(job), kernels});
    kernels_ += kernels;
    if (now_if_idle && jobs_.size() == 1) do_first(lock);
    if (!jobs_.empty() && !has_worker_) has_worker_ = start_worker();
    if (jobs_.empty() || has_worker_) {
      changed_.notify_all();
    } else {
      work_until(lock, [&] { return jobs_.empty(); });
    }
  }

  void flush() {
    std::unique_lock lock(mutex_);
    const uint64_t last = done_ + jobs_.size();
    work_until(lock, [&] { return done_ >= last; });
  }

 private:
  struct Job {
    std::function<void()> work;
    size_t kernels;
  };

  bool start_worker() {
    try {
      std::thread([this] {
        std::unique_lock lock(mutex_);
        // It ends when idle, so that a process that has stopped tracing keeps no thread.
        const auto has_work = [&] { return !busy_ && !jobs_.empty(); };
        while (changed_.wait_for(lock, std::chrono::seconds(1), has_work) || busy_) {
          if (has_work()) do_first(lock);
        }
        has_worker_ = false;
      }).detach();
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  /// A thread that has to wait does the jobs itself when nobody else is.
  template <class Condition>
  void work_until(std::unique_lock<std::mutex>& lock, const Condition& condition) {
    while (!condition()) {
      if (busy_) {
        changed_.wait(lock);
      } else {
        do_first(lock);
      }
    }
  }

  void do_first(std::unique_lock<std::mutex>& lock) {
    busy_ = true;
    std::function<void()> work = std::move(jobs_.front().work);
    lock.unlock();
    try {
      work();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory, for a log
    }
    work = nullptr;
    lock.lock();
    kernels_ -= jobs_.front().kernels;
    jobs_.pop_front();
    ++done_;
    busy_ = false;
    changed_.notify_all();
  }

  const int64_t process_ = process_id();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;  ///< the first stays while it is being done
  size_t kernels_ = 0;
  uint64_t done_ = 0;
  bool busy_ = false;
  bool has_worker_ = false;
};

/// Never destroyed: its thread may outlive this library's static objects.
std::atomic<Queue*> current_queue;

/// A forked process gets a new one: it has neither the thread nor the device of its parent's.
Queue& queue() {
  Queue* known = current_queue;
  if (known != nullptr && !known->is_inherited()) return *known;
  auto made = std::make_unique<Queue>();
  return current_queue.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

}  // namespace

void post_delivery(std::function<void()> job, size_t kernels) {
  // Registered after the driver's own handlers, so it runs before them.
  static std::once_flag registered;
  std::call_once(registered, at_process_exit, flush_deliveries);
  queue().post(std::move(job), kernels, false);
}

void deliver_in_order(std::function<void()> job) { queue().post(std::move(job), 0, true); }

void flush_deliveries() noexcept {
  Queue* queue = current_queue;
  if (queue != nullptr && !queue->is_inherited()) queue->flush();
}

}  // namespace reprise
