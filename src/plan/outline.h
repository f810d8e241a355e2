// A fused group without the identity of its nodes. Networks repeat their layers, and groups with
// equal outlines take the same kernel, which is then generated once.
#pragma once

#include <unordered_map>

#include "kernels/kernel.h"
#include "passes/fusion.h"

namespace reprise {

class Outline {
 public:
  Outline(const Group& group, const Job& job);

  /// Whether `kernel`, which is this group's, serves its equals. One that reports an index out of
  /// range does not, since it names its node.
  bool describes(const Kernel& kernel) const;
  /// The tensor that plays the part here that `x` plays in `other`, which is equal.
  Tensor counterpart(const Outline& other, Tensor x) const {
    return tensors_[other.positions_.at(x->id)];
  }

  bool operator==(const Outline& other) const {
    return roles_ == other.roles_ && entries_ == other.entries_;
  }
  struct Hash {
    size_t operator()(const Outline& outline) const;
  };

 private:
  struct Entry {
    Operation operation;
    DType type;
    Shape shape;
    std::optional<shader::Format> format;
    Primitive beneath;  ///< what a stored operand is a view of, which heuristics look at
    DType in_model;     ///< which decides whether it may be rounded
    std::vector<int> inputs;
    bool operator==(const Entry&) const = default;
  };

  int position_of(Tensor x);

  std::vector<Tensor> tensors_;
  std::unordered_map<int, int> positions_;
  std::vector<int> roles_;
  std::vector<Entry> entries_;
};

}  // namespace reprise
