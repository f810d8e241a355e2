// Tensors whose elements depend on their order along the last axis. Positions and counts are i32.
// Selecting and scattering are composed of these and of gathers, so that every element has one
// writer: no kernel needs atomics, and every run gives the same bits.
#pragma once

#include "ir/build.h"

namespace reprise {

/// Each element's position along `axis`.
Tensor positions_along(Graph& graph, const Shape& shape, int axis);
/// `x` at `positions` of its last axis. The other axes of the two match.
Tensor take(Tensor x, Tensor positions);

/// The operation that combines two elements of a reduction.
ScalarOp operation_of(Reduction reduction);
/// What `op` (add, multiply, min or max) leaves unchanged.
Scalar identity_of(ScalarOp op, DType type);
/// Each element combined with all before it. `segments` never falls, and only elements that have
/// the same one are combined.
Tensor scan(ScalarOp op, Tensor x, Tensor segments = {});

/// The positions of the first `count` keys in sorted order, where `keys` is [..., n, digits] and
/// the first digit counts most. Equal keys keep their order, and NaN is the largest.
Tensor sorted_positions(Tensor keys, Dim count, bool descending);
/// The positions of all the elements of `x`, from the least to the largest.
Tensor sorted_positions(Tensor x);

/// How many elements of `sorted` are less than each of `sought`. Neither is negative.
Tensor search(Tensor sorted, Tensor sought);

/// Greedy suppression. Going through `boxes`, which is [..., n, 4] with the low corner first, keeps
/// up to `most` of those `eligible` whose intersection over union with each one kept before is at
/// most the scalar `overlap`. The result is true for those.
Tensor suppress(Tensor boxes, Tensor eligible, Tensor overlap, Dim most);

}  // namespace reprise
