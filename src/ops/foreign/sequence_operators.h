// The operators that take a tensor out of what stands for a sequence.
#pragma once

#include <cstdint>

namespace reprise {

/// An attribute of Loop: the scan outputs whose steps are joined along their own first axis.
constexpr const char* kJoinedOutputs = "__reprise_joined";

/// What an input or the result of Join holds. Compiled models have these numbers.
enum class Part : uint8_t {
  tensor = 0,  ///< an element, or the result of ConcatFromSequence
  rows = 1,    ///< joined elements, with the joined axis first. If it is empty, its rank is any
};

}  // namespace reprise
