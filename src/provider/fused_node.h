// One partition, as the node that ONNX Runtime calls.
#pragma once

#include "engine/stages.h"
#include "provider/ort.h"

namespace reprise {

class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(const OrtGraph* graph, const OrtNode* fused, Session& session,
            const std::shared_ptr<const Compilation>& compilation);

 private:
  void compute(OrtKernelContext* context);

  Session& session_;
  std::vector<ValueId> inputs_;  ///< kAbsent for a constant, which has been copied
  std::unordered_map<ValueId, size_t> output_numbers_;
  StagePtr first_;
  std::atomic<bool> pinned_allocator_ = false;
};

}  // namespace reprise
