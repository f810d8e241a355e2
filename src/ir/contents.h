// The contents of small tensors, as far as the host can know them. This is what turns chains of
// Shape, Gather, Concat and arithmetic into Dims, with no code for it in any operator.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace reprise {

/// The host follows the contents of no tensor with more elements.
constexpr int64_t kSmallTensor = 64;
/// The range of a Dim that holds `float_bits`.
constexpr Range kAnyFloat{0, UINT32_MAX};
/// And of one that holds the bits of a float64.
constexpr Range kAnyBits{INT64_MIN, INT64_MAX};

/// One known element: `value`, or the exact fraction `symbolic` / `denominator`.
struct Element {
  Scalar value;
  std::optional<Dim> symbolic;
  int64_t denominator = 1;
  bool in_bits = false;  ///< `symbolic` is no fraction, but the `float_bits` of the element
};

/// `node` as a fill, a constant or sizes, if it is small and that takes no guard. Otherwise null.
Tensor fold(const Node& node);

/// Works out contents that `fold` could not, with the help of guards and of the inputs' values.
class Contents {
 public:
  /// Returns an element of a graph input, as a symbol where that is possible.
  using InputReader = std::function<Element(const Node& input, int64_t position)>;

  explicit Contents(InputReader read_input) : read_input_(std::move(read_input)) {}

  /// Nothing if only the device can compute `tensor`.
  std::optional<std::vector<Element>> of(Tensor tensor);

 private:
  InputReader read_input_;
  std::unordered_map<int, std::vector<Element>> known_;
};

/// An integer as itself, and a float as its `float_bits`.
Dim encoded(DType type, const Element& element);
/// `op` on `encoded` operands of the type `from`, as the host will do it in each run.
Dim evaluated(ScalarOp op, DType from, DType to, Dim a, Dim b = 0);

/// The element's value in this run, guarded.
Scalar fixed_value(Symbols& symbols, DType type, const Element& element);

}  // namespace reprise
