#include "provider/fused_node.h"

#include "provider/addresses.h"
#include "provider/current_run.h"
#include "provider/import.h"
#include "provider/profiler.h"
#include "provider/workarounds.h"

namespace reprise {
namespace {

DeviceTensor device_tensor(const OrtValue* value) {
  TensorInfo info = info_of(value);
  DeviceTensor tensor{dtype_from_onnx(info.type).value(), std::move(info.shape)};
  if (tensor.bytes() == 0) return tensor;
  Location location = locate(get<const void*>(ort().GetTensorData, value), tensor.bytes());
  tensor.allocation = std::move(location.allocation);
  tensor.offset = location.offset;
  return tensor;
}

Model load(const OrtGraph* graph, const OrtNode* fused, Engine& engine) {
  Importer importer(Importer::Weights::copy, engine.options().second_rotary_table);
  Subgraph subgraph{importer.table()};
  for (const OrtNode* node : nodes_of(graph)) subgraph.nodes.push_back(importer.node(node));
  subgraph.inputs = importer.values(inputs_of(fused));
  subgraph.outputs = importer.values(outputs_of(fused));
  return engine.load(std::move(subgraph), *importer.table());
}

}  // namespace

FusedNode::FusedNode(const OrtGraph* graph, const OrtNode* fused, Engine& engine)
    : OrtNodeComputeInfo{kHeaderVersion},
      session_(engine.session()),
      model_(load(graph, fused, engine)) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return guarded([&] { static_cast<FusedNode*>(self)->compute(context); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

void FusedNode::compute(OrtKernelContext* context) {
  session_.memory->device()->check();
  const Turn turn(session_.id);
  // With parallel execution a node may run on a thread that has not seen the run start.
  Run alone(session_, std::nullopt);
  Run* begun = current_run(session_);
  Run& run = begun != nullptr ? *begun : alone;
  run.trace().profile = current_profile(session_.id);
  std::vector<DeviceTensor> inputs(model_.input_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (model_.reads(i))
      inputs[i] = device_tensor(get<const OrtValue*>(ort().KernelContext_GetInput, context, i));
  }
  model_
      .run(run, inputs,
           [&](size_t output, DType, const std::vector<int64_t>& shape) {
             const auto* made = get<OrtValue*>(ort().KernelContext_GetOutput, context, output,
                                               shape.data(), shape.size());
             if (!pinned_allocator_.exchange(true)) pin_allocator(context, made);
             return device_tensor(made);
           })
      .get();
}

}  // namespace reprise
