#include "provider/import.h"

#include <algorithm>

#include "base/files.h"

namespace reprise {
namespace {

std::string name_of(const OrtValueInfo* info) {
  return info == nullptr ? "" : get<const char*>(ort().GetValueInfoName, info);
}

using MakeWeight = WeightPtr (*)(DType, std::vector<int64_t>, std::span<const std::byte>);

/// Its bytes are taken as `type`, if that is given.
WeightPtr weight_from(const OrtValue* tensor, MakeWeight make, std::optional<DType> type = {}) {
  TensorInfo info = info_of(tensor);
  if (!type) type = dtype_from_onnx(info.type);
  if (!type) return nullptr;
  const std::span data(static_cast<const std::byte*>(get<const void*>(ort().GetTensorData, tensor)),
                       get<size_t>(ort().GetTensorSizeInBytes, tensor));
  return make(*type, std::move(info.shape), data);
}

std::vector<const OrtOpAttr*> attributes_of(const OrtNode* node) {
  return get_list<OrtOpAttr>(ort().Node_GetNumAttributes, ort().Node_GetAttributes, node);
}

template <class T>
std::vector<T> read_attribute(const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t bytes = 0;
  // This call fails by design, and says how much room is needed.
  ort().ReleaseStatus(ort().ReadOpAttr(attribute, type, nullptr, 0, &bytes));
  std::vector<T> values(bytes / sizeof(T));
  if (bytes > 0) check(ort().ReadOpAttr(attribute, type, values.data(), bytes, &bytes));
  return values;
}

Attribute attribute_from(const OrtOpAttr* attribute) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  ort().ReleaseStatus(ort().OpAttr_GetType(attribute, &type));
  switch (type) {
    case ORT_OP_ATTR_INT:
      return read_attribute<int64_t>(attribute, type).at(0);
    case ORT_OP_ATTR_FLOAT:
      return read_attribute<float>(attribute, type).at(0);
    case ORT_OP_ATTR_INTS:
      return read_attribute<int64_t>(attribute, type);
    case ORT_OP_ATTR_FLOATS:
      return read_attribute<float>(attribute, type);
    case ORT_OP_ATTR_STRING: {
      const auto text = read_attribute<char>(attribute, type);
      return std::string(text.begin(), text.end());
    }
    case ORT_OP_ATTR_STRINGS: {
      std::vector<std::string> texts(1);
      for (const char c : read_attribute<char>(attribute, type)) {
        if (c == '\0')
          texts.emplace_back();
        else
          texts.back() += c;
      }
      texts.pop_back();
      return texts;
    }
    case ORT_OP_ATTR_TENSOR: {
      const Owned<OrtValue> tensor(
          get<OrtValue*>(ort().OpAttr_GetTensorAttributeAsOrtValue, attribute), ort().ReleaseValue);
      if (WeightPtr weight = weight_from(tensor.get(), copied_weight)) return weight;
      return {};
    }
    default:
      return {};
  }
}

void read_tensor_type(const OrtTypeInfo* type, OnnxValue& value) {
  if (get<ONNXType>(ort().GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return;
  const auto* tensor = get<const OrtTensorTypeAndShapeInfo*>(ort().CastTypeInfoToTensorInfo, type);
  const auto code = get<ONNXTensorElementDataType>(ort().GetTensorElementType, tensor);
  value.type = dtype_from_onnx(code);
  value.foreign = foreign_tensor(code);
  if (!ort().TensorTypeAndShape_HasShape(tensor)) return;
  std::vector<int64_t>& shape = value.shape.emplace(get<size_t>(ort().GetDimensionsCount, tensor));
  check(ort().GetDimensions(tensor, shape.data(), shape.size()));
  for (int64_t& size : shape) size = std::max<int64_t>(size, -1);
}

}  // namespace

OnnxValue declared(const OrtValueInfo* info) {
  OnnxValue value{name_of(info)};
  const OrtTypeInfo* type = nullptr;
  ort().ReleaseStatus(ort().GetValueInfoTypeInfo(info, &type));
  if (type == nullptr) return value;
  const auto kind = get<ONNXType>(ort().GetOnnxTypeFromTypeInfo, type);
  if (kind == ONNX_TYPE_SEQUENCE) value.foreign.kind = Foreign::Kind::sequence;
  if (kind == ONNX_TYPE_OPTIONAL) {
    const auto* optional =
        get<const OrtOptionalTypeInfo*>(ort().CastTypeInfoToOptionalTypeInfo, type);
    const Owned<OrtTypeInfo> contained(
        get<OrtTypeInfo*>(ort().GetOptionalContainedTypeInfo, optional), ort().ReleaseTypeInfo);
    OnnxValue element;
    read_tensor_type(contained.get(), element);
    if (element.type) value.foreign = {.kind = Foreign::Kind::optional, .type = *element.type};
  }
  read_tensor_type(type, value);
  return value;
}

Attribute attribute_of(const OrtNode* node, std::string_view name) {
  for (const OrtOpAttr* attribute : attributes_of(node)) {
    if (get<const char*>(ort().OpAttr_GetName, attribute) == name) return attribute_from(attribute);
  }
  return {};
}

std::vector<std::string> names_of(const std::vector<const OrtValueInfo*>& infos) {
  std::vector<std::string> names(infos.size());
  std::ranges::transform(infos, names.begin(), name_of);
  return names;
}

std::vector<const OrtNode*> nodes_of(const OrtGraph* graph) {
  return get_list<OrtNode>(ort().Graph_GetNumNodes, ort().Graph_GetNodes, graph);
}

std::vector<const OrtValueInfo*> inputs_of(const OrtNode* node) {
  return get_list<OrtValueInfo>(ort().Node_GetNumInputs, ort().Node_GetInputs, node);
}

std::vector<const OrtValueInfo*> outputs_of(const OrtNode* node) {
  return get_list<OrtValueInfo>(ort().Node_GetNumOutputs, ort().Node_GetOutputs, node);
}

WeightPtr Importer::initializer(const OrtValueInfo* info, std::optional<DType> type) const {
  // This maps external data, and so checks its path and its size.
  const auto* tensor = get<const OrtValue*>(ort().ValueInfo_GetInitializerValue, info);
  WeightPtr mapped = weight_from(tensor, borrowed_weight, type);
  if (!mapped || weights_ == Weights::borrow) return mapped;
  const Owned<OrtExternalInitializerInfo> external(
      get<OrtExternalInitializerInfo*>(ort().ValueInfo_GetExternalInitializerInfo, info),
      ort().ReleaseExternalInitializerInfo);
  // Reading the mapping would keep all of it in the process's memory, so the file is read instead.
  if (external && !model_.empty()) {
    return lent_weight(
        mapped->type, mapped->shape,
        [file = model_.parent_path() / ort().ExternalInitializerInfo_GetFilePath(external.get()),
         offset = ort().ExternalInitializerInfo_GetFileOffset(external.get())](
            size_t first, std::span<std::byte> bytes) {
          read_file(file, offset + static_cast<int64_t>(first), bytes);
        });
  }
  return lent_weight(mapped->type, mapped->shape, mapped->data);
}

ValueId Importer::define(const OrtValueInfo* info) {
  OnnxValue value = declared(info);
  const bool is_constant = get<bool>(ort().ValueInfo_IsConstantInitializer, info);
  value.is_initializer = is_constant || get<bool>(ort().ValueInfo_IsOptionalGraphInput, info);
  const bool is_foreign = value.foreign.code != 0;
  if (is_constant && (value.type || is_foreign)) {
    if (const WeightPtr weight =
            initializer(info, is_foreign ? std::optional(value.foreign.type) : std::nullopt)) {
      auto named = std::make_shared<Weight>(*weight);
      named->name = value.name;
      (is_foreign ? value.foreign.constant : value.constant) = std::move(named);
    }
  }
  const auto id = static_cast<ValueId>(table_->size());
  scopes_.back()[value.name] = id;
  table_->push_back(std::move(value));
  return id;
}

ValueId Importer::value(const OrtValueInfo* info) {
  const std::string name = name_of(info);
  if (name.empty()) return kAbsent;
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return found->second;
  }
  return define(info);
}

std::vector<ValueId> Importer::values(const std::vector<const OrtValueInfo*>& infos) {
  std::vector<ValueId> ids(infos.size());
  std::ranges::transform(infos, ids.begin(), [&](const OrtValueInfo* info) { return value(info); });
  return ids;
}

Subgraph Importer::body(const OrtGraph* graph) {
  Subgraph result;
  scopes_.emplace_back();
  // A body's own names hide those around it.
  for (const auto* input :
       get_list<OrtValueInfo>(ort().Graph_GetNumInputs, ort().Graph_GetInputs, graph)) {
    if (!get<bool>(ort().ValueInfo_IsFromOuterScope, input)) result.inputs.push_back(define(input));
  }
  for (const auto* weight :
       get_list<OrtValueInfo>(ort().Graph_GetNumInitializers, ort().Graph_GetInitializers, graph)) {
    if (!get<bool>(ort().ValueInfo_IsFromOuterScope, weight) &&
        !scopes_.back().contains(name_of(weight)))
      define(weight);
  }
  const std::vector<const OrtNode*> nodes = nodes_of(graph);
  for (const OrtNode* inner : nodes) {
    for (const auto* output : outputs_of(inner)) {
      if (output != nullptr) define(output);
    }
  }
  for (const OrtNode* inner : nodes) result.nodes.push_back(node(inner));
  sort_nodes(result.nodes);
  result.outputs =
      values(get_list<OrtValueInfo>(ort().Graph_GetNumOutputs, ort().Graph_GetOutputs, graph));
  scopes_.pop_back();
  return result;
}

OnnxNodePtr Importer::node(const OrtNode* node) {
  auto result = std::make_shared<OnnxNode>(OnnxNode{
      get<const char*>(ort().Node_GetName, node), get<const char*>(ort().Node_GetDomain, node),
      get<const char*>(ort().Node_GetOperatorType, node),
      get<int>(ort().Node_GetSinceVersion, node), values(inputs_of(node)),
      values(outputs_of(node))});
  if (result->domain == "ai.onnx") result->domain.clear();
  if (result->name.empty()) {
    const auto named =
        std::ranges::find_if(result->outputs, [](ValueId id) { return id != kAbsent; });
    result->name =
        cat(result->type, '_', named == result->outputs.end() ? "" : (*table_)[*named].name);
  }
  // It may hold a whole model.
  if (result->type == "EPContext") return result;
  for (const auto* attribute : attributes_of(node)) {
    result->attributes.emplace(get<const char*>(ort().OpAttr_GetName, attribute),
                               attribute_from(attribute));
  }
  std::vector<const OrtGraph*> graphs(get<size_t>(ort().Node_GetNumSubgraphs, node));
  if (graphs.empty()) return result;
  result->captures = values(
      get_list<OrtValueInfo>(ort().Node_GetNumImplicitInputs, ort().Node_GetImplicitInputs, node));
  std::vector<const char*> names(graphs.size());
  check(ort().Node_GetSubgraphs(node, graphs.data(), graphs.size(), names.data()));
  for (size_t i = 0; i < graphs.size(); ++i) result->bodies.emplace(names[i], body(graphs[i]));
  return result;
}

}  // namespace reprise
