#include "ops/signature.h"

#include "base/contains.h"
#include "base/error.h"
#include "base/parse.h"

namespace reprise {

Signature& Signature::add(std::string_view names, const std::vector<Attribute>& values) {
  while (!names.empty()) attributes_.emplace(take_until(names, ' '), values);
  return *this;
}

Signature& Signature::reads(std::string_view names) { return add(names, {}); }

Signature& Signature::flags(std::string_view names) { return add(names, {int64_t{0}, int64_t{1}}); }

Signature& Signature::choice(std::string_view name, std::string_view values) {
  std::vector<Attribute> known;
  while (!values.empty()) known.emplace_back(std::string(take_until(values, ' ')));
  return add(name, known);
}

Signature& Signature::inputs(size_t count) {
  inputs_ = count;
  return *this;
}

void Signature::check(const OnnxNode& node) const {
  for (size_t input = inputs_; input < node.inputs.size(); ++input)
    support_only(node.inputs[input] == kAbsent, "the device does not know input ", input, " of ",
                 node.type);
  for (const auto& [name, value] : node.attributes) {
    // ONNX leaves these to tools, for notes of their own.
    if (name.starts_with("__")) continue;
    const auto known = attributes_.find(name);
    support_only(known != attributes_.end(), "the device does not know the attribute ", name,
                 " of ", node.type);
    support_only(known->second.empty() || contains(known->second, value),
                 "the device does not know this value of ", name);
  }
}

}  // namespace reprise
