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

/// One known element: `value`, or the exact fraction `symbolic` / `denominator`.
struct Element {
  Scalar value;
  std::optional<Dim> symbolic;
  int64_t denominator = 1;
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

/// The element's value in this run, guarded.
Scalar fixed_value(Symbols& symbols, DType type, const Element& element);

}  // namespace reprise
