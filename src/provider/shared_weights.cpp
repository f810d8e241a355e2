#include "provider/shared_weights.h"

namespace reprise {
namespace {

Owned<OrtValue> scalar_at(float* value) {
  const Owned<OrtMemoryInfo> host(
      get<OrtMemoryInfo*>(ort().CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault),
      ort().ReleaseMemoryInfo);
  return {get<OrtValue*>(ort().CreateTensorWithDataAsOrtValue, host.get(), value, sizeof(float),
                         nullptr, size_t{0}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
          ort().ReleaseValue};
}

}  // namespace

SharedWeights::SharedWeights(const OrtSessionOptions* options)
    : tensor_(scalar_at(&value_)),
      copy_(get<OrtSessionOptions*>(ort().CloneSessionOptions, options),
            ort().ReleaseSessionOptions) {}

// No call lists them. But a name cannot be added twice, which a copy of the options shows.
bool SharedWeights::contains(const std::string& name) {
  const auto [known, is_new] = known_.try_emplace(name);
  if (is_new) {
    const Owned<OrtStatus> refusal(ort().AddInitializer(copy_.get(), name.c_str(), tensor_.get()),
                                   ort().ReleaseStatus);
    known->second = refusal != nullptr;
  }
  return known->second;
}

}  // namespace reprise
