// What the attention operators share. Heads are [batch, heads, length, size].
#pragma once

#include <limits>

#include "ops/table.h"

namespace reprise {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// From [batch, length, heads * size], and back.
Tensor split_heads(Tensor x, int64_t heads);
Tensor join_heads(Tensor x);
/// Repeats each head for those of `heads` that share it.
Tensor share_heads(Tensor x, Dim heads);
/// `x` joined on to the input `past`, if the node has it.
Tensor after_past(const Context& c, size_t past, Tensor x);

/// In i64. Both broadcast to `scores`.
Tensor key_positions(Tensor scores);
Tensor query_positions(Tensor scores);

/// With the node's `scale`, in f32.
Tensor scaled_scores(const Context& c, Tensor query, Tensor key);
/// With the node's `softcap`.
Tensor capped_scores(const Context& c, Tensor scores);
Tensor weighted_values(Tensor weights, Tensor value);

}  // namespace reprise
