#include "ops/llm/window_cache.h"

#include "base/error.h"
#include "ir/kv_cache.h"
#include "ops/compose.h"

namespace reprise {

WindowCache::WindowCache(Dim capacity, int64_t window, Tensor start, Tensor last)
    : capacity_(capacity), window_(window), start_(start), last_(last) {
  require(window > 0, "sliding_window_cache needs a local_window_size");
  require(start->graph->symbols().at_most(window, capacity), "the cache is too short: it has ",
          capacity.hint(), " places, and local_window_size is ", window);
  first_ = materialized(where(equal(start, kNowhere), 0, evicted(start)));
}

Tensor WindowCache::evicted(Tensor total) const {
  const Tensor at_once = size_like(total, capacity_ - window_ + 1);
  return (maximum(total - size_like(total, capacity_), 0) + at_once - 1) / at_once * at_once;
}

WindowCache::Step WindowCache::append(Tensor past, Tensor fresh) const {
  Graph& graph = *past->graph;
  const Tensor base = workspace(past, past);
  const Tensor held = start_ - first_;
  const Tensor place = counting(graph, DType::i32, capacity_ + fresh->dim(2), 2, 4);
  // A step may evict rows that its first queries see, and rows move: so both read a copy.
  const Tensor staged = materialized(where(less(place, held), pad_axis(base, 2, 0, fresh->dim(2)),
                                           take_along(fresh, 2, place - held)));

  const Tensor row = counting(graph, DType::i32, capacity_, 2, 4);
  const Tensor source = row + (evicted(last_ + 1) - first_);
  const Tensor changes = less(start_, kNowhere) & less_equal(source + first_, last_) &
                         (less(row, source) | less_equal(held, row));
  return {staged, update(base, take_along(staged, 2, source), where(changes, row, kNowhere), 2)};
}

}  // namespace reprise
