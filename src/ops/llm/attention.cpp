// Attention is lowered to its definition. The passes recognise that, as they do an exporter's.
#include <algorithm>
#include <array>

#include "ir/kv_cache.h"
#include "ops/compose.h"
#include "ops/llm/heads.h"

namespace reprise {
namespace {

Tensor after_past(const Context& c, size_t past, Tensor x) {
  if (!c.has(past)) return x;
  require_rank(c[past], 4, 4);
  return concat({c[past], x}, 2);
}

Tensor key_positions(Tensor scores) { return iota(*scores->graph, {scores->dim(3)}, 0); }
Tensor query_positions(Tensor scores) { return iota(*scores->graph, {scores->dim(2), 1}, 0); }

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

/// Which keys a com.microsoft mask keeps. It is ones and zeros, or each row's end and then start.
Tensor kept_keys(Tensor mask, Tensor scores) {
  Symbols& symbols = scores->graph->symbols();
  const Dim batch = scores->dim(0);
  require_rank(mask, 1, 3);
  if (mask->rank() > 1) {
    const Dim queries = mask->rank() == 3 ? mask->dim(1) : 1;
    return less(0, reshape(mask, {mask->dim(0), 1, queries, mask->dim(-1)}));
  }
  // In the longest form, offsets for packed rows follow the ends, and the CPU provider ignores
  // them.
  const bool has_starts = symbols.equal(mask->dim(0), batch * 2);
  require(has_starts || symbols.equal(mask->dim(0), batch) ||
              symbols.equal(mask->dim(0), batch * 3 + 2),
          "the mask needs batch, 2 x batch or 3 x batch + 2 values");
  const auto bound = [&](Dim first) {
    return reshape(cast(slice(mask, 0, first, batch), DType::i64), {batch, 1, 1, 1});
  };
  const Tensor before_end = less(key_positions(scores), bound(0));
  return has_starts ? before_end & less_equal(bound(batch), key_positions(scores)) : before_end;
}

/// What Attention and MultiHeadAttention of com.microsoft share. `mask` and `bias` number inputs.
Tensor microsoft_attend(const Context& c, const std::array<Tensor, 3>& qkv, Dim past, size_t mask,
                        size_t bias) {
  const auto [query, key, value] = qkv;
  Tensor scores = scaled_scores(c, query, key);
  if (c.has(bias)) scores = scores + broadcast_to(widen(c[bias]), scores->shape);
  if (c.has(mask)) {
    const Tensor penalty =
        where(kept_keys(c[mask], scores), literal(scores, 0), c.real("mask_filter_value", -10000));
    scores = scores + broadcast_to(penalty, scores->shape);
  }
  if (c.flag("unidirectional")) {
    // As on the CPU, a lone query sees every key, however short the past is.
    const Dim ahead = past + (2 - min(query->dim(2), 2)) * key->dim(2);
    const Tensor last = query_positions(scores) + size_as(c.graph(), DType::i64, ahead);
    scores = where(less_equal(key_positions(scores), last), scores, kMasked);
  }
  return join_heads(cast(weighted_values(softmax(scores), value), c[0]->type));
}

/// The last input that is given may be [batch, length, heads, 2 or 3, size], and hold the rest.
std::array<Tensor, 3> unpacked_inputs(const Context& c) {
  if (c.has(2)) return {c[0], c[1], c[2]};
  const int first = c.has(1) ? 1 : 0;
  const Tensor x = c[first];
  require(x->rank() == 5 && c.symbols().equal(x->dim(3), 3 - first),
          "without values, the last input must pack them with the others");
  std::array<Tensor, 3> qkv{c[0]};
  for (int i = first; i < 3; ++i)
    qkv[i] = reshape(slice(x, 3, i - first, 1), {x->dim(0), x->dim(1), x->dim(2) * x->dim(4)});
  return qkv;
}

Outputs multi_head_attention(Context& c) {
  support_only(!c.has(8) && !c.has(9) && !c.wants(3),
               "MultiHeadAttention shares its cache's buffer, or gives its scores");
  const int64_t heads = c.integer("num_heads");
  std::array<Tensor, 3> qkv = unpacked_inputs(c);
  require_rank(qkv[0], 3, 3);
  const Dim width = qkv[0]->dim(2);
  for (size_t i = 0; i < qkv.size(); ++i) {
    // Keys and values that are already in heads have had their bias.
    Tensor x = qkv[i];
    if (x->rank() == 3 && c.has(3)) {
      const Dim start = width * static_cast<int64_t>(i);
      require(c[3]->rank() == 1 && c.symbols().at_most(start + x->dim(2), c[3]->dim(0)),
              "the bias is too short");
      x = x + slice(c[3], 0, start, x->dim(2));
    }
    qkv[i] = x->rank() == 4 ? x : split_heads(x, heads);
  }
  // The past counts only if the present is asked for.
  const bool cached = c.has(6) && (c.wants(1) || c.wants(2));
  if (cached) qkv = {qkv[0], after_past(c, 6, qkv[1]), after_past(c, 7, qkv[2])};
  return {microsoft_attend(c, qkv, cached ? c[6]->dim(2) : 0, 4, 5), qkv[1], qkv[2]};
}

/// Attention of com.microsoft, which has the projections inside.
Outputs projected_attention(Context& c) {
  support_only(!c.flag("do_rotary") && !c.flag("past_present_share_buffer"),
               "Attention rotates its inputs, or shares its cache's buffer");
  require_rank(c[0], 3, 3);
  require_rank(c[1], 2, 2);
  const Dim total = c[1]->dim(1);
  const Shape widths =
      c.has("qkv_hidden_sizes") ? shape_of(c.integers("qkv_hidden_sizes")) : Shape(3, total / 3);
  const auto is_positive = [&](Dim width) { return c.symbols().at_most(1, width); };
  require(widths.size() == 3 && std::ranges::all_of(widths, is_positive) &&
              c.symbols().equal(widths[0] + widths[1] + widths[2], total),
          "the weights do not divide into queries, keys and values");
  Tensor projected = matmul(widen(c[0]), widen(c[1]));
  if (c.has(2)) projected = projected + reshape(widen(c[2]), {total});
  const bool cached = c.has(4) && c.wants(1);
  std::array<Tensor, 3> qkv;
  Dim start = 0;
  for (int i = 0; i < 3; ++i) {
    qkv[i] = split_heads(slice(projected, 2, start, widths[i]), c.integer("num_heads"));
    start = start + widths[i];
    if (i == 0 || !cached) continue;
    require(c[4]->rank() == 5 && c.symbols().equal(c[4]->dim(0), 2),
            "the past must stack keys and values");
    qkv[i] = concat({squeeze(slice(widen(c[4]), 0, i - 1, 1), {0}), qkv[i]}, 2);
  }
  const auto stacked = [&](Tensor x) {
    return reshape(cast(x, c[0]->type), joined({1}, x->shape));
  };
  return {microsoft_attend(c, qkv, cached ? c[4]->dim(3) : 0, 3, 5),
          c.wants(1) ? concat({stacked(qkv[1]), stacked(qkv[2])}, 0) : Tensor()};
}

}  // namespace

void add_attention_operators(OperatorTable& table) {
  table.add("Attention", 23, attention)
      .reads(
          "kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
          "right_window_size scale softcap")
      .flags("is_causal")
      .ignores("softmax_precision");
  table.add("Attention", 1, projected_attention, kMicrosoftDomain)
      .inputs(7)
      .reads("mask_filter_value num_heads qkv_hidden_sizes scale")
      .flags("do_rotary past_present_share_buffer unidirectional")
      .ignores("rotary_embedding_dim");
  table.add("MultiHeadAttention", 1, multi_head_attention, kMicrosoftDomain)
      .inputs(10)
      .reads("mask_filter_value num_heads scale")
      .flags("unidirectional");
}

}  // namespace reprise
