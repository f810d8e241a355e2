// Which expert computes which token, decided on the device. A slot is one of a token's choices.
#pragma once

#include <functional>

#include "ir/build.h"

namespace reprise {

/// Takes [groups, rows, width], and the expert of each group. Gives as many groups and rows.
using Experts = std::function<Tensor(Tensor rows, Tensor experts)>;

/// For `tokens`, [tokens, width], and `chosen`, i32 [tokens, choices] of `count` experts: what each
/// chosen expert makes of its token, as [tokens, choices, width]. No other expert is read.
Tensor through_experts(Tensor tokens, Tensor chosen, int64_t count, const Experts& experts);

/// The entry of `x` on its first axis for each of the vector `positions`.
Tensor entries_at(Tensor x, Tensor positions);

}  // namespace reprise
