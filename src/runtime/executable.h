// A Program with its pipelines and weights, which all of its Instances share.
#pragma once

#include "plan/program.h"
#include "runtime/pipeline_set.h"
#include "runtime/weight_store.h"

namespace reprise {

struct Executable {
  /// Builds the pipelines that a run of `sizes` needs, and defers the rest. Null builds them all.
  /// A device that cannot block builds the rest only when a run needs them.
  Executable(Program compiled, const Sizes* sizes, const std::shared_ptr<Device>& device,
             WeightStore& store, bool checked);

  /// Sees that a run of these sizes has its pipelines.
  Task require_pipelines(const Sizes& sizes) const;

  Program program;
  std::shared_ptr<PipelineSet> pipelines;
  std::vector<BufferPtr> weights;
  bool may_block;
  /// No run will choose it again, so its Instances can go.
  mutable std::atomic<bool> retired = false;
};
using ExecutablePtr = std::shared_ptr<const Executable>;

}  // namespace reprise
