#include "ops/foreign/float64.h"

#include <algorithm>
#include <array>

#include "base/contains.h"
#include "ops/foreign/float64_arithmetic.h"

namespace reprise {
namespace {

constexpr auto kFloat64 = Foreign::Kind::float64;

/// These never look at an element.
constexpr auto kMovements = std::to_array<std::string_view>(
    {"Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape",
     "Shape", "Size", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"});

void require_small(const Replacement& r, ValueId id) {
  const OnnxValue& value = r.values()[id];
  support_only(is_small(value), "'", value.name,
               "' is float64, in which the device computes at most ", kSmallTensor,
               " values of a fixed shape, and node '", r.original().name, "' may have more");
}

}  // namespace

void Float64Rewrite::replace(Replacement& r) {
  const OnnxNode& node = r.original();
  if (r.is("Cast")) return convert(r);
  if (node.domain.empty() && contains(kMovements, node.type)) return move(r);
  const auto is_wide = [&](ValueId id) { return r.holds(id, kFloat64); };
  if (!node.domain.empty() || !node.attributes.empty() ||
      !is_float64_operation(node.type, node.inputs.size()))
    r.decline();

  require_small(r, r.output());
  std::vector<ValueId> operands;
  for (const ValueId input : node.inputs) {
    // The exponent of Pow has a type of its own.
    if (is_wide(input)) {
      operands.push_back(on_host(r, input));
    } else {
      operands.push_back(r.value(DType::i64, r.values().at(input).shape));
      r.add_own("ToFloat64", {input}, operands.back());
    }
  }
  support_only(is_wide(node.inputs[0]), "the base of node '", node.name, "' is not float64");
  const ValueId result =
      is_wide(r.output()) ? stand_ins_.define(r.values(), r.output()) : r.output();
  r.add_own("InFloat64", operands, result, {{"operation", node.type}});
}

void Float64Rewrite::move(Replacement& r) {
  OnnxNode node = r.original();
  bool varies = false;
  for (ValueId& input : node.inputs) {
    if (r.holds(input, kFloat64)) {
      varies = varies || looked_up_.contains(input) || !is_small(r.values()[input]);
      input = stand_ins_.of(r, input);
    } else if (input != kAbsent && !r.is("Where")) {
      varies = varies || !r.values()[input].constant;
    }
  }
  for (ValueId& output : node.outputs) {
    if (!r.holds(output, kFloat64)) continue;
    if (varies) looked_up_.insert(output);
    output = stand_ins_.define(r.values(), output);
  }
  r.add(std::move(node));
}

void Float64Rewrite::convert(Replacement& r) {
  const ValueId from = r.input(0);
  if (!r.holds(from, kFloat64)) {
    require_small(r, r.output());
    return r.add_own("ToFloat64", {from}, stand_ins_.define(r.values(), r.output()));
  }
  if (r.holds(r.output(), kFloat64)) {
    if (looked_up_.contains(from)) looked_up_.insert(r.output());
    const ValueId bits = stand_ins_.of(r, from);
    return r.add("Identity", {bits}, {stand_ins_.define(r.values(), r.output())});
  }
  const std::optional<DType> to = r.values()[r.output()].type;
  const Attributes attributes{{"to", r.integer("to")}};
  if (to && is_float(*to) && (looked_up_.contains(from) || !is_small(r.values()[from])))
    return r.add_own("NarrowFloat64", {stand_ins_.of(r, from)}, r.output(), attributes);
  r.add_own("FromFloat64", {on_host(r, from)}, r.output(), attributes);
}

ValueId Float64Rewrite::on_host(Replacement& r, ValueId foreign) {
  require_small(r, foreign);
  if (looked_up_.contains(foreign)) r.decline(foreign);
  return stand_ins_.of(r, foreign);
}

}  // namespace reprise
