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

/// A position outside every axis, also once a row number has been added to it.
constexpr int64_t kNowhere = INT32_MAX;

/// `positions`, a vector, as i32. One that is not below `extent` is an error. They are then all
/// `kNowhere`, so that the failing run updates nothing.
Tensor checked_starts(Tensor positions, Dim extent);

/// `x`, computed once by a kernel of its own.
Tensor stored(Tensor x);

}  // namespace reprise
