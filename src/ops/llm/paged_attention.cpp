// PagedAttention. The tokens of several sequences come packed, and a table says which blocks of the
// cache each sequence has. Each token attends by itself, as in decoding.
#include <array>

#include "ir/kv_cache.h"
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/llm/cache_format.h"
#include "ops/llm/grouped_attention.h"
#include "ops/llm/heads.h"
#include "ops/llm/rotary.h"

namespace reprise {
namespace {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kKeyCache,
  kValueCache,
  kOffsets,  ///< cumulative_sequence_length
  kPastLengths,
  kBlockTable,
  kCosines,
  kSines,
  kSlots,
  kSink,
  kQueryNorm,
  kKeyNorm,
  kKeyScale,
  kValueScale,
  kBounds,  ///< attention_metadata, which only spares other providers some work
};

int64_t window_of(const Context& c) {
  const int64_t window = c.integer("local_window_size", -1);
  return window < 0 ? INT32_MAX : std::min<int64_t>(window, INT32_MAX);
}

/// Where each token stands, and where its key goes. All of it is checked before a cache is written.
class Paging {
 public:
  Paging(Context& c, Dim tokens) : c_(c), graph_(c.graph()) {
    require_rank(c[kKeyCache], 4, 4);
    require_rank(c[kBlockTable], 2, 2);
    blocks_ = c[kKeyCache]->dim(0);
    block_ = c.symbols().fix(c[kKeyCache]->dim(1));
    const Dim sequences = c[kBlockTable]->dim(0);
    require(!c[kKeyCache]->empty() && !c[kBlockTable]->empty() &&
                same_shape(c.symbols(), c[kOffsets]->shape, {sequences + 1}) &&
                same_shape(c.symbols(), c[kPastLengths]->shape, {sequences}),
            "the cache needs a block, and block_table a row for each of past_seqlens, which is one "
            "shorter than cumulative_sequence_length");
    c.advise(
        "cumulative_sequence_length must rise from 0 to the number of tokens, each sequence must "
        "fit its row of block_table and cos_cache, and the blocks and slots that it uses must be "
        "in the cache");
    const Tensor begins = slice(c[kOffsets], 0, 0, sequences);
    const Tensor ends = slice(c[kOffsets], 0, 1, sequences);
    const Tensor past = c[kPastLengths];
    const Tensor lengths = past + (ends - begins);
    add_cache_condition(slice(begins, 0, 0, 1), 1);
    add_cache_condition(ends - begins, tokens + 1);
    add_cache_condition(slice(ends, 0, sequences - 1, 1) - size_like(ends, tokens), 1);
    add_cache_condition(past, longest() + 1);
    add_cache_condition(lengths, longest() + 1);
    add_cache_condition(where(used_blocks(past, lengths), c[kBlockTable], 0), blocks_);

    const Tensor token = positions_along(graph_, {tokens}, 0);
    sequence_ = search(ends, token + 1);
    position = materialized(token + take(past - begins, sequence_));
    last = c.flag("is_causal", true) ? position : materialized(take(lengths, sequence_) - 1);
    if (c.flag("do_rotary")) {
      require_rank(c[kCosines], 2, 2);
      add_cache_condition(position, c[kCosines]->dim(0));
    }
    // A slot of -1 is skipped.
    const Tensor wanted = c.has(kSlots) ? reshape(c[kSlots], {tokens}) : slots_at(position);
    const Tensor checked = cache_starts(where(equal(wanted, -1), 0, wanted), slots());
    written = materialized(where(equal(wanted, -1), kNowhere, checked));
  }

  Dim slots() const { return blocks_ * block_; }
  Dim longest() const { return c_[kBlockTable]->dim(1) * block_; }

  /// The slots of `positions`, whose first axis is that of the tokens.
  Tensor slots_at(Tensor positions) const {
    const Shape shape = joined(sequence_->shape, part(positions->shape, 1));
    const Tensor block =
        gather(c_[kBlockTable], shape, {0, 0}, {0, 1},
               {along(sequence_, 0, positions->rank()), positions / block_}, Bounds::clamp);
    return block * block_ + apply(ScalarOp::remainder, positions, block_);
  }

  // For each token:
  Tensor position;
  Tensor last;     ///< the position of the last key that it sees
  Tensor written;  ///< its slot, or `kNowhere`

 private:
  /// The others may be unmapped: those past a sequence's end, and those behind its window.
  Tensor used_blocks(Tensor past, Tensor lengths) const {
    const Tensor first = positions_along(graph_, c_[kBlockTable]->shape, 1) * block_;
    return with_last_axis(less(past, lengths)) & less(first, with_last_axis(lengths)) &
           less(with_last_axis(past) - (window_of(c_) - 1), first + block_);
  }

