#include "ops/support.h"

#include <algorithm>
#include <array>

#include "base/contains.h"
#include "ops/lower.h"
#include "ops/table.h"

namespace reprise {
namespace {

void check_types(const std::vector<ValueId>& ids, const ValueTable& values) {
  for (const ValueId id : ids) {
    support_only(id == kAbsent || values[id].type.has_value(), "'",
                 id == kAbsent ? "" : values[id].name,
                 "' is not a tensor of a type that the device has");
  }
}

/// ORT has checked this of the nodes that it hands over. Nobody has of those from Reprise's reader.
void check_one_type(const OnnxNode& node, const ValueTable& values) {
  static constexpr auto kOfOneType = std::to_array<std::string_view>({"Add",
                                                                      "Clip",
                                                                      "Concat",
                                                                      "Conv",
                                                                      "ConvTranspose",
                                                                      "Div",
                                                                      "Einsum",
                                                                      "Equal",
                                                                      "Gemm",
                                                                      "Greater",
                                                                      "GreaterOrEqual",
                                                                      "Less",
                                                                      "LessOrEqual",
                                                                      "MatMul",
                                                                      "Max",
                                                                      "Mean",
                                                                      "Min",
                                                                      "Mod",
                                                                      "Mul",
                                                                      "PRelu",
                                                                      "Sub",
                                                                      "Sum",
                                                                      "Where"});
  if (!node.domain.empty() || !contains(kOfOneType, node.type)) return;
  const OnnxValue* first = nullptr;
  for (size_t i = node.type == "Where" ? 1 : 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kAbsent) continue;
    const OnnxValue& value = values[node.inputs[i]];
    if (first == nullptr) first = &value;
    require(value.type == first->type, "its inputs must have one type, but '", first->name, "' is ",
            *first->type, " and '", value.name, "' is ", *value.type);
  }
}

void try_lowering(const OnnxNode& node, const std::shared_ptr<const ValueTable>& values) {
  Subgraph alone = *remainder({values}, {OnnxNodePtr(OnnxNodePtr(), &node)});
  std::vector<Example> examples;
  std::vector<std::vector<std::byte>> ones(alone.inputs.size());
  for (const ValueId id : alone.inputs) {
    const OnnxValue& value = (*values)[id];
    std::vector<int64_t> shape = value.shape.value_or(std::vector<int64_t>{1, 1});
    std::ranges::replace(shape, -1, 1);
    const auto made_up = [&bytes = ones[examples.size()], type = *value.type,
                          count = element_count(shape)] {
      if (bytes.empty()) {
        bytes.resize(byte_size(type, count));
        for (int64_t i = 0; i < count; ++i)
          write_scalar(type, bytes.data(), i, make_integer(type, 1));
      }
      return std::span<const std::byte>(bytes);
    };
    examples.push_back({*value.type, shape, made_up});
  }
  try {
    lower(alone, examples);
  } catch (const Error& error) {
    // The sizes are made up. If the real ones are wrong too, the run says so.
    if (error.fault() != Fault::invalid) throw;
  }
}

}  // namespace

std::optional<std::string> why_unsupported(const OnnxNode& node,
                                           const std::shared_ptr<const ValueTable>& values) {
  try {
    support_only(node.domain != kInternalDomain, "the domain ", kInternalDomain, " is reserved");
    const OperatorTable::Row& row = operators().find(node);
    row.signature.check(node);
    check_types(reads_of(node), *values);
    check_types(node.outputs, *values);
    check_one_type(node, *values);
    for (const auto& [name, body] : node.bodies) {
      check_types(body.inputs, *values);
      check_types(body.outputs, *values);
      for (const OnnxNodePtr& inner : body.nodes) {
        if (const auto reason = why_unsupported(*inner, values))
          return cat("its node '", inner->name, "': ", *reason);
      }
    }
    if (row.lower) try_lowering(node, values);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace reprise
