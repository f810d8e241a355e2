// SparseAttention: GroupQueryAttention in which each head sees only some blocks of keys. Those are
// given for each block of queries, as compressed sparse rows.
#include <cfloat>

#include "ir/order.h"
#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kRowStarts,
  kColumns,
  kTotal,
  kLengths,
  kCosines,
  kSines,
};

/// [batch, layouts, rows, blocks]: whether each of those `rows` of a layout lists each block of
/// keys. A causal row has no more entries than there are `blocks`.
Tensor listed_blocks(const Context& c, Tensor rows, Dim blocks) {
  const auto of_layouts = [&](Input input, Tensor positions) {
    const Shape shape{rows->dim(0), c[input]->dim(0), rows->dim(2), positions->dim(3),
                      positions->dim(4)};
    return gather(c[input], shape, {axis_variables(c.symbols(), shape)[1], 0}, {1}, {positions},
                  Bounds::clamp);
  };
  const Tensor entry = of_layouts(kRowStarts, rows) + counting(c.graph(), DType::i32, blocks, 4, 5);
  const Tensor column =
      where(less(entry, of_layouts(kRowStarts, rows + 1)), of_layouts(kColumns, entry), -1);
  const Tensor is_it = equal(column, counting(c.graph(), DType::i32, blocks, 3, 5));
  return reduce_last(Reduction::max, cast(is_it, DType::i32));
}

/// The layouts as a bias of the scores, which the attention's kernel looks up as it goes.
Tensor bias_of(const Context& c, Tensor lengths, Dim total) {
  const int64_t heads = c.integer("num_heads");
  const int64_t block = c.integer("sparse_block_size");
  require(block > 0 && block <= INT32_MAX, "sparse_block_size ", block, " is out of range");
  for (const Input input : {kRowStarts, kColumns}) require_rank(c[input], 2, 2);
  const int64_t layouts = c.symbols().fix(c[kRowStarts]->dim(0));
  require(layouts > 0 && heads % layouts == 0 && c.symbols().equal(c[kColumns]->dim(0), layouts),
          "the block indices must have the same number of layouts, which divides num_heads");
  const Dim blocks = ceil_divide(total, block);
  require(c.symbols().less(blocks, c[kRowStarts]->dim(1)), "total_sequence_length is ",
          total.hint(), ", and the layouts cover only ", (c[kRowStarts]->dim(1).hint() - 1) * block,
          " positions");

  // The first prompt starts at zero in every row, also in one that is padded.
  const Dim length = c[kQuery]->dim(1);
  const Tensor start =
      (lengths - size_like(lengths, length)) * size_like(lengths, min(total - length, 1));
  const Tensor rows = along(start / block, 0, 5) +
                      counting(c.graph(), DType::i32, (length + block - 2) / block + 1, 2, 5);
  const Tensor added = where(equal(listed_blocks(c, rows, blocks), 0),
                             fill(c.graph(), DType::f32, {}, {.real = -FLT_MAX}), 0);
  const Tensor row = (along(apply(ScalarOp::remainder, start, block), 0, 4) +
                      counting(c.graph(), DType::i32, length, 2, 4)) /
                     block;
  const Shape shape{lengths->dim(0), heads, length, total};
  const Index at = axis_variables(c.symbols(), shape);
  return gather(added, shape, {at[0], at[1] % layouts, 0, at[3] / block}, {2}, {row},
                Bounds::clamp);
}

Outputs sparse_attention(Context& c) {
  require_rank(c[kQuery], 3, 3);
  const Tensor lengths = reshape(c[kLengths], {c[kQuery]->dim(0)});
  const Dim total = c.dim(kTotal);
  require(c.symbols().at_most(max(c[kQuery]->dim(1), 1), total) &&
              c.symbols().at_most(total, c[kPastKey]->dim(2)),
          "total_sequence_length is ", total.hint(),
          ", which must count the new tokens and fit the cache");
  OnnxNode node = c.node();
  node.type = "GroupQueryAttention";
  Context grouped = c.for_node(node, {c[kQuery],
                                      c.optional(kKey),
                                      c.optional(kValue),
                                      c[kPastKey],
                                      c[kPastValue],
                                      lengths - 1,
                                      c[kTotal],
                                      c.optional(kCosines),
                                      c.optional(kSines),
                                      {},
                                      bias_of(c, lengths, total)});
  return operators().find(node).lower(grouped);
}

}  // namespace

void add_sparse_attention_operators(OperatorTable& table) {
  table.add("SparseAttention", 1, sparse_attention, kMicrosoftDomain)
      .inputs(11)
      .reads("kv_num_heads num_heads scale sparse_block_size")
      .flags("do_rotary rotary_interleaved");
}

}  // namespace reprise
