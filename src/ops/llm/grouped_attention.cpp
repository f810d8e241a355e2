#include "ops/llm/grouped_attention.h"

#include "ir/order.h"
#include "ops/compose.h"
#include "ops/llm/heads.h"

namespace reprise {

Tensor GroupedAttention::sinks_of(const Context& c, size_t input) {
  const Shape heads{c.integer("num_heads")};
  if (c.has(input)) return reshape(widen(c[input]), heads);
  return c.integer("smooth_softmax", 0) == 1 ? fill(c.graph(), DType::f32, heads, {}) : Tensor();
}

Tensor GroupedAttention::folded_scores(const Context& c) const {
  const Dim batch = query->dim(0);
  const int64_t heads = query->dim(1).constant();
  const Dim length = query->dim(2);
  const Dim keys = key->dim(2);
  const bool decoding = length == 1;
  // Heads that share their keys become the queries of one head, so that the keys are read once.
  int64_t folded = decoding ? kFewQueries : 1;
  while (heads / key->dim(1).hint() % folded != 0) --folded;
  const Tensor grouped = reshape(query, {batch, heads / folded, length * folded, query->dim(3)});
  const auto like_scores = [&](Tensor x) {
    return reshape(broadcast_to(x, {batch, heads, length, keys}),
                   joined(part(grouped->shape, 0, -1), {keys}));
  };

  const Tensor place = counting(c.graph(), DType::i32, keys, 3, 4);
  // A sink is one more key, of zeros and with its logit as the bias. A lone query has it right
  // after its last key, and so sees one unbroken range.
  const Tensor is_sink =
      sinks ? equal(place, decoding ? last + 1 : size_like(place, keys - 1)) : Tensor();
  Tensor scores = capped_scores(c, scaled_scores(c, grouped, key));
  if (sinks || bias) {
    const Tensor own = bias ? like_scores(widen(bias)) : literal(scores, 0);
    const Tensor logits = sinks ? reshape(sinks, {heads / folded, folded, 1}) : Tensor();
    scores = scores + (sinks ? where(is_sink, logits, own) : own);
  }
  const int64_t window = std::min<int64_t>(c.integer("local_window_size", -1), INT32_MAX);
  const Tensor reached = less_equal(place, sinks && decoding ? last + 1 : last);
  scores = where(sinks && !decoding ? reached | is_sink : reached, scores, kMasked);
  if (window >= 0) scores = where(less_equal(position - (window - 1), place), scores, kMasked);
  return scores;
}

Tensor GroupedAttention::scores(const Context& c) const {
  return reshape(folded_scores(c), joined(part(query->shape, 0, -1), {key->dim(2)}));
}

Tensor GroupedAttention::attend(const Context& c) const {
  const Tensor y = weighted_values(softmax(folded_scores(c)), value);
  return reshape(y, joined(part(query->shape, 0, -1), {value->dim(3)}));
}

Tensor normalized_heads(const Context& c, Tensor x, size_t weight, const char* epsilon) {
  if (!c.has(weight)) return x;
  return normalize(widen(x), c.real(epsilon, c.real("qk_norm_epsilon", 1e-6)), false) *
         reshape(widen(c[weight]), {x->dim(3)});
}

}  // namespace reprise
