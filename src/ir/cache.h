// Tensors that are changed in place: the key and value caches of language models.
#pragma once

#include "ir/build.h"

namespace reprise {

/// A tensor of its own that holds `value`, for one `update` to work in. If the caller binds that
/// update's output to the memory of the graph input `past`, it is `past` as it stands instead.
Tensor workspace(Tensor value, Tensor past);

/// `base`, a workspace, with each row of `values` along `axis` moved to the i32 in `positions`.
/// Those differ from each other, and a row whose position is outside is dropped.
Tensor update(Tensor base, Tensor values, Tensor positions, int axis);
/// Whether rows along `axis` fill whole words, which `update` needs.
bool can_update(Tensor x, int axis);

/// `cache` with `fresh` where `inside` holds: what takes the place of `update` if it cannot be
/// used.
Tensor overwritten(Tensor cache, Tensor fresh, Tensor inside);

/// A position outside every axis, also once a row number has been added to it.
constexpr int64_t kNowhere = INT32_MAX;

/// `positions`, a vector, as i32. One that is not below `extent` is an error. They are then all
/// `kNowhere`, so that the failing run updates nothing.
Tensor checked_starts(Tensor positions, Dim extent);

/// Makes each `update` and `overwritten` keep its cache when any `checked_starts` fails, and not
/// only its own. A check of positions that are computed from another's result guards only its own.
void write_all_caches_or_none(Graph& graph);

/// `x`, computed once by a kernel of its own.
Tensor stored(Tensor x);

}  // namespace reprise
