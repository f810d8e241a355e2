#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace reprise {

void parallel_for(size_t count, const std::function<void(size_t)>& work) {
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
  const size_t wanted = std::min<size_t>({count, std::thread::hardware_concurrency(), 16});
  std::vector<std::thread> threads;
  threads.reserve(wanted);
  while (threads.size() + 1 < wanted) {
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

void parallel_copy(std::span<const std::byte> from, std::span<std::byte> to) {
  // A smaller share would not repay the start of its thread.
  const size_t shares = std::clamp<size_t>(from.size() / (2 << 20), 1, 8);
  const auto copy = [&](size_t share) {
    const size_t begin = from.size() * share / shares;
    std::ranges::copy(from.subspan(begin, from.size() * (share + 1) / shares - begin),
                      to.subspan(begin).begin());
  };
  shares == 1 ? copy(0) : parallel_for(shares, copy);
}

}  // namespace reprise
