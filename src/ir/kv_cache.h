// Updates in place, and the KV caches of language models: updated so, or joined with Concat.
#pragma once

#include "ir/build.h"

namespace reprise {

/// A tensor of its own that holds `value`, for one `update` to work in. If the caller binds that
/// update's output to the memory of the graph input `past`, it is `past` as it stands instead.
Tensor workspace(Tensor value, Tensor past);

/// `base`, a workspace, with each row of `values` along `axis` moved to the i32 in `positions`.
/// Those differ from each other, and a row whose position is outside is dropped.
Tensor update(Tensor base, Tensor values, Tensor positions, int axis,
              prim::Update::Of of = prim::Update::Of::cache);
/// Whether rows along `axis` fill whole words, which `update` needs.
bool can_update(Tensor x, int axis);

/// `cache` with `fresh` where `inside` holds: what takes the place of `update` if it cannot be
/// used.
Tensor overwritten(Tensor cache, Tensor fresh, Tensor inside);

/// What a recurrent layer carries from run to run, and replaces whole. Like a cache, it is updated
/// in place if the caller shares it, and stays as it was if a check fails.
class CarriedState {
 public:
  explicit CarriedState(Tensor past);

  /// Only kernels that `present` depends on may read it, since it is overwritten.
  Tensor past() const { return past_; }
  Tensor present(Tensor value) const;

 private:
  bool in_place_;
  Tensor past_;
};

/// A position outside every axis, also once a row number has been added to it.
constexpr int64_t kNowhere = INT32_MAX;

/// `positions`, a vector, as i32. One that is not below `extent` is an error. They are then all
/// `kNowhere`, so that the failing run updates nothing.
Tensor checked_starts(Tensor positions, Dim extent);

/// Keeps the caches that are lowered from now on as they were, if the run fails because one of
/// `positions` is not below `extent`. Without such a cache it costs nothing.
void add_cache_condition(Tensor positions, Dim extent);
/// `checked_starts` for writing a cache: they are also `kNowhere` if a condition fails.
Tensor cache_starts(Tensor positions, Dim extent);

/// Makes each `update` and `overwritten` keep its cache when any `checked_starts` fails, and not
/// only its own. A check of positions that are computed from another's result guards only its own.
void write_all_caches_or_none(Graph& graph);

/// Whether there is one new token. One row, a few rows and many then each get a Program, so that
/// the products know which they have.
bool single_out_token(Symbols& symbols, Dim batch, Dim length);

/// If `x` is an input's heads with new positions joined on, in any float type: the concat.
Tensor joined_cache(Tensor x);
/// `single_out_token` for the outputs that are joined caches. Those of one length then share its
/// symbol, and so the layers share their mask.
void single_out_joined_token(Graph& graph);

/// `x`, computed once by a kernel of its own.
Tensor materialized(Tensor x);

}  // namespace reprise
