// The graph's printer and verifier.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "ir/graph.h"

namespace reprise {
namespace {

std::string name_of(Tensor tensor) { return cat('%', tensor->id); }

std::string details(const Node& node) {
  constexpr std::array kReductions{"sum", "mean", "product", "min", "max", "arg_min", "arg_max"};
  std::string text;
  if (node.is(Primitive::input) || node.is(Primitive::copy)) text += cat(' ', node.number);
  if (node.is(Primitive::reduce))
    text += cat(' ', kReductions[static_cast<size_t>(node.reduction)]);
  if (node.is(Primitive::scan)) text += cat(' ', node.op);
  if (!node.axes.empty()) text += cat(" axes=", node.axes);
  if (!node.dims.empty()) text += cat(' ', node.dims);
  if (node.is(Primitive::fill) || node.is(Primitive::pad) || node.is(Primitive::normalize)) {
    text += is_float(node.type) ? cat(' ', node.scalar.real) : cat(' ', node.scalar.integer);
  }
  return node.flag ? text + " flag" : text;
}

std::string to_string(const Node& node) {
  std::vector<std::string> inputs(node.inputs.size());
  std::ranges::transform(node.inputs, inputs.begin(), name_of);
  return cat('%', node.id, ": ", node.type, node.shape, " = ",
             node.is(Primitive::elementwise) ? to_string(node.op) : to_string(node.primitive), '(',
             join(inputs, ", "), ')', details(node));
}

bool fits(const Node& node) {
  if (node.empty() || is_source(node.primitive)) return node.is(Primitive::fill) || !node.empty();
  if (std::ranges::any_of(node.inputs, [](Tensor input) { return input->empty(); })) return false;
  const auto alike = [](const Shape& a, const Shape& b) { return hints(a) == hints(b); };
  const auto has_this_shape = [&](Tensor input) { return alike(input->shape, node.shape); };
  const Tensor first = node.inputs.at(0);
  const Shape rows = part(first->shape, 0, -1);
  switch (node.primitive) {
    case Primitive::reshape:
      return first->count().hint() == node.count().hint();
    case Primitive::transpose:
      return node.axes.size() == first->shape.size();
    case Primitive::broadcast:
    case Primitive::concat:
      return first->rank() == node.rank();
    case Primitive::gather:
      if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), has_this_shape)) return false;
      [[fallthrough]];
    case Primitive::view:
    case Primitive::pad:
      return node.dims.size() == first->shape.size();
    case Primitive::dequantize:
      return alike(rows, part(node.shape, 0, -1)) &&
             alike(node.inputs[1]->shape, node.inputs[2]->shape);
    case Primitive::update:
      return first->is(Primitive::copy) && has_this_shape(first) &&
             alike(node.inputs[1]->shape, node.inputs[2]->shape);
    case Primitive::reduce:
      return alike(joined(rows, {1}), node.shape);
    case Primitive::stencil:
      return alike(rows, node.shape) && alike(first->shape, node.inputs[1]->shape);
    case Primitive::matmul:
      return alike(joined(rows, {node.dim(-1)}), node.shape) &&
             alike(node.inputs[1]->shape,
                   joined(part(rows, 0, -1), {first->dim(-1), node.dim(-1)}));
    case Primitive::attention:
      return alike(joined(rows, {node.inputs[2]->dim(-1)}), node.shape);
    case Primitive::merge:
      return alike(part(rows, 0, -1), part(node.shape, 0, -1)) &&
             alike(part(node.inputs[1]->shape, 0, -1), part(node.shape, 0, -1));
    case Primitive::search:
      return alike(rows, part(node.shape, 0, -1)) && has_this_shape(node.inputs[1]);
    case Primitive::suppress:
      return alike(rows, node.shape) && has_this_shape(node.inputs[1]);
    default:
      return std::ranges::all_of(node.inputs, has_this_shape);
  }
}

}  // namespace

std::string to_string(Primitive primitive) {
  constexpr std::array kNames{
      "input",      "constant",  "fill",      "sizes",  "index",   "scores",    "elementwise",
      "reshape",    "transpose", "broadcast", "view",   "gather",  "pad",       "concat",
      "dequantize", "copy",      "update",    "reduce", "softmax", "normalize", "matmul",
      "stencil",    "attention", "scan",      "merge",  "search",  "suppress"};
  static_assert(kNames.size() == static_cast<size_t>(Primitive::suppress) + 1);
  return kNames[static_cast<size_t>(primitive)];
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const Tensor node : graph.live_nodes()) text += to_string(*node) + '\n';
  std::vector<std::string> outputs(graph.outputs.size());
  std::ranges::transform(graph.outputs, outputs.begin(), name_of);
  return cat(text, "return ", join(outputs, ", "), '\n');
}

void verify(const Graph& graph) {
  for (const Tensor node : graph.live_nodes()) {
    if (!fits(*node)) fail(Fault::internal, "the inputs do not fit ", to_string(*node));
  }
}

}  // namespace reprise
