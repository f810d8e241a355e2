// What a session's runs go by.
#pragma once

#include "runtime/memory.h"
#include "runtime/tracer.h"

namespace reprise {

struct RuntimeOptions {
  int64_t memory_budget = Memory::kNoBudget;
  int64_t dispatches_per_submit = INT64_MAX;
  double run_seconds = 600;  ///< the longest that a run may take, or 0 for no limit
  bool checked_shaders = false;
  bool poison_scratch = false;
  /// A buffer is named when it is made, and ONNX Runtime does not say what the callers' tensors
  /// are. So with this, kernels use named copies of them.
  bool names_tensors = false;
  TraceOptions trace;
};

}  // namespace reprise
