#include "ops/llm/heads.h"

#include <cmath>

namespace reprise {

Tensor share_heads(Tensor x, Dim heads) {
  Symbols& symbols = x->graph->symbols();
  require(symbols.at_most(1, x->dim(1)) && symbols.equal(heads % x->dim(1), 0),
          "the query heads are not a multiple of the key and value heads");
  const Shape shape{x->dim(0), heads, x->dim(2), x->dim(3)};
  Index index = axis_variables(symbols, shape);
  index[1] = index[1] / (heads / x->dim(1));
  return view(x, shape, index);
}

Tensor split_heads(Tensor x, int64_t heads) {
  require_rank(x, 3, 3);
  require(heads > 0, "three-axis inputs need their numbers of heads");
  return transpose(reshape(x, {x->dim(0), x->dim(1), heads, x->dim(2) / heads}), {0, 2, 1, 3});
}

Tensor join_heads(Tensor x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x->dim(0), x->dim(2), x->dim(1) * x->dim(3)});
}

Tensor after_past(const Context& c, size_t past, Tensor x) {
  if (!c.has(past)) return x;
  require_rank(c[past], 4, 4);
  return concat({c[past], x}, 2);
}

Tensor key_positions(Tensor scores) { return iota(*scores->graph, {scores->dim(3)}, 0); }
Tensor query_positions(Tensor scores) { return iota(*scores->graph, {scores->dim(2), 1}, 0); }

Tensor scaled_scores(const Context& c, Tensor query, Tensor key) {
  // A scale of 0 stands for the usual one.
  double scale = c.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(c.symbols().fix(query->dim(3)));
  return matmul(widen(query), move_axis(share_heads(widen(key), query->dim(1)), 2, 3)) * scale;
}

Tensor weighted_values(Tensor weights, Tensor value) {
  return matmul(weights, share_heads(widen(value), weights->dim(1)));
}

Tensor capped_scores(const Context& c, Tensor scores) {
  const double cap = c.real("softcap", 0);
  return cap > 0 ? tanh(scores / cap) * cap : scores;
}

}  // namespace reprise
