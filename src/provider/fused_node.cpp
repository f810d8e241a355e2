#include "provider/fused_node.h"

#include <algorithm>

#include "ops/desugar.h"
#include "provider/current_run.h"
#include "provider/import.h"
#include "provider/profiler.h"
#include "runtime/frame_capture.h"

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

/// ONNX Runtime 1.27 frees a session's allocator through the session's provider, which is gone by
/// then if a tensor outlives the session. 1.32 does not. Before that, one reference is never given
/// back, which keeps a few hundred bytes of the host's and no device memory.
void pin_allocator(const OrtKernelContext* context, const OrtValue* output) {
  if (ort_minor_version() >= 32) return;
  const auto* place = get<const OrtMemoryInfo*>(ort().GetTensorMemoryInfo, output);
  get<OrtAllocator*>(ort().KernelContext_GetAllocator, context, place);
}

bool overlap(const DeviceTensor& a, const DeviceTensor& b) {
  return a.allocation == b.allocation && a.offset < b.offset + b.bytes() &&
         b.offset < a.offset + a.bytes();
}

void copy(const DeviceTensor& from, const DeviceTensor& to) {
  copy_bytes({from.allocation, from.offset}, {to.allocation, to.offset}, from.bytes());
}

}  // namespace

FusedNode::FusedNode(const OrtGraph* graph, const OrtNode* fused, Session& session,
                     const std::shared_ptr<const Compilation>& compilation)
    : OrtNodeComputeInfo{kHeaderVersion}, session_(session) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return guarded([&] { static_cast<FusedNode*>(self)->compute(context); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};

  Importer importer(Importer::Weights::copy, compilation->second_rotary_table);
  Subgraph whole{importer.table()};
  for (const OrtNode* node : nodes_of(graph)) whole.nodes.push_back(importer.node(node));
  sort_nodes(whole.nodes);
  desugar(whole, *importer.table());
  inputs_ = importer.values(inputs_of(fused));
  whole.outputs = importer.values(outputs_of(fused));
  for (size_t i = 0; i < whole.outputs.size(); ++i) output_numbers_[whole.outputs[i]] = i;
  for (ValueId& input : inputs_) {
    if (input != kAbsent && (*whole.values)[input].constant) input = kAbsent;
  }
  const Subgraph subgraph = remainder(whole, whole.nodes).value();
  first_ = make_stage(subgraph, compilation);
  compile_if_static(subgraph, *first_, session);
}

void FusedNode::compute(OrtKernelContext* context) {
  session_.memory->device()->check();
  const Turn turn(session_.id);
  // With parallel execution a node may run on a thread that has not seen the run start.
  Run alone(session_, std::nullopt);
  Run* run = current_run(session_);
  Frame frame{run != nullptr ? *run : alone};
  frame.run.trace().profile = current_profile(session_.id);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] == kAbsent) continue;
    DeviceTensor& input = frame.values[inputs_[i]];
    input = device_tensor(get<const OrtValue*>(ort().KernelContext_GetInput, context, i));
    if (input.offset % 4 == 0) continue;
    const DeviceTensor aligned = DeviceTensor::allocate(session_.memory, input.type, input.shape);
    copy(input, aligned);
    input = aligned;
  }
  const auto overwrites_input = [&](const DeviceTensor& output) {
    return std::ranges::any_of(inputs_, [&](ValueId id) {
      const auto input = frame.values.find(id);
      return input != frame.values.end() && overlap(input->second, output);
    });
  };
  // An output is computed elsewhere and copied in if it shares a word with its neighbours, or lies
  // on an input that a later stage may read.
  std::vector<std::pair<ValueId, DeviceTensor>> ragged;
  frame.destination = [&](int value, DType,
                          const std::vector<int64_t>& shape) -> std::optional<DeviceTensor> {
    const auto number = output_numbers_.find(value);
    if (number == output_numbers_.end()) return std::nullopt;
    const auto* made = get<OrtValue*>(ort().KernelContext_GetOutput, context, number->second,
                                      shape.data(), shape.size());
    if (!pinned_allocator_.exchange(true)) pin_allocator(context, made);
    DeviceTensor output = device_tensor(made);
    if (!output.allocation || (output.allocation->owns_words(output.offset, output.bytes()) &&
                               (frame.in_last_stage || !overwrites_input(output))))
      return output;
    ragged.emplace_back(value, std::move(output));
    return std::nullopt;
  };
  run_stages(first_, frame);
  for (const auto& [value, output] : ragged) copy(frame.values.at(value), output);
}

}  // namespace reprise
