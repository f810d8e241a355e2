// One partition, as the node that ONNX Runtime calls.
#pragma once

#include "engine/engine.h"
#include "provider/ort.h"

namespace reprise {

class FusedNode : public OrtNodeComputeInfo {
 public:
  /// `inputs` and `outputs` are the graph's names for those of `model`.
  FusedNode(const OrtNode* fused, Model model, const std::vector<std::string>& inputs,
            const std::vector<std::string>& outputs, Session& session);

 private:
  void compute(OrtKernelContext* context);
  DeviceTensor input(const OrtKernelContext* context, size_t position) const;
  DeviceTensor output(OrtKernelContext* context, size_t number, DType type,
                      const std::vector<int64_t>& shape);

  Session& session_;
  Model model_;
  // Where the kernel's context has each of the model's. Nothing reads an output that it lacks.
  std::vector<std::optional<size_t>> inputs_;
  std::vector<std::optional<size_t>> outputs_;
  /// For each input of the kernel's context that is optional, the type of its element.
  std::vector<std::optional<DType>> optionals_;
  std::atomic<bool> pinned_allocator_ = false;
};

}  // namespace reprise
