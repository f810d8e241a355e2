#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "base/platform.h"

namespace reprise {

void parallel_for(size_t count, const std::function<void(size_t)>& work, size_t most_threads) {
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto drain = [&] {
    try {
      for (size_t i = next++; i < count && !failed; i = next++) work(i);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  const size_t wanted =
      std::min<size_t>({count, std::thread::hardware_concurrency(), most_threads});
  std::vector<std::thread> threads;
  threads.reserve(wanted);
  while (!kIsWeb && threads.size() + 1 < wanted) {
    try {
      threads.emplace_back(drain);
    } catch (const std::system_error&) {
      break;  // Fewer threads do the same work.
    }
  }
  drain();
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace reprise
