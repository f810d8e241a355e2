// Attention and MultiHeadAttention of com.microsoft.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/kv_cache.h"
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/llm/heads.h"
#include "ops/llm/rotary.h"
#include "ops/quant/quantization.h"

namespace reprise {
namespace {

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

/// `mask` and `bias` number inputs.
Tensor masked_scores(const Context& c, Tensor query, Tensor key, Dim past, size_t mask,
                     size_t bias) {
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
  return scores;
}

Tensor attend(const Context& c, Tensor scores, Tensor value) {
  return join_heads(cast(weighted_values(softmax(scores), value), c[0]->type));
}

/// A cache of a fixed capacity, with `fresh` after its first `past` rows.
Tensor appended(Tensor cache, Tensor fresh, Dim past) {
  Graph& graph = *cache->graph;
  require_rank(cache, fresh->rank(), fresh->rank());
  const int axis = cache->rank() - 2;
  const Dim length = fresh->dim(axis);
  const Dim capacity = cache->dim(axis);
  Shape fitting = cache->shape;
  fitting[axis] = length;
  require(same_shape(graph.symbols(), fresh->shape, fitting),
          "the cache does not fit the keys and values");
  require(graph.symbols().at_most(0, past) && graph.symbols().at_most(past + length, capacity),
          "the cache is too short: it has ", capacity.hint(),
          " places, and past_sequence_length is ", past.hint());
  if (fresh->empty()) return cache;
  const Tensor start = cache_starts(reshape(size_as(graph, DType::i32, past), {1}), capacity);
  if (can_update(cache, axis)) {
    const Tensor rows = start + positions_along(graph, {length}, 0);
    return update(workspace(cache, cache), fresh, along(rows, axis, cache->rank()), axis);
  }
  const Tensor step = along(positions_along(graph, {capacity}, 0) - start, axis, cache->rank());
  return overwritten(cache, pad_axis(fresh, axis, past, capacity - past - length),
                     less_equal(0, step) & less(step, size_like(step, length)));
}

/// For each row and each of its `past` keys and the new one, the row of the batch that holds it.
Tensor beam_rows(Context& c, Tensor indirection, Dim batch, Dim past) {
  require(indirection->rank() == 3 && c.symbols().at_most(past, indirection->dim(2)) &&
              c.symbols().equal(indirection->dim(0) * indirection->dim(1), batch),
          "cache_indirection must be [batch, beams, capacity]");
  const int64_t beams = c.symbols().fix(indirection->dim(1));
  const Tensor beam = reshape(slice(indirection, 2, 0, past), {batch, past});
  c.advise("Each of cache_indirection must be less than the number of beams");
  add_cache_condition(beam, beams);
  const Tensor own = positions_along(c.graph(), {batch, 1}, 0);
  return reshape(concat({own / beams * beams + beam, own}, 1), {batch, 1, past + 1, 1});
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
  const bool shared = cached && c.has(8);
  if (cached) require_rank(c[6], 4, 4);
  const Dim past = shared ? c.dim(8) : cached ? c[6]->dim(2) : 0;
  // As in ONNX Runtime's providers, only a lone query follows the beams.
  const bool follows = shared && c.has(9) && !qkv[1]->empty() && c.symbols().at_most(1, past) &&
                       c.symbols().equal(qkv[1]->dim(2), 1);
  const Tensor beams = follows ? beam_rows(c, c[9], qkv[0]->dim(0), past) : Tensor();
  std::array present = qkv;
  for (size_t i = 1; cached && i < qkv.size(); ++i) {
    require(c.has(5 + i), "past_key needs past_value");
    present[i] = shared ? appended(c[5 + i], qkv[i], past) : after_past(c, 5 + i, qkv[i]);
    qkv[i] = slice(present[i], 2, 0, past + qkv[i]->dim(2));
    if (beams) qkv[i] = take_along(qkv[i], 0, beams);
  }
  const Tensor scores = masked_scores(c, qkv[0], qkv[1], past, 4, 5);
  return {attend(c, scores, qkv[2]), present[1], present[2], cast(scores, c[0]->type)};
}

/// As GPT-NeoX rotates, with a base of 10,000. `first` is the position of the first token.
Tensor rotated(const Context& c, Tensor x, Dim first) {
  const int64_t size = c.symbols().fix(x->dim(3));
  const int64_t asked = c.integer("rotary_embedding_dim", 0);
  const int64_t width = asked > 0 ? asked : size;
  require(width <= size, "rotary_embedding_dim is more than a head has");
  std::vector<double> frequencies(width / 2);
  for (size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(10000.0, -2.0 * static_cast<double>(i) / static_cast<double>(width));
  const Tensor steps = positions_along(c.graph(), {1, x->dim(2), 1}, 1);
  const Tensor angles = cast(steps + size_like(steps, first), DType::f32) *
                        decoded(frequencies, positions_along(c.graph(), {width / 2}, 0));
  return rotate(x, 2,
                {.cosines = apply(ScalarOp::cos, {angles}),
                 .sines = apply(ScalarOp::sin, {angles}),
                 .width = width});
}

/// Attention of com.microsoft, which has the projections inside.
Outputs projected_attention(Context& c) {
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
  const bool shared = cached && c.flag("past_present_share_buffer");
  require(!cached || (c[4]->rank() == 5 && c.symbols().equal(c[4]->dim(0), 2)),
          "the past must stack keys and values");
  require(!shared || c.has(6), "past_present_share_buffer needs past_sequence_length");
  const Dim past = shared ? c.dim(6) : cached ? c[4]->dim(3) : 0;
  std::array<Tensor, 3> qkv;
  Dim start = 0;
  for (int i = 0; i < 3; ++i) {
    qkv[i] = split_heads(slice(projected, 2, start, widths[i]), c.integer("num_heads"));
    if (i < 2 && c.flag("do_rotary")) qkv[i] = rotated(c, qkv[i], past);
    start = start + widths[i];
  }
  const auto stacked = [&] {
    const auto layer = [&](Tensor x) {
      return reshape(cast(x, c[0]->type), joined({1}, x->shape));
    };
    return concat({layer(qkv[1]), layer(qkv[2])}, 0);
  };
  const auto unstacked = [&](Tensor x, int i) {
    return squeeze(slice(widen(x), 0, i - 1, 1), {0});
  };
  Tensor present = shared ? appended(c[4], stacked(), past) : Tensor();
  for (int i = 1; cached && i < 3; ++i) {
    qkv[i] = shared ? slice(unstacked(present, i), 2, 0, past + c[0]->dim(1))
                    : concat({unstacked(c[4], i), qkv[i]}, 2);
  }
  if (!shared && c.wants(1)) present = stacked();
  return {attend(c, masked_scores(c, qkv[0], qkv[1], past, 3, 5), qkv[2]), present};
}

}  // namespace

void add_microsoft_attention_operators(OperatorTable& table) {
  table.add("Attention", 1, projected_attention, kMicrosoftDomain)
      .inputs(7)
      .reads("mask_filter_value num_heads qkv_hidden_sizes rotary_embedding_dim scale")
      .flags("do_rotary past_present_share_buffer unidirectional");
  table.add("MultiHeadAttention", 1, multi_head_attention, kMicrosoftDomain)
      .inputs(10)
      .reads("mask_filter_value num_heads scale")
      .flags("unidirectional");
}

}  // namespace reprise
