// Weights of a few bits, with a scale and a zero point for each block of them.
#include <array>
#include <bit>

#include "ir/kv_cache.h"
#include "ops/compose.h"
#include "ops/delegate.h"
#include "ops/quant/integer_matmul.h"
#include "ops/quant/quantization.h"
#include "ops/table.h"

namespace reprise {
namespace {

int64_t field_width(const Context& c) {
  const int64_t width = c.integer("bits", 4);
  support_only(width == 2 || width == 4 || width == 8, "the weights have ", width, " bits");
  return width;
}

void require_block(int64_t block) {
  require(block >= 16 && block <= INT32_MAX && std::has_single_bit(static_cast<uint64_t>(block)),
          "block_size ", block, " must be a power of two, and at least 16");
}

Shape weight_shape(const Context& c) {
  const int64_t n = c.integer("N");
  const int64_t k = c.integer("K");
  require(n >= 0 && k >= 0 && n <= INT32_MAX && k <= INT32_MAX, "N or K is out of range");
  return {n, k};
}

/// The usual rows of bytes, from the layout of `weight_prepacked`. There, four words hold a run of
/// a row as a tensor core's four lanes take it, and for SM80 a few rows take turns in tiles of K.
Tensor unpacked_rows(Tensor packed, const Shape& shape, int64_t width, bool for_sm80) {
  constexpr int64_t kTile = 64;
  Symbols& symbols = packed->graph->symbols();
  const int64_t together = for_sm80 ? 16 / width : 1;
  const int64_t in_word = 32 / width;
  require(shape[0] % together == 0 && shape[1] % (for_sm80 ? kTile : 4 * in_word) == 0,
          "N and K do not fit the tiles of weight_prepacked");
  const Tensor fields =
      bit_fields(reshape(packed, {product(shape) * width / 8}), width, product(shape));
  const Shape bytes{shape[0], shape[1] * width / 8};
  const Index at = axis_variables(symbols, bytes);
  Tensor rows = literal(fields, 0);
  for (int64_t i = 0; i < 8 / width; ++i) {
    const Dim k = at[1] * (8 / width) + i;
    const Dim in_run = k % (4 * in_word);
    const Dim place =
        k - in_run + in_run % 8 / 2 * in_word + in_run % 2 * (in_word / 2) + in_run / 8;
    const Dim tile = at[0] % together + place / kTile * together;
    const Dim offset = at[0] / together * together * shape[1] + tile * kTile + place % kTile;
    rows = rows | apply(ScalarOp::shift_left, view(fields, bytes, {offset}), i * width);
  }
  return materialized(rows);
}

/// MatMulNBits' weights as [N, K] in f32. Fusion leaves this in the product's loads.
Tensor decoded_weights(Context& c, const Shape& shape, int64_t width, int64_t block) {
  const Dim n = shape[0];
  const Dim blocks = ceil_divide(shape[1], block);
  const int64_t layout = c.integer("weight_prepacked", 0);
  const Tensor bytes = layout == 0 ? c[1] : unpacked_rows(c[1], shape, width, layout == 1);
  const Tensor words = as_words(reshape(bytes, {n, blocks * (block * width / 8)}));
  const Tensor scales = reshape(c[2], {n, blocks});
  const Tensor zeros =
      !c.has(3) ? fill(c.graph(), DType::u8, {n, blocks}, {.integer = 1 << (width - 1)})
      : is_float(c[3]->type)
          ? reshape(c[3], {n, blocks})
          : bit_fields(reshape(c[3], {n, ceil_divide(blocks * width, 8)}), width, blocks);
  const bool takes_bytes = c.integer("accuracy_level", 0) == 4;
  if (!c.has(4)) {
    return c.graph().add({prim::Dequantize{static_cast<int>(width), block, takes_bytes},
                          DType::f32,
                          shape,
                          {words, scales, zeros}});
  }
  require(c[4]->rank() == 1 && c.symbols().at_most(shape[1], c[4]->dim(0)), "g_idx is too short");
  const auto spread = [&](Tensor per_block) {
    return cast(gather(per_block, shape, axis_variables(c.symbols(), shape), {1},
                       {slice(c[4], 0, 0, shape[1])}, Bounds::check),
                DType::f32);
  };
  return (cast(bit_fields(words, width, shape[1]), DType::f32) - spread(zeros)) * spread(scales);
}

Tensor matmul_n_bits(Context& c) {
  const int64_t width = field_width(c);
  const int64_t block = c.integer("block_size");
  const int64_t layout = c.integer("weight_prepacked", 0);
  support_only(layout >= 0 && layout <= (width == 2 ? 1 : 2), "weight_prepacked is ", layout,
               ", for ", width, " bits");
  support_only(!c.has(3) || c[3]->type != DType::i32, "the zero points are packed in int32");
  require_block(block);
  const Shape shape = weight_shape(c);
  const Dim n = shape[0];
  // Empty weights stand for a projection that is left out.
  const Tensor weights =
      c.symbols().equal(c[1]->count(), 0) ? Tensor() : decoded_weights(c, shape, width, block);
  require_rank(c[0], 1);
  // The sums are f32, so rounding an f32 operand to f16 on its way here would only cost time.
  const bool narrowed = c[0]->is(ScalarOp::cast) && c[0]->inputs[0]->type == DType::f32;
  const Tensor x = narrowed ? c[0]->inputs[0] : widen(c[0]);
  Tensor y = weights ? lower_as(c, "MatMul", {x, transpose(weights, {1, 0})})
                     : fill(c.graph(), DType::f32, joined(part(c[0]->shape, 0, -1), {n}), {});
  if (c.has(5)) y = y + reshape(widen(c[5]), {n});
  return cast(y, c[0]->type);
}

/// What the sixteen codes of bitsandbytes' two formats stand for: FP4, and then NF4.
constexpr std::array<std::array<double, 16>, 2> kCodebooks{{
    {0, 1 / 192.0, 2 / 3.0, 1, 1 / 3.0, 1 / 2.0, 1 / 6.0, 1 / 4.0, -0.0, -1 / 192.0, -2 / 3.0, -1,
     -1 / 3.0, -1 / 2.0, -1 / 6.0, -1 / 4.0},
    {-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0, 0.0795803,
     0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1},
}};

/// Its blocks run on from row to row, and the first code of a byte is in the high half.
Tensor matmul_bnb4(Context& c) {
  const auto& codebook = kCodebooks.at(c.flag("quant_type") ? 1 : 0);
  support_only(c.flag("transB", true), "the weights are transposed for training");
  const int64_t block = c.integer("block_size");
  require_block(block);
  const Shape shape = weight_shape(c);
  const Dim count = product(shape);
  require(c.symbols().at_most(count, c[1]->count() * 2) &&
              c.symbols().at_most(count, c[2]->count() * block),
          "B or absmax is too short for ", count.hint(), " weights");
  const Dim at = flatten(axis_variables(c.symbols(), shape), shape);
  const Tensor shift = tabulate(c.graph(), DType::u8, shape, 4 - at % 2 * 4);
  const Tensor codes = apply(ScalarOp::shift_right, view(flat(c[1]), shape, {at / 2}), shift) & 15;
  const Tensor weights = decoded(codebook, codes) * widen(view(flat(c[2]), shape, {at / block}));
  return cast(lower_as(c, "MatMul", {widen(c[0]), transpose(weights, {1, 0})}), c[0]->type);
}

Tensor gather_block_quantized(Context& c) {
  const bool in_bytes = c[0]->type == DType::u8;
  const int64_t width = in_bytes ? field_width(c) : 4;
  // FP8 and FP4 arrive decoded. Their scales may broadcast, and a block of 0 is the whole axis.
  const bool in_floats = is_float(c[0]->type);
  int64_t block = c.integer("block_size", 128);
  if (in_floats && block == 0) block = int64_t{1} << 30;
  require_block(block);
  require_rank(c[0], 1);
  const int axis = resolve_axis(c.integer("gather_axis", 0), c[0]->rank());
  const int blocked = resolve_axis(c.integer("quantize_axis", 1), c[0]->rank());
  Shape table = c[0]->shape;
  if (in_bytes) table.back() = table.back() * (8 / width);
  Shape blocks = table;
  blocks[blocked] = ceil_divide(table[blocked], block);
  const Tensor scales = in_floats ? broadcast_to(c[2], blocks) : c[2];
  require(same_shape(c.symbols(), scales->shape, blocks), "the scales do not fit the data");

  const Tensor given = cast(c[1], DType::i64);
  const Shape tail = part(table, axis + 1);
  const Shape shape = joined(joined(part(table, 0, axis), given->shape), tail);
  const Index at = axis_variables(c.symbols(), shape);
  const Index index = joined(joined(part(at, 0, axis), {0}), part(at, axis + given->rank()));
  const Tensor size = sizes(c.graph(), {}, {table[axis]});
  const Tensor row = reshape(where(less(given, 0), given + size, given),
                             joined(given->shape, Shape(tail.size(), 1)));
  // The table is decoded where it is read, so only the rows that are asked for ever are.
  const auto look_up = [&](Tensor x, bool by_block) {
    Index source = index;
    if (by_block) source[blocked] = source[blocked] / block;
    const Tensor position = by_block && blocked == axis ? row / block : row;
    return cast(gather(x, shape, source, {axis}, {position}, Bounds::clamp), DType::f32);
  };
  const auto unpacked = [&](Tensor x, const Shape& expected) {
    require_rank(x, c[0]->rank(), c[0]->rank());
    if (in_bytes) x = bit_fields(x, width, expected.back());
    require(same_shape(c.symbols(), x->shape, expected), "the zero points do not fit the scales");
    return x;
  };
  Tensor levels = look_up(unpacked(c[0], table), false);
  levels = c.has(3) ? levels - look_up(unpacked(c[3], blocks), true)
                    : levels - (in_bytes ? 1 << (width - 1) : 0);
  // Unlike Gather, it gives zeros for an index out of range.
  const Tensor inside = less_equal(0, row) & less(row, size);
  return cast(where(inside, levels * look_up(scales, true), 0), c[2]->type);
}

}  // namespace

void add_block_quantized_operators(OperatorTable& table) {
  table.add("GatherBlockQuantized", 1, gather_block_quantized, kMicrosoftDomain)
      .inputs(4)
      .reads("bits block_size gather_axis quantize_axis");
  table.add("MatMulBnb4", 1, matmul_bnb4, kMicrosoftDomain)
      .inputs(3)
      .reads("K N block_size")
      .flags("quant_type transB")
      .ignores("training_mode");
  table.add("MatMulNBits", 1, matmul_n_bits, kMicrosoftDomain)
      .inputs(6)
      .reads("K N accuracy_level bits block_size weight_prepacked");
}

}  // namespace reprise
