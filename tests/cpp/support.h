// Small helpers that most test files use.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <string>

namespace reprise::test {

/// The same sequence on every platform, which the standard distributions do not give.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    state_ = state_ * 6364136223846793005ULL + 1442695040888963407ULL;
    return low + static_cast<int64_t>((state_ >> 33U) % static_cast<uint64_t>(high - low + 1));
  }

  template <class List>
  auto among(const List& items) {
    return items[between(0, std::ssize(items) - 1)];
  }

 private:
  uint64_t state_;
};

inline testing::AssertionResult contains(const std::string& text, const std::string& part) {
  return testing::AssertionResult(text.find(part) != std::string::npos)
         << "looked for '" << part << "' in:\n"
         << text;
}

inline testing::AssertionResult fails_with(const std::string& part,
                                           const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return contains(error.what(), part);
  }
  return testing::AssertionFailure() << "it did not fail";
}

}  // namespace reprise::test
