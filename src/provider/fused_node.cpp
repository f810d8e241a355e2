#include "provider/fused_node.h"

#include "ops/foreign/foreign.h"
#include "provider/addresses.h"
#include "provider/current_run.h"
#include "provider/import.h"
#include "provider/profiler.h"
#include "provider/workarounds.h"

namespace reprise {
namespace {

DeviceTensor device_tensor(const OrtValue* value) {
  TensorInfo info = info_of(value);
  const bool in_bytes = foreign_tensor(info.type).kind == Foreign::Kind::float8;
  const std::optional<DType> type = in_bytes ? DType::u8 : dtype_from_onnx(info.type);
  require(type.has_value(), "the device lacks ONNX's element type ", static_cast<int>(info.type));
  DeviceTensor tensor{*type, std::move(info.shape)};
  if (tensor.bytes() == 0) return tensor;
  Location location = locate(get<const void*>(ort().GetTensorData, value), tensor.bytes());
  tensor.allocation = std::move(location.allocation);
  tensor.offset = location.offset;
  return tensor;
}

std::vector<std::optional<size_t>> positions_of(const std::vector<std::string>& names,
                                                const std::vector<const OrtValueInfo*>& infos) {
  std::unordered_map<std::string, size_t> known;
  size_t count = 0;
  for (const std::string& name : names_of(infos)) known.emplace(name, count++);
  std::vector<std::optional<size_t>> positions(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (const auto found = known.find(names[i]); found != known.end() && !names[i].empty())
      positions[i] = found->second;
  }
  return positions;
}

}  // namespace

FusedNode::FusedNode(const OrtNode* fused, Model model, const std::vector<std::string>& inputs,
                     const std::vector<std::string>& outputs, Session& session)
    : OrtNodeComputeInfo{kHeaderVersion},
      session_(session),
      model_(std::move(model)),
      inputs_(positions_of(inputs, inputs_of(fused))),
      outputs_(positions_of(outputs, outputs_of(fused))) {
  for (size_t i = 0; i < inputs_.size(); ++i)
    require(inputs_[i] || !model_.reads(i), "its input ", i, " is missing");
  for (const OrtValueInfo* info : inputs_of(fused)) {
    const Foreign foreign = info == nullptr ? Foreign() : declared(info).foreign;
    optionals_.push_back(foreign.kind == Foreign::Kind::optional ? std::optional(foreign.type)
                                                                 : std::nullopt);
  }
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
    if (model_.reads(i)) inputs[i] = input(context, *inputs_[i]);
  }
  model_
      .run(run, inputs,
           [&](size_t number, DType type, const std::vector<int64_t>& shape) {
             return output(context, number, type, shape);
           })
      .get();
}

DeviceTensor FusedNode::input(const OrtKernelContext* context, size_t position) const {
  const auto* value = get<const OrtValue*>(ort().KernelContext_GetInput, context, position);
  const std::optional<DType> optional = optionals_[position];
  if (optional && (value == nullptr || get<int>(ort().HasValue, value) == 0))
    return {*optional, shape_of_no_element()};
  return device_tensor(value);
}

DeviceTensor FusedNode::output(OrtKernelContext* context, size_t number, DType type,
                               const std::vector<int64_t>& shape) {
  if (!outputs_[number]) return DeviceTensor::allocate(session_.memory, type, shape);
  const auto* made = get<OrtValue*>(ort().KernelContext_GetOutput, context, *outputs_[number],
                                    shape.data(), shape.size());
  if (!pinned_allocator_.exchange(true)) pin_allocator(context, made);
  DeviceTensor tensor = device_tensor(made);
  require(tensor.type == type, "an output is declared as ", tensor.type, ", but it is ", type);
  return tensor;
}

}  // namespace reprise
