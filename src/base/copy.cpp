#include "base/copy.h"

#include <algorithm>
#include <cstdint>

#include "base/parallel.h"

#if defined(__x86_64__) && defined(__GNUC__)
#define REPRISE_STREAMING
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace reprise {
namespace {

using Copy = void (*)(const std::byte* from, size_t count, std::byte* to);

void plain_copy(const std::byte* from, size_t count, std::byte* to) {
  std::copy_n(from, count, to);
}

#ifdef REPRISE_STREAMING
/// Zig's runtime answers no to every `__builtin_cpu_supports`.
__attribute__((target("xsave"))) bool detect_avx2() {
  constexpr unsigned kSavesVectors = 6;
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  return __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_OSXSAVE) != 0 &&
         (_xgetbv(0) & kSavesVectors) == kSavesVectors &&
         __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (b & bit_AVX2) != 0;
}

bool has_avx2() {
  static const bool answer = detect_avx2();
  return answer;
}

/// A streaming load fetches a whole line of write-combined memory at once, where an ordinary one
/// goes to the bus for each read. On cached memory it is an ordinary load.
__attribute__((target("avx2"))) void streaming_copy(const std::byte* from, size_t count,
                                                    std::byte* to) {
  constexpr size_t kLine = 64;
  size_t done = std::min(count, -reinterpret_cast<uintptr_t>(from) % kLine);
  plain_copy(from, done, to);
  for (; done + 2 * kLine <= count; done += 2 * kLine) {
    const auto* source = reinterpret_cast<const __m256i*>(from + done);
    auto* target = reinterpret_cast<__m256i*>(to + done);
    const __m256i parts[] = {_mm256_stream_load_si256(source), _mm256_stream_load_si256(source + 1),
                             _mm256_stream_load_si256(source + 2),
                             _mm256_stream_load_si256(source + 3)};
    for (const __m256i part : parts) _mm256_storeu_si256(target++, part);
  }
  plain_copy(from + done, count - done, to + done);
}

/// The string instructions of memcpy are up to ten times slower on write-combined memory.
__attribute__((target("avx2"))) void streaming_store(const std::byte* from, size_t count,
                                                     std::byte* to) {
  constexpr size_t kVector = sizeof(__m256i);
  size_t done = std::min(count, -reinterpret_cast<uintptr_t>(to) % kVector);
  plain_copy(from, done, to);
  for (; done + kVector <= count; done += kVector) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + done),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + done)));
  }
  plain_copy(from + done, count - done, to + done);
  _mm_sfence();
}
#endif

void copy_in_shares(Copy copy, std::span<const std::byte> from, std::span<std::byte> to) {
  // A smaller share would not repay the start of its thread.
  const size_t shares = std::clamp<size_t>(from.size() / (1 << 20), 1, 8);
  if (shares == 1) return copy(from.data(), from.size(), to.data());
  parallel_for(shares, [&](size_t share) {
    const size_t begin = from.size() * share / shares;
    copy(&from[begin], from.size() * (share + 1) / shares - begin, &to[begin]);
  });
}

}  // namespace

void parallel_copy(std::span<const std::byte> from, std::span<std::byte> to) {
  copy_in_shares(plain_copy, from, to);
}

void copy_from_mapped(std::span<const std::byte> from, std::span<std::byte> to) {
#ifdef REPRISE_STREAMING
  if (has_avx2()) return copy_in_shares(streaming_copy, from, to);
#endif
  parallel_copy(from, to);
}

void copy_to_mapped(std::span<const std::byte> from, std::span<std::byte> to) {
  std::ranges::fill(to.subspan(from.size(), (4 - from.size() % 4) % 4), std::byte{0});
#ifdef REPRISE_STREAMING
  if (has_avx2()) return streaming_store(from.data(), from.size(), to.data());
#endif
  plain_copy(from.data(), from.size(), to.data());
}

}  // namespace reprise
