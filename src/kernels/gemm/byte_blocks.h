// The operands of a tiled GEMM in which both are block-quantised. Each block's sum is taken in
// integers, by packed dot products, and only then multiplied by the two scales.
#pragma once

#include "kernels/gemm/gemm.h"

namespace reprise {

constexpr int kBlockWords = 8;

/// The `depth` of its tiles then counts words of four signed bytes.
bool multiplies_byte_blocks(const Job& job);
bool suits_byte_blocks(const Tile& tile, const Limits& limits);

/// Brings one operand's levels and scales to workgroup memory.
class ByteBlocks {
 public:
  ByteBlocks(Emitter& e, const Factor& factor, int lines, int depth);

  /// This invocation's share of the lines from `first`, at `step` of K.
  std::vector<shader::Vec4> fetch(const Index& batch, Value first, Dim step) const;
  /// The words go to `memory`, in lines that are `pitch` vec4s apart.
  void store(const shader::Array& memory, int start, int pitch,
             const std::vector<shader::Vec4>& fetched) const;
  Value scale(Value line, Value block) const { return scales_.load(line * blocks_ + block); }

 private:
  int turns() const;
  Value item(int turn) const { return e_.k.local_index() + turn * e_.k.threads(); }
  Value signed_bytes(const Index& line, Dim block, int word) const;
  Value of_block(Tensor x, const Index& line, Dim block) const;

  Emitter& e_;
  Tensor packed_;
  int lines_;
  int blocks_;  ///< of a line
  shader::Array scales_;
};

}  // namespace reprise
