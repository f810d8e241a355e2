// A Program at the sizes of one run.
#pragma once

#include <vector>

#include "plan/program.h"

namespace reprise {

struct Layout {
  struct Dispatch {
    const Program::Step* step;
    const Program::Dispatch* dispatch;
    int64_t groups;
    bool operator==(const Dispatch&) const = default;
  };

  std::vector<Dispatch> dispatches;
  std::vector<int64_t> tensor_bytes;  ///< zero for the scratch of a variant that was not chosen
  std::vector<int64_t> slot_bytes;
  /// All the parameter blocks, each at a multiple of the device's alignment.
  std::vector<uint32_t> parameters;
  std::vector<int64_t> parameter_offsets;  ///< in bytes; one more than there are blocks
};

/// The share of the step's flops that one dispatch does.
int64_t flops_of(const Program::Step& step, const Program::Dispatch& dispatch, const Sizes& sizes);

const Program::Variant& chosen_variant(const Program::Step& step, const Sizes& sizes);

/// Evaluates the sizes and chooses the variants. Fails if a tensor is too large for the device.
/// `shared` says which of the Program's aliases the caller shares; empty for none.
Layout bind(const Program& program, const Sizes& sizes, const std::vector<bool>& shared = {});

/// Fails, as `bind` would, if one is too large for the device.
std::vector<std::vector<int64_t>> output_shapes(const Program& program, const Sizes& sizes);

std::vector<int64_t> evaluate(const Shape& shape, const Sizes& sizes);
int64_t checked_bytes(const Program::Tensor& tensor, const std::vector<int64_t>& shape,
                      const Limits& limits);

}  // namespace reprise
