// What the steps of a Loop give, joined along the first axis.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace reprise {

/// A small tensor has a buffer many times its size, so small ones are joined as they come.
class Stack {
 public:
  /// With `new_axis`, each step is one row. Without, the steps may differ in their numbers of rows.
  Stack(std::shared_ptr<Memory> memory, std::string loop, bool new_axis)
      : memory_(std::move(memory)), loop_(std::move(loop)), new_axis_(new_axis) {}

  bool empty() const { return steps_ == 0; }
  /// Its elements are whole words. Fails if the stack outgrows a buffer.
  void push(DeviceTensor step);
  /// The same for several, which are along its first axis.
  void push_steps(DeviceTensor steps);
  DeviceTensor joined() const { return join(pieces_, rows_); }

 private:
  struct Piece {
    DeviceTensor tensor;
    int joins = 0;  ///< how often its rows have been copied
  };

  void join_small_pieces();
  DeviceTensor join(std::span<const Piece> pieces, int64_t rows) const;

  std::shared_ptr<Memory> memory_;
  std::string loop_;
  bool new_axis_;
  DeviceTensor row_;  ///< its type and shape
  int64_t steps_ = 0;
  int64_t rows_ = 0;
  std::vector<Piece> pieces_;
};

}  // namespace reprise
