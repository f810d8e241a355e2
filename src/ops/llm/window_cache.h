// A KV cache that holds only a sliding window: its latest positions, in order, from row 0.
#pragma once

#include "ir/build.h"

namespace reprise {

/// When it is full, it evicts all the rows that the window has left behind, and one more.
class WindowCache {
 public:
  /// `start` is the first new position of each row of the batch, or `kNowhere`, and `last` its
  /// last. Both are [batch, 1, 1, 1].
  WindowCache(Dim capacity, int64_t window, Tensor start, Tensor last);

  /// The position that row 0 has before the step.
  Tensor first() const { return first_; }

  struct Step {
    Tensor staged;  ///< the rows of the past and then the new ones, from `first()`
    Tensor present;
  };
  Step append(Tensor past, Tensor fresh) const;

 private:
  Tensor evicted(Tensor total) const;

  Dim capacity_;
  int64_t window_;
  Tensor start_;
  Tensor last_;
  Tensor first_;
};

}  // namespace reprise
