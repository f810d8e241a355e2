#include "kernels/gemm/byte_blocks.h"

#include "base/arithmetic.h"
#include "ir/quantized_weight.h"

namespace reprise {
namespace {

using prim::Dequantize;
using shader::Vec4;

static_assert(kByteBlock == 4 * kBlockWords);
/// What is fetched of a block: two of words, and one that starts with the scale.
constexpr size_t kVec4s = 3;

}  // namespace

bool multiplies_byte_blocks(const Job& job) {
  const Tensor left = job.anchor[prim::MatMul::kLeft];
  const Tensor right = job.anchor[prim::MatMul::kRight];
  const auto is_packed = [&](Tensor x) {
    return x && x->is(Primitive::dequantize) && has_byte_blocks(x) && !job.format_of(x);
  };
  return is_packed(left) && is_packed(quantized_weight(right)) && !job.format_of(right);
}

bool suits_byte_blocks(const Tile& tile, const Limits& limits) {
  const int scale_bytes = 4 * (tile.rows + tile.columns) * tile.depth / kBlockWords;
  // An invocation holds whole blocks of its columns, which leaves no registers for more sums.
  return !tile.matrix && tile.thread_columns == 4 && tile.depth >= kBlockWords * tile.slices &&
         tile.shared_bytes() + scale_bytes <= limits.workgroup_bytes;
}

ByteBlocks::ByteBlocks(Emitter& e, const Factor& factor, int lines, int depth)
    : e_(e),
      packed_(factor.is_left ? factor.tensor : quantized_weight(factor.tensor)),
      lines_(lines),
      blocks_(depth / kBlockWords),
      scales_(e.k.shared(factor.is_left ? "row_scales" : "column_scales", shader::Type::f32,
                         int64_t{lines} * blocks_)) {}

int ByteBlocks::turns() const {
  return static_cast<int>(ceil_divide(int64_t{lines_} * blocks_, e_.k.threads()));
}

Value ByteBlocks::of_block(Tensor x, const Index& line, Dim block) const {
  return e_.read(x, joined(line, {block * kByteBlock / packed_->as<Dequantize>().block})).low;
}

// Adding 128 less the zero point carries into no other byte, and the flip takes the 128 off again.
Value ByteBlocks::signed_bytes(const Index& line, Dim block, int word) const {
  constexpr uint32_t kEachByte = 0x01010101;
  const int per_word = 8 / packed_->as<Dequantize>().bits;
  const Dim position = block * (kBlockWords / per_word) + word / per_word;
  Value levels = e_.read(packed_[Dequantize::kWords], joined(line, {position})).low;
  if (per_word == 2) {
    levels = word % 2 == 0 ? levels & 0xFFFFU : levels >> 16;
    levels = (levels | levels << 8) & 0x00FF00FFU;
    levels = (levels | levels << 4) & 0x0F0F0F0FU;
  }
  const Value zero = of_block(packed_[Dequantize::kZeroPoints], line, block);
  return (levels + (kByteZero - zero) * kEachByte) ^ kByteZero * kEachByte;
}

std::vector<Vec4> ByteBlocks::fetch(const Index& batch, Value first, Dim step) const {
  std::vector<Vec4> fetched;
  for (int turn = 0; turn < turns(); ++turn) {
    const Value own = item(turn) % (lines_ * blocks_);
    const Index line =
        joined(batch, {e_.at.masked(first + own / blocks_, packed_->dim(-2), lines_).index});
    const MaskedIndex block = e_.at.masked(e_.at.value(step) * blocks_ + own % blocks_,
                                           packed_->dim(-1) / kByteBlock, blocks_);
    for (int word = 0; word < kBlockWords; ++word) {
      if (word % 4 == 0) fetched.emplace_back();
      fetched.back()[word % 4] = signed_bytes(line, block.index, word);
    }
    const Value scale = of_block(packed_[Dequantize::kScales], line, block.index);
    fetched.push_back({select(block.inside, scale, 0.0)});
  }
  return fetched;
}

void ByteBlocks::store(const shader::Array& memory, int start, int pitch,
                       const std::vector<Vec4>& fetched) const {
  for (int turn = 0; turn < turns(); ++turn) {
    const Value own = item(turn);
    const bool for_all = (turn + 1) * e_.k.threads() <= lines_ * blocks_;
    e_.k.when(for_all ? Value(true) : own < lines_ * blocks_, [&] {
      const Value place = own / blocks_ * pitch + own % blocks_ * 2 + start;
      memory.store_vec4(place, fetched[turn * kVec4s]);
      memory.store_vec4(place + 1, fetched[turn * kVec4s + 1]);
      scales_.store(own, fetched[turn * kVec4s + 2][0]);
    });
  }
}

}  // namespace reprise
