// The process's counters, as `RepriseGetStats` reports them.
#pragma once

#include <atomic>
#include <cstdint>

namespace reprise {

struct Counters {
  std::atomic<uint64_t> shader_compilations;
  std::atomic<uint64_t> captures;
  std::atomic<uint64_t> replays;
  std::atomic<uint64_t> dispatches;
  std::atomic<uint64_t> submits;
  std::atomic<uint64_t> buffers_created;
  std::atomic<uint64_t> device_bytes;
  std::atomic<uint64_t> waits;
  std::atomic<uint64_t> bytes_staged;
  std::atomic<uint64_t> background_compilations;
  std::atomic<uint64_t> pending_compilations;
  std::atomic<uint64_t> programs_compiled;
  std::atomic<uint64_t> programs_loaded;
  std::atomic<uint64_t> bytes_uploaded;
  std::atomic<uint64_t> bytes_downloaded;
};

inline Counters& counters() {
  static Counters instance;
  return instance;
}

}  // namespace reprise
