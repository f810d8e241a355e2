// A Graph as text, as `reprise explain --ir` shows it.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "ir/graph.h"

namespace reprise {
namespace {

std::string name_of(Tensor tensor) { return cat('%', tensor->id); }

template <class Enum>
const char* nth(Enum value, std::initializer_list<const char*> names) {
  return names.begin()[static_cast<size_t>(value)];
}

/// A primitive's attributes, each after a space.
struct Details {
  DType type;

  std::string operator()(const auto&) const { return ""; }
  std::string operator()(const prim::Input& p) const { return cat(' ', p.number); }
  std::string operator()(const prim::Fill& p) const {
    return is_float(type) ? cat(' ', p.value.real) : cat(' ', p.value.integer);
  }
  std::string operator()(const prim::Sizes& p) const { return cat(' ', p.elements); }
  std::string operator()(const prim::Iota& p) const { return cat(" [", p.expression, ']'); }
  std::string operator()(const prim::Transpose& p) const { return cat(" axes=", p.order); }
  std::string operator()(const prim::View& p) const { return cat(' ', p.source); }
  std::string operator()(const prim::Gather& p) const {
    return cat(" axes=", p.axes, ' ', p.source, nth(p.bounds, {" checked", " natural", ""}));
  }
  std::string operator()(const prim::Pad& p) const { return cat(' ', p.before, (*this)(p.filler)); }
  std::string operator()(const prim::Concat& p) const { return cat(" axis=", p.axis); }
  std::string operator()(const prim::Dequantize& p) const {
    return cat(" bits=", p.bits, " block=", p.block, p.takes_bytes ? " takes_bytes" : "");
  }
  std::string operator()(const prim::MatMul& p) const { return p.ieee ? " ieee" : ""; }
  std::string operator()(const prim::Copy& p) const {
    return nth(p.purpose, {" output", " materialize", " workspace"});
  }
  std::string operator()(const prim::Update& p) const { return cat(" axis=", p.axis); }
  std::string operator()(const prim::Reduce& p) const { return cat(' ', p.reduction); }
  std::string operator()(const prim::Softmax& p) const { return p.logarithm ? " logarithm" : ""; }
  std::string operator()(const prim::Normalize& p) const {
    return cat(' ', p.epsilon, p.centred ? " centred" : "");
  }
  std::string operator()(const prim::Attention& p) const {
    return nth(p.masked_rows, {"", " zero_if_nan", " zero_if_fully_masked"});
  }
  std::string operator()(const prim::Scan& p) const { return cat(' ', p.op); }
  std::string operator()(const prim::Merge& p) const {
    return cat(' ', p.runs, " runs of ", p.run_length, " kept=", p.kept,
               p.descending ? " descending" : "");
  }
  std::string operator()(const prim::Suppress& p) const { return cat(" most_kept=", p.most_kept); }
};

}  // namespace

std::string to_string(Reduction reduction) {
  return nth(reduction, {"sum", "mean", "product", "min", "max", "arg_min", "arg_max"});
}

std::string to_string(Primitive primitive) {
  constexpr std::array kNames{
      "input",       "constant", "fill",       "sizes",     "index",   "placeholder",
      "elementwise", "reshape",  "transpose",  "broadcast", "view",    "gather",
      "pad",         "concat",   "dequantize", "pack",      "copy",    "update",
      "reduce",      "softmax",  "normalize",  "matmul",    "stencil", "attention",
      "scan",        "merge",    "search",     "suppress",  "recur",   "linear_attention"};
  static_assert(kNames.size() == std::variant_size_v<Operation>);
  return kNames[static_cast<size_t>(primitive)];
}

std::string to_string(const Node& node) {
  std::vector<std::string> inputs(node.inputs.size());
  std::ranges::transform(node.inputs, inputs.begin(), name_of);
  return cat('%', node.id, ": ", node.type, node.shape, " = ",
             node.is(Primitive::elementwise) ? to_string(node.op()) : to_string(node.primitive()),
             '(', join(inputs, ", "), ')', std::visit(Details{node.type}, node.operation));
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const Tensor node : graph.live_nodes()) text += to_string(*node) + '\n';
  std::vector<std::string> outputs(graph.outputs.size());
  std::ranges::transform(graph.outputs, outputs.begin(), name_of);
  return cat(text, "return ", join(outputs, ", "), '\n');
}

std::string label(Tensor x) {
  if (x->origins.empty()) {
    const std::string name = to_string(x->primitive());
    return cat(name.find_first_of("aeiou") == 0 ? "an " : "a ", name);
  }
  const GraphInfo::Operator& source = x->graph->info()->operators[x->origins.back()];
  return cat('\'', source.name, "' (", source.type, ')');
}

}  // namespace reprise