  const Context& c_;
  Graph& graph_;
  Dim blocks_;
  int64_t block_ = 0;
  Tensor sequence_;
};

/// The queries, keys and values, each as [tokens, heads, 1, size]. A latent cache has no values.
std::array<Tensor, 3> split_inputs(const Context& c, bool latent) {
  const int64_t heads = c.integer("num_heads");
  const int64_t shared = c.integer("kv_num_heads");
  require(shared > 0 && heads > 0 && heads <= INT32_MAX && heads % shared == 0,
          "num_heads must be a multiple of kv_num_heads");
  const auto split = [&](Input input, int64_t count) {
    require_rank(c[input], 2, 2);
    const Dim width = c.symbols().fix(c[input]->dim(1));
    return split_heads(reshape(c[input], {c[kQuery]->dim(0), 1, width}), count);
  };
  if (c.has(kKey) || latent)
    return {split(kQuery, heads), split(kKey, shared), latent ? Tensor() : split(kValue, shared)};
  const Tensor all = split(kQuery, heads + 2 * shared);
  return {slice(all, 1, 0, heads), slice(all, 1, heads, shared),
          slice(all, 1, heads + shared, shared)};
}

Tensor rotated(const Context& c, Tensor x, Tensor positions) {
  if (!c.flag("do_rotary")) return x;
  const int64_t size = x->dim(3).constant();
  const int64_t offset = c.integer("rotary_offset", 0);
  require(offset >= 0 && offset < size, "rotary_offset is outside a head");
  const Tensor turned = rotate(slice(x, 3, offset, size - offset), 2,
                               {c[kCosines], c[kSines], with_last_axis(positions), Bounds::clamp,
                                c[kCosines]->dim(1) * 2, c.flag("rotary_interleaved")});
  return concat({widen(slice(x, 3, 0, offset)), turned}, 3);
}

Outputs paged_attention(Context& c) {
  const bool latent = c.text("kv_cache_layout", "SEPARATE") == "LATENT";
  support_only(c.wants(1) && (latent || c.wants(2)), "a cache is changed without being an output");
  support_only(c.integer("local_window_size", -1) != 0, "a window of no keys");
  const std::array formats{
      CacheFormat(c, c[kKeyCache], "k_", kKeyScale),
      CacheFormat(c, c.optional(kValueCache), latent ? "" : "v_", kValueScale)};
  const auto [query, key, value] = split_inputs(c, latent);
  const Dim tokens = query->dim(0);
  const Paging paging(c, tokens);
  const auto prepared = [&](Tensor x, Input norm) {
    return rotated(c, normalized_heads(c, x, norm, "qk_norm_epsilon"), paging.position);
  };
  const Tensor sinks = GroupedAttention::sinks_of(c, kSink);
  const Dim keys = paging.longest() + (sinks ? 1 : 0);
  const Tensor place = counting(c.graph(), DType::i32, keys, 2, 4);
  const Tensor slots = paging.slots_at(place);
  const Tensor position = along(paging.position, 0, 4);
  const Tensor last = along(paging.last, 0, 4);
  const Tensor is_seen = less_equal(place, last) & less(position - window_of(c), place);

  std::array<Tensor, 2> present;
  std::array<Tensor, 2> seen;
  for (size_t i = 0; i < (latent ? 1 : 2); ++i) {
    const Tensor cache = c[kKeyCache + i];
    const Tensor real = i == 0 ? prepared(key, kKeyNorm) : value;
    const Tensor fresh = formats[i].encode(real);
    const Shape row{fresh->dim(1), fresh->dim(3)};
    require(same_shape(c.symbols(), cache->shape, joined(part(c[kKeyCache]->shape, 0, 2), row)) &&
                c.symbols().equal(real->dim(3), query->dim(3)) &&
                c.symbols().equal(query->dim(3) % 8, 0),
            "the cache does not fit the keys and values, in heads of a multiple of 8");
    const Tensor rows =
        update(workspace(reshape(cache, joined({paging.slots()}, row)), cache),
               reshape(fresh, joined({tokens}, row)), along(paging.written, 0, 3), 0);
    present[i] = reshape(rows, cache->shape);
    const Shape shape{tokens, row[0], keys, row[1]};
    const Index at = axis_variables(c.symbols(), shape);
    const Tensor stored = gather(rows, shape, {0, at[1], at[3]}, {0}, {slots}, Bounds::clamp);
    seen[i] = where(is_seen, formats[i].decode(stored, true), 0);
  }
  if (latent) {
    const int64_t size = c.integer("v_head_size", 0);
    require(size >= 0 && size <= query->dim(3).constant(), "v_head_size is larger than a head");
    seen[1] = size == 0 ? seen[0] : slice(seen[0], 3, 0, size);
  }
  const Tensor y =
      GroupedAttention{prepared(query, kQueryNorm), seen[0], seen[1], last, position, {}, sinks}
          .attend(c);
  return {as_rows(cast(y, query->type), 1), present[0], present[1]};
}

}  // namespace

void add_paged_attention_operators(OperatorTable& table) {
  table.add("PagedAttention", 1, paged_attention, kMicrosoftDomain)
      .inputs(kBounds + 1)
      .reads(
          "k_quant_type kv_num_heads local_window_size num_heads qk_norm_epsilon rotary_offset "
          "scale softcap v_head_size v_quant_type")
      .flags("do_rotary is_causal rotary_interleaved")
      .choice("kv_cache_layout", "SEPARATE LATENT")
      .choice("k_cache_dtype", " float16 bfloat16 int8 int4 float8e4m3fn")
      .choice("v_cache_dtype", " float16 bfloat16 int8 int4 float8e4m3fn");
}

}  // namespace reprise
