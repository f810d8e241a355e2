// The operands of MatMul and Gemm, for their quantised forms too.
#pragma once

#include "ops/context.h"

namespace reprise {

/// MatMul's operands, with a vector made into one row on the left and one column on the right.
class Matrices {
 public:
  Matrices(Tensor left, Tensor right);

  /// Drops from their product the axes that made vectors into matrices.
  Tensor finish(Tensor product) const;

  Tensor a;
  Tensor b;

 private:
  bool was_row_;
  bool was_column_;
};

/// Input `input`, a matrix, and transposed if the attribute `transposed` says so.
Tensor gemm_operand(const Context& c, size_t input, const char* transposed);

}  // namespace reprise
