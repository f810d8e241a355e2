#include "ops/llm/routing.h"

#include "base/error.h"
#include "ir/kv_cache.h"
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/context.h"

namespace reprise {
namespace {

/// A grouped GEMM. The slots are sorted by expert, and each expert's are padded to whole blocks of
/// `height` rows, so that no size depends on the routing. A row of padding repeats some token.
Tensor in_blocks(Tensor tokens, Tensor chosen, int64_t count, int64_t height,
                 const Experts& experts) {
  Graph& graph = *tokens->graph;
  const Dim slots = chosen->count();
  require(graph.symbols().at_most(slots, INT32_MAX / count), "there are too many tokens for ",
          count, " experts");
  const auto up_to = [&](Dim end) { return positions_along(graph, {end}, 0); };
  const Tensor expert = flat(chosen);
  const Tensor order = sorted_positions(expert);
  const auto key_of = [&](Tensor its_expert, Tensor slot) {
    return its_expert * size_like(expert, slots) + slot;
  };
  const Tensor keys = materialized(key_of(take(expert, order), order));

  // For each expert: where its slots start in that order, and where its blocks do.
  const Tensor bounds = search(keys, key_of(up_to(count + 1), literal(expert, 0)));
  const Tensor first_slot = slice(bounds, 0, 0, count);
  const Tensor blocks = (slice(bounds, 0, 1, count) - first_slot + (height - 1)) / height;
  const Tensor ends = scan(ScalarOp::add, blocks);
  const Tensor padding_before = materialized((ends - blocks) * height - first_slot);

  const Dim most_blocks = min(slots, slots / height + count);
  const Tensor owner = search(ends, up_to(most_blocks) + 1);
  const Tensor place = reshape(up_to(most_blocks * height), {most_blocks, height}) -
                       with_last_axis(take(padding_before, owner));
  const Tensor token = take(order, flat(place)) / size_like(order, chosen->dim(1));
  const Tensor rows = materialized(entries_at(tokens, token));
  const Tensor results = experts(reshape(rows, {most_blocks, height, tokens->dim(1)}), owner);

  const Tensor row = search(keys, key_of(expert, up_to(slots))) + take(padding_before, expert);
  return entries_at(reshape(results, {most_blocks * height, results->dim(2)}), row);
}

}  // namespace

Tensor entries_at(Tensor x, Tensor positions) {
  const Shape shape = joined(positions->shape, part(x->shape, 1));
  return gather(x, shape, axis_variables(x->graph->symbols(), shape), {0},
                {along(positions, 0, x->rank())}, Bounds::clamp);
}

Tensor through_experts(Tensor tokens, Tensor chosen, int64_t count, const Experts& experts) {
  constexpr int64_t kShortBlock = 32;
  constexpr int64_t kTallBlock = 128;
  Symbols& symbols = tokens->graph->symbols();
  const Shape shape = joined(chosen->shape, {tokens->dim(1)});
  const Dim slots = chosen->count();
  // While few slots share an expert, each is a GEMV.
  if (symbols.at_most(tokens->dim(0), std::max(kFewRows, 2 * count / chosen->dim(1).constant()))) {
    const Tensor rows = broadcast_to(reshape(tokens, {shape[0], 1, shape[2]}), shape);
    return reshape(experts(reshape(rows, {slots, 1, shape[2]}), flat(chosen)), shape);
  }
  // Tall blocks use a matrix better, once their padding is a small part of the rows.
  const int64_t height = symbols.at_most(slots, 2 * kTallBlock * count) ? kShortBlock : kTallBlock;
  return reshape(in_blocks(tokens, chosen, count, height, experts), shape);
}

}  // namespace reprise
