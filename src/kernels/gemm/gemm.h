// GEMM. Convolution is an implicit GEMM, and needs no kernel of its own: im2col is only a view in
// its left operand.
#pragma once

#include "kernels/codegen/emitter.h"

namespace reprise {

/// One operand of a product, by its outer axis (the result's rows or columns) and by K.
struct Factor {
  Factor(const Job& job, bool is_left);

  /// The element, or zero past the end of K. A product with zero would let a NaN through.
  Value read(Emitter& e, const Index& batch, const MaskedIndex& outer, const MaskedIndex& k) const;

  /// `count` positions along K, from `count * first` in a `step` of `step_depth`.
  std::vector<MaskedIndex> k_run(Emitter& e, Dim step, int step_depth, Value first,
                                 int count) const;

  /// Of the elements and of the sums: f32, or u32 for words of four bytes.
  shader::Type type() const;
  Value zero() const { return Value::literal(type(), 0); }

  Tensor tensor;
  bool is_left;
  Dim extent;
  Dim depth;
  bool along_k;  ///< it is K that is contiguous in memory
};

/// `sum` plus the product of two elements. That of two words is the dot product of their bytes.
Value multiply_add(Value a, Value b, Value sum);

/// The part of a product that one workgroup computes.
struct TilePlace {
  Index batch;
  Value first_row;
  Value first_column;
  Dim split;
  Dim steps;  ///< of all K
  Value begin;
  Value end;
  bool has_several_steps;
};
TilePlace place_tile(Emitter& e, const Job& job, const Tile& tile);

Launch tiled_gemm(const Job& job, const Tile& tile);
Launch cooperative_matrix_gemm(const Job& job, const Tile& tile);
/// How many rows share the decoding of a quantised matrix in a GEMV.
constexpr int kMostVectors = 4;

/// For few rows, or few columns: the other operand is streamed once, through registers alone.
/// They become the kernel's only schedules. Its measure is `for_each_row` times the rows.
void add_gemv_schedules(const Job& job, bool few_rows, int64_t for_each_row, Kernel& kernel);

}  // namespace reprise
