// Attention is lowered to its definition. The passes recognise that, as they do an exporter's.
#include <algorithm>
#include <array>

#include "ir/kv_cache.h"
#include "ops/compose.h"
#include "ops/llm/heads.h"

namespace reprise {
namespace {

Tensor with_mask(Tensor scores, Tensor mask) {
  Symbols& symbols = scores->graph->symbols();
  const Dim keys = scores->dim(3);
  require_rank(mask, 1, 4);
  mask = mask->type == DType::boolean ? where(mask, literal(scores, 0), kMasked)
                                      : cast(mask, DType::f32);
  // A short mask hides the keys that it does not reach.
  if (mask->dim(-1) != 1 && !symbols.equal(mask->dim(-1), keys)) {
    require(symbols.at_most(mask->dim(-1), keys), "the mask is longer than the keys");
    mask = pad_axis(mask, mask->rank() - 1, 0, keys - mask->dim(-1), {.real = kMasked});
  }
  return scores + broadcast_to(mask, scores->shape);
}

/// nonpad_kv_seqlen. One that disagrees with the keys also keeps every cache from being written.
Tensor key_counts(Context& c, Tensor scores) {
  Tensor counts = reshape(c[6], {scores->dim(0)});
  c.advise("Each of nonpad_kv_seqlen must be from 0 to the number of keys");
  if (!counts->empty()) counts = cast(checked_starts(counts, scores->dim(3) + 1), DType::i64);
  return along(counts, 0, 4);
}

/// Hides the keys that are padding, in the future or outside the window. They are described by a
/// first and a last key for each query, since the fused kernel takes few side inputs.
Tensor within_reach(Context& c, Tensor scores, Dim past) {
  const Tensor lengths = c.has(6) ? key_counts(c, scores) : Tensor();
  const bool external = lengths && !c.has(4);
  const Tensor position =
      query_positions(scores) + (external ? lengths - size_like(lengths, scores->dim(2))
                                          : size_as(c.graph(), DType::i64, past));
  const auto window = [&](const char* name) {
    return std::min<int64_t>(c.integer(name, -1), INT32_MAX);
  };
  const int64_t right = c.flag("is_causal") ? 0 : window("right_window_size");
  Tensor last = right < 0 ? Tensor() : position + right;
  if (lengths) last = last ? minimum(last, lengths - 1) : lengths - 1;
  if (last) scores = where(less_equal(key_positions(scores), last), scores, kMasked);
  const int64_t left = window("left_window_size");
  return left < 0 ? scores
                  : where(less_equal(position - left, key_positions(scores)), scores, kMasked);
}

Outputs attention(Context& c) {
  const int64_t shown = c.integer("qk_matmul_output_mode", 0);
  support_only(shown >= 0 && shown <= 3, "qk_matmul_output_mode is ", shown);
  const bool flat = c[0]->rank() == 3;
  const auto heads_of = [&](size_t input, const char* heads) {
    if (flat) return split_heads(c[input], c.integer(heads, 0));
    require_rank(c[input], 4, 4);
    return c[input];
  };
  const Tensor query = heads_of(0, "q_num_heads");
  const Tensor key = after_past(c, 4, heads_of(1, "kv_num_heads"));
  const Tensor value = after_past(c, 5, heads_of(2, "kv_num_heads"));

  const Tensor raw = scaled_scores(c, query, key);
  const Tensor capped = capped_scores(c, raw);
  const Tensor masked =
      within_reach(c, c.has(3) ? with_mask(capped, c[3]) : capped, c.has(4) ? c[4]->dim(2) : 0);
  Tensor weights = softmax(masked);
  // A query that may see no key gives zero.
  if (c.has(3) || c.has(6) || c.integer("left_window_size", -1) >= 0)
    weights = where(equal(reduce(Reduction::max, masked, {3}), kMasked), 0, weights);
  const Tensor y = cast(weighted_values(weights, value), c[0]->type);
  return {flat ? join_heads(y) : y, key, value,
          cast(std::array{raw, capped, masked, weights}[shown], c[0]->type)};
}

}  // namespace

void add_attention_operators(OperatorTable& table) {
  table.add("Attention", 23, attention)
      .reads(
          "kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
          "right_window_size scale softcap")
      .flags("is_causal")
      .ignores("softmax_precision");
}

}  // namespace reprise
