// What the steps of a Loop give, joined along a new first axis.
#pragma once

#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace reprise {

/// A small tensor has a buffer many times its size, so small ones are joined as they come.
class Stack {
 public:
  Stack(std::shared_ptr<Memory> memory, std::string loop)
      : memory_(std::move(memory)), loop_(std::move(loop)) {}

  bool empty() const { return steps_ == 0; }
  /// Its elements are whole words. Fails if the stack outgrows a buffer.
  void push(DeviceTensor step);
  DeviceTensor joined() const;

 private:
  /// The pieces from `first` on, which come to `steps`.
  DeviceTensor join(size_t first, int64_t steps) const;

  std::shared_ptr<Memory> memory_;
  std::string loop_;
  DeviceTensor each_;  ///< the type and the shape of a step
  int64_t steps_ = 0;
  std::vector<DeviceTensor> pieces_;  ///< each has one step or several
};

}  // namespace reprise
