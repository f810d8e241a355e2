// Results that take the memory of an operand, so that a kernel changes it in place.
#pragma once

#include <unordered_map>

#include "passes/fusion.h"

namespace reprise {

/// A workspace is a copy. If nothing reads the original afterwards, the copy need not be made.
class Aliases {
 public:
  /// Takes the groups that make such copies of intermediate tensors out of `fusion`, if `fuse`.
  Aliases(Fusion& fusion, const Limits& limits, bool fuse);

  /// The first tensor to be stored in the memory of `x`.
  Tensor owner(Tensor x) const;
  /// The graph input that `workspace` is, if the caller binds the two to one tensor. Or -1.
  int input_of(Tensor workspace) const;

 private:
  std::unordered_map<int, Tensor> owners_;
  std::unordered_map<int, int> inputs_;
};

}  // namespace reprise
