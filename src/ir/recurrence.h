// A recurrent layer as one primitive. In each round the first state is multiplied by a matrix for
// each gate, and an element-wise cell makes the next states from those sums and the last states.
#pragma once

#include <functional>

#include "ir/build.h"

namespace reprise {

/// Gives the next states. All are f32 of [steps, phases, directions, batch, hidden], so that other
/// tensors can say what differs between rounds.
using Cell = std::function<std::vector<Tensor>(const std::vector<Tensor>& sums,
                                               const std::vector<Tensor>& states)>;

struct Recurred {
  Tensor history;  ///< the first state after each step: [steps, directions, batch, hidden]
  std::vector<Tensor> last;  ///< every state at the end
};

/// A step has a round for each phase. `matrices` is [phases, directions, gates, hidden, hidden],
/// with a row for each sum, and each `initial` state is [directions, batch, hidden].
Recurred recur(Dim steps, Tensor matrices, const std::vector<Tensor>& initial, const Cell& cell);

}  // namespace reprise
