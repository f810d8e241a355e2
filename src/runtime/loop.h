// A Loop. The host drives it, by many steps at once where it can. Its tensors stay on the device.
#pragma once

#include "runtime/stage.h"

namespace reprise {

struct LoopPlan {
  std::string name;
  std::vector<int> inputs;        ///< the most iterations, the condition, the carried values
  std::vector<int> outputs;       ///< the carried values, then the stacked ones
  std::vector<int> body_inputs;   ///< the iteration, the condition, the carried values
  std::vector<int> body_outputs;  ///< the condition, then one for each output
  std::unordered_map<int, WeightPtr> constants;  ///< those of `inputs` that are not in the frame
  std::vector<DeviceTensor> stacked_if_empty;    ///< types and shapes for a loop that never runs
  std::vector<int64_t> joined;                   ///< which of the stacked outputs get no new axis
  /// As the body declares them: no axis, or one of size 1.
  std::vector<int64_t> iteration_shape;
  std::vector<int64_t> condition_shape;
  bool keeps_condition = false;
  StagePtr body;
  StagePtr next;
};

StagePtr make_loop_stage(LoopPlan plan);

}  // namespace reprise
