// Attention is lowered to its definition. The passes recognise that, as they do an exporter's.
#include <cmath>
#include <limits>

#include "ops/table.h"

namespace reprise {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// [batch, length, heads * size] as [batch, heads, length, size].
Tensor split_heads(Tensor x, int64_t heads) {
  require_rank(x, 3, 3);
  require(heads > 0, "three-axis inputs need their numbers of heads");
  return transpose(reshape(x, {x->dim(0), x->dim(1), heads, x->dim(2) / heads}), {0, 2, 1, 3});
}

/// Repeats each key or value head for the query heads that share it.
Tensor share_heads(Tensor x, Dim heads) {
  Symbols& symbols = x->graph->symbols();
  require(symbols.at_most(1, x->dim(1)) && symbols.equal(heads % x->dim(1), 0),
          "the query heads are not a multiple of the key and value heads");
  const Shape shape{x->dim(0), heads, x->dim(2), x->dim(3)};
  Index index = axis_variables(symbols, shape);
  index[1] = index[1] / (heads / x->dim(1));
  return view(x, shape, index);
}

Tensor masked(Context& c, Tensor scores, Dim past) {
  const Dim queries = scores->dim(2);
  const Dim keys = scores->dim(3);
  const Tensor key = iota(c.graph(), {1, keys}, 1);
  if (c.has(3)) {
    Tensor mask = c[3];
    require_rank(mask, 1, 4);
    mask = mask->type == DType::boolean ? where(mask, literal(scores, 0), kMasked)
                                        : cast(mask, DType::f32);
    // A short mask hides the keys that it does not reach.
    if (mask->dim(-1) != 1 && !c.symbols().equal(mask->dim(-1), keys)) {
      const Shape none(mask->rank(), 0);
      require(c.symbols().at_most(mask->dim(-1), keys), "the mask is longer than the keys");
      mask = pad(mask, none, joined(part(none, 1), {keys - mask->dim(-1)}), {.real = kMasked});
    }
    scores = scores + broadcast_to(mask, scores->shape);
  }
  Tensor ahead = sizes(c.graph(), {}, {past});
  if (c.has(6)) {
    const Tensor lengths = reshape(c[6], {scores->dim(0), 1, 1, 1});
    scores = where(less(key, lengths), scores, kMasked);
    ahead = lengths - sizes(c.graph(), {}, {queries});
  }
  if (!c.flag("is_causal")) return scores;
  return where(less_equal(key, iota(c.graph(), {queries, 1}, 0) + ahead), scores, kMasked);
}

Outputs attention(Context& c) {
  support_only(c.integer("left_window_size", -1) < 0 && c.integer("right_window_size", -1) < 0,
               "Attention's sliding window");
  support_only(!c.wants(3), "Attention's qk_matmul_output");
  const bool flat = c[0]->rank() == 3;
  const auto heads_of = [&](size_t input, const char* heads) {
    if (flat) return split_heads(c[input], c.integer(heads, 0));
    require_rank(c[input], 4, 4);
    return c[input];
  };
  const Tensor query = heads_of(0, "q_num_heads");
  Tensor key = heads_of(1, "kv_num_heads");
  Tensor value = heads_of(2, "kv_num_heads");
  const Dim fresh = key->dim(2);
  const auto after_past = [&](size_t input, Tensor x) {
    if (!c.has(input)) return x;
    require_rank(c[input], 4, 4);
    return concat({c[input], x}, 2);
  };
  key = after_past(4, key);
  value = after_past(5, value);

  const Dim heads = query->dim(1);
  const double scale =
      c.has("scale") ? c.real("scale", 1) : 1 / std::sqrt(c.symbols().fix(query->dim(3)));
  Tensor scores = matmul(widen(query), move_axis(share_heads(widen(key), heads), 2, 3)) * scale;
  if (const double cap = c.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  const Tensor weights = softmax(masked(c, scores, key->dim(2) - fresh));
  // A query that may see no key gives zero.
  const Tensor safe = where(apply(ScalarOp::is_nan, {weights}), 0, weights);
  const bool may_hide_all = c.has(3) || c.has(6);
  Tensor y =
      cast(matmul(may_hide_all ? safe : weights, share_heads(widen(value), heads)), c[0]->type);
  if (flat) y = reshape(transpose(y, {0, 2, 1, 3}), {y->dim(0), y->dim(2), heads * y->dim(3)});
  return {y, key, value};
}

}  // namespace

void add_attention_operators(OperatorTable& table) { table.add("Attention", 23, attention); }

}  // namespace reprise
