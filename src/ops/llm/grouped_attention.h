// Attention of query heads that share a cache's heads, with a node's scale, softcap and window.
#pragma once

#include "ops/context.h"

namespace reprise {

struct GroupedAttention {
  /// The sinks of `c`: its input `input`, or zero if it has `smooth_softmax`, or null.
  static Tensor sinks_of(const Context& c, size_t input);

  Tensor query;  ///< [batch, heads, length, size]
  /// [batch, shared heads, keys, size]. Values that no query sees must be numbers, since zero times
  /// NaN is NaN. With sinks there is a spare key, and both are zero past the last that is seen.
  Tensor key;
  Tensor value;
  // These two are i32 positions of keys, and broadcast to [batch, 1, length, 1].
  Tensor last;      ///< that a query sees
  Tensor position;  ///< from which its window reaches back
  Tensor bias;      ///< null, or it broadcasts to the scores
  Tensor sinks;     ///< null, or a logit for each head that only takes a share of the weights

  /// In f32, with the axes of `query`.
  Tensor attend(const Context& c) const;
  /// What goes into the softmax, as [batch, heads, length, keys].
  Tensor scores(const Context& c) const;
  /// The same, with heads that share their keys as the queries of one head.
  Tensor folded_scores(const Context& c) const;
};

/// Normalises each head of `x` if the node has the input `weight`. The result is then f32.
Tensor normalized_heads(const Context& c, Tensor x, size_t weight, const char* epsilon);

}  // namespace reprise
