#include "ops/llm/rotary.h"

#include <algorithm>

#include "ir/kv_cache.h"
#include "ir/rotary.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// Turns pairs in the first `rotary_embedding_dim` elements of each head of input 0.
Tensor rotate_input(const Context& c, Tensor cosines, Tensor sines, Tensor positions) {
  Symbols& symbols = c.symbols();
  require_rank(c[0], 3, 4);
  require_rank(cosines, 2, 3);
  const bool flat = c[0]->rank() == 3;
  Tensor x = widen(c[0]);
  if (flat) {
    // Without a number of heads, a head is as wide as the cache says.
    const int64_t given = c.integer("num_heads", 0);
    const Dim heads = given > 0 ? given : x->dim(2) / max(cosines->dim(-1) * 2, 1);
    require(symbols.at_most(1, heads), "three-axis inputs need their number of heads");
    x = reshape(x, {x->dim(0), x->dim(1), heads, x->dim(2) / heads});
  }
  const int length_axis = flat ? 1 : 2;
  if (positions) {
    require(positions->rank() == 2 && symbols.equal(positions->dim(1), x->dim(length_axis)),
            "position_ids need one position for each token");
    add_cache_condition(positions, min(cosines->dim(0), sines->dim(0)));
  }
  const int64_t asked = c.integer("rotary_embedding_dim", 0);
  const Tensor y = rotate(x, length_axis,
                          {cosines, sines, positions, Bounds::natural,
                           asked > 0 ? asked : x->dim(3), c.flag("interleaved")});
  return cast(reshape(y, c[0]->shape), c[0]->type);
}

Tensor rotary_embedding(Context& c) { return rotate_input(c, c[1], c[2], c.optional(3)); }

Tensor microsoft_rotary_embedding(Context& c) {
  require_rank(c[0], 3, 4);
  // One position alone is where every row starts.
  const bool is_start = c[1]->rank() < 2;
  const Tensor positions =
      is_start ? reshape(c[1], {}) + iota(c.graph(), {1, c[0]->dim(-2)}, 1) : c[1];
  return rotate_input(c, c[2], c[3], positions);
}

/// A token has positions in time, height and width, and each pair turns by one of the three.
Tensor multimodal_rotary_embedding(Context& c) {
  const std::vector<int64_t> sections = c.integers("mrope_section");
  require(sections.size() == 3 &&
              std::ranges::all_of(sections, [](int64_t n) { return n >= 0 && n <= INT16_MAX; }),
          "mrope_section needs three numbers of pairs");
  require_rank(c[0], 3, 4);
  const Shape shape{c[0]->dim(0), c[0]->dim(-2), sections[0] + sections[1] + sections[2]};
  require(same_shape(c.symbols(), c[1]->shape, {3, shape[0], shape[1]}),
          "position_ids need three positions for each token");
  const Index at = axis_variables(c.symbols(), shape);
  const auto below = [&](int64_t end) { return min(max(end - at[2], 0), 1); };
  const Dim stream =
      c.flag("mrope_layout")
          ? at[2] % 3 % 2 * below(3 * sections[1]) + at[2] % 3 / 2 * 2 * below(3 * sections[2])
          : 2 - below(sections[0]) - below(sections[0] + sections[1]);
  const Tensor positions = view(c[1], shape, {min(stream, 2), at[0], at[1]});
  const auto of_tokens = [&](Tensor cache) {
    require(cache->rank() == 2 && c.symbols().at_most(shape[2], cache->dim(1)),
            "the cache is narrower than mrope_section");
    add_cache_condition(c[1], cache->dim(0));
    return widen(gather(cache, shape, {0, at[2]}, {0}, {positions}, Bounds::natural)) *
           c.real("scale", 1);
  };
  const Tensor cosines = of_tokens(c[2]);
  return rotate_input(c, cosines, of_tokens(c[3]), {});
}

}  // namespace

Tensor rotate(Tensor x, int length_axis, const Rotation& rotation) {
  Symbols& symbols = x->graph->symbols();
  const Dim width = rotation.width;
  const Tensor positions = rotation.positions;
  x = widen(x);
  require(
      symbols.at_most(2, width) && symbols.at_most(width, x->dim(3)) && symbols.equal(width % 2, 0),
      "the rotated part must be even, and fit a head");

  const Shape shape = joined(part(x->shape, 0, 3), {width});
  const RotaryPairs pairs(symbols, shape, rotation.interleaved);
  // Without positions, a cache has a row for each token already.
  const auto spread = [&](Tensor cache) {
    const int rank = positions ? 2 : 3;
    require_rank(cache, rank, rank);
    require(symbols.at_most(width / 2, cache->dim(-1)),
            "the cache is narrower than half the rotated part");
    const Shape tokens{shape[0], shape[length_axis]};
    const Index token{pairs.at[0], pairs.at[length_axis]};
    if (!positions) {
      return widen(view(broadcast_to(cache, joined(tokens, {cache->dim(2)})), shape,
                        joined(token, {pairs.pair})));
    }
    const Tensor rows = view(broadcast_to(positions, tokens), shape, token);
    return widen(gather(cache, shape, {0, pairs.pair}, {0}, {rows}, rotation.bounds));
  };
  const Tensor cosines = spread(rotation.cosines);
  const Tensor turned = pairs.turn(x, cosines, spread(rotation.sines));
  return concat({turned, slice(x, 3, width, x->dim(3) - width)}, 3);
}

void add_rotary_operators(OperatorTable& table) {
  table.add("RotaryEmbedding", 23, rotary_embedding)
      .reads("num_heads rotary_embedding_dim")
      .flags("interleaved");
  table.add("RotaryEmbedding", 1, microsoft_rotary_embedding, kMicrosoftDomain)
      .inputs(4)
      .reads("num_heads rotary_embedding_dim")
      .flags("interleaved")
      .ignores("is_packed_batching scale");
  table.add("MRotaryEmbedding", 1, multimodal_rotary_embedding, kMicrosoftDomain)
      .inputs(4)
      .reads("mrope_section num_heads rotary_embedding_dim scale")
      .flags("interleaved mrope_layout")
      .ignores("is_packed_batching");
}

}  // namespace reprise
