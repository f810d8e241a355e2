// One partition, as the node that ONNX Runtime calls.
#pragma once

#include "engine/engine.h"
#include "provider/ort.h"

namespace reprise {

class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(const OrtGraph* graph, const OrtNode* fused, Engine& engine);

 private:
  void compute(OrtKernelContext* context);

  Session& session_;
  Model model_;
  std::atomic<bool> pinned_allocator_ = false;
};

}  // namespace reprise
