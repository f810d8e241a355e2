// If, Loop and Scan. An If is inlined by `lower`. The other two become the one form of Loop that
// the runtime drives: every input is present, each of the body's outputs is
// made by a node of its own, and the stacked outputs have elements of whole words.
#include <algorithm>
#include <ranges>
#include <utility>

#include "ops/compose.h"
#include "ops/foreign/sequence_operators.h"
#include "ops/table.h"

namespace reprise {
namespace {

using Integers = std::vector<int64_t>;

int64_t nth(const Integers& values, size_t position) {
  return position < values.size() ? values[position] : 0;
}

/// Whether the body hands its condition on as it got it, or says a constant yes, so that it need
/// not be read back.
bool keeps_condition(const Subgraph& body, const ValueTable& values) {
  ValueId condition = body.outputs[0];
  for (const OnnxNodePtr& node : body.nodes | std::views::reverse) {
    const bool passes = node->domain.empty() && (node->type == "Identity" || node->type == "Cast");
    if (passes && node->outputs[0] == condition &&
        values.at(node->inputs.at(0)).type == DType::boolean)
      condition = node->inputs[0];
  }
  const WeightPtr& constant = values[condition].constant;
  return condition == body.inputs[1] ||
         (constant && constant->bytes() == 1 && constant->data[0] != std::byte{0});
}

/// `axes` and `reversed` say how each stacked output is arranged.
void add_loop(Expansion& e, OnnxNode loop, const Integers& axes = {},
              const Integers& reversed = {}) {
  Subgraph& body = loop.bodies.at("body");
  const size_t carried = loop.inputs.size() - 2;
  require(body.inputs.size() == carried + 2 &&
              body.outputs.size() > std::max(carried, loop.outputs.size()),
          "node '", loop.name, "' does not fit its body");
  loop.attributes = {{"keeps_condition", int64_t{keeps_condition(body, e.values())}},
                     {"joined", attribute<Integers>(loop, kJoinedOutputs)}};
  if (loop.inputs[0] == kAbsent) loop.inputs[0] = e.constant(DType::i64, INT64_MAX);
  if (loop.inputs[1] == kAbsent) loop.inputs[1] = e.constant(DType::boolean, 1);

  Expansion inside(e.original(), e.values(), body.nodes);
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    const OnnxValue made = e.values()[body.outputs[i]];
    const bool widens = i > carried && bits(*made.type) < 32;
    const ValueId own =
        e.value(widens ? (is_float(*made.type) ? DType::f32 : DType::i32) : *made.type, made.shape);
    inside.add(".Convert", {body.outputs[i]}, {own},
               {{"to", static_cast<int64_t>(e.type_of(own))}});
    body.outputs[i] = own;
  }

  const std::vector<ValueId> results = loop.outputs;
  loop.outputs.resize(body.outputs.size() - 1);
  for (size_t i = 0; i < loop.outputs.size(); ++i)
    loop.outputs[i] = e.value(e.type_of(body.outputs[i + 1]));
  const std::vector<ValueId> raw = loop.outputs;
  e.add(std::move(loop));
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] == kAbsent) continue;
    if (i < carried) {
      e.add("Identity", {raw[i]}, {results[i]});
    } else {
      e.add(".Arrange", {raw[i]}, {results[i]},
            {{"axis", nth(axes, i - carried)},
             {"reversed", nth(reversed, i - carried)},
             {"to", static_cast<int64_t>(e.type_of(results[i]))}});
    }
  }
}

void expand_loop(Expansion& e) {
  OnnxNode loop = e.original();
  loop.inputs.resize(std::max<size_t>(loop.inputs.size(), 2), kAbsent);
  add_loop(e, loop);
}

void add_scan(Expansion& e, const OnnxNode& scan) {
  OnnxNode loop = scan;
  Subgraph& body = loop.bodies.at("body");
  const int64_t count = attribute<int64_t>(scan, "num_scan_inputs");
  require(count > 0 && count <= std::ssize(scan.inputs) && body.inputs.size() == scan.inputs.size(),
          "node '", scan.name, "' does not fit its body");
  const std::vector<ValueId> scanned(scan.inputs.end() - count, scan.inputs.end());
  Integers axes = attribute<Integers>(scan, "scan_input_axes");
  axes.resize(count);

  const ValueId length = e.scalar(DType::i64);
  const ValueId step = e.scalar(DType::i64);
  const ValueId condition = e.scalar(DType::boolean);
  e.add(".ScanLength", scanned, {length}, {{"axes", axes}});
  std::vector<OnnxNodePtr> slices;
  Expansion inside(scan, e.values(), slices);
  const size_t states = scan.inputs.size() - count;
  for (size_t i = 0; i < scanned.size(); ++i) {
    inside.add(".ScanStep", {scanned[i], step}, {body.inputs[states + i]},
               {{"axis", axes[i]},
                {"reversed", nth(attribute<Integers>(scan, "scan_input_directions"), i)}});
  }
  body.nodes.insert(body.nodes.begin(), slices.begin(), slices.end());
  body.inputs.resize(states);
  body.inputs.insert(body.inputs.begin(), {step, condition});
  body.outputs.insert(body.outputs.begin(), condition);
  loop.type = "Loop";
  loop.inputs.resize(states);
  loop.inputs.insert(loop.inputs.begin(), {length, kAbsent});
  loop.captures.insert(loop.captures.end(), scanned.begin(), scanned.end());
  add_loop(e, loop, attribute<Integers>(scan, "scan_output_axes"),
           attribute<Integers>(scan, "scan_output_directions"));
}

/// The first Scan has a batch axis, and may have a length for each entry: a Scan within a Scan.
void add_batched_scan(Expansion& e, const OnnxNode& scan) {
  const int64_t count = attribute<int64_t>(scan, "num_scan_inputs");
  require(count > 0 && count < std::ssize(scan.inputs), "node '", scan.name,
          "' does not fit its body");
  OnnxNode outer = scan;
  std::erase(outer.inputs, kAbsent);
  outer.attributes = {{"num_scan_inputs", std::ssize(outer.inputs)}};
  Subgraph& body = outer.bodies.at("body") = {};
  for (const ValueId input : outer.inputs) body.inputs.push_back(e.value(e.type_of(input)));
  Expansion inside(scan, e.values(), body.nodes);

  OnnxNode inner = scan;
  const bool ragged = scan.inputs[0] != kAbsent;
  inner.attributes["scan_input_directions"] = attribute<Integers>(scan, "directions");
  inner.inputs.assign(body.inputs.begin() + (ragged ? 1 : 0), body.inputs.end());
  const size_t states = inner.inputs.size() - count;
  for (size_t i = states; ragged && i < inner.inputs.size(); ++i) {
    const ValueId whole = std::exchange(inner.inputs[i], e.value(e.type_of(inner.inputs[i])));
    inside.add(".ScanCut", {whole, body.inputs[0]}, {inner.inputs[i]});
  }
  inner.outputs = scan.bodies.at("body").outputs;
  for (ValueId& output : inner.outputs) output = e.value(e.type_of(output));
  add_scan(inside, inner);
  body.outputs = inner.outputs;
  for (size_t i = states; ragged && i < body.outputs.size(); ++i) {
    body.outputs[i] = e.value(e.type_of(inner.outputs[i]));
    inside.add(".ScanFill", {inner.outputs[i], body.inputs.back()}, {body.outputs[i]});
  }
  add_scan(e, outer);
}

void expand_scan(Expansion& e) {
  (e.original().version < 9 ? add_batched_scan : add_scan)(e, e.original());
}

Tensor scan_cut(Context& c) {
  require_rank(c[0], 1);
  const Dim length = c.dim(1);
  require(c.symbols().at_most(1, length) && c.symbols().at_most(length, c[0]->dim(0)),
          "the sequence length ", length.hint(), " is out of range");
  return slice(c[0], 0, 0, length);
}

Tensor scan_fill(Context& c) { return framed(c[0], 0, 0, c[1]->dim(0)); }

Tensor scan_length(Context& c) {
  const std::vector<int64_t> axes = c.integers("axes");
  const auto length = [&](size_t i) { return c[i]->dim(resolve_axis(axes[i], c[i]->rank())); };
  for (size_t i = 1; i < axes.size(); ++i) {
    require(c.symbols().equal(length(0), length(i)), "the scanned inputs differ in length");
  }
  return sizes(c.graph(), {}, {length(0)});
}

Tensor scan_step(Context& c) {
  const int axis = resolve_axis(c.integer("axis"), c[0]->rank());
  const Dim step = c.flag("reversed") ? c[0]->dim(axis) - 1 - c.dim(1) : c.dim(1);
  return squeeze(slice(c[0], axis, step, 1), {axis});
}

Tensor convert(Context& c) { return cast(c[0], static_cast<DType>(c.integer("to"))); }

Tensor arrange(Context& c) {
  Tensor x = convert(c);
  if (c.flag("reversed")) x = reversed(x, 0);
  return move_axis(x, 0, resolve_axis(c.integer("axis"), x->rank()));
}

}  // namespace

void add_control_flow_operators(OperatorTable& table) {
  table.add("If", 1, nullptr).reads("else_branch then_branch");
  table.add_expansion("Loop", 1, expand_loop).reads("body");
  table.add_expansion("Scan", 8, expand_scan)
      .reads(
          "body directions num_scan_inputs scan_input_axes scan_input_directions "
          "scan_output_axes scan_output_directions");
  table.add("ScanCut", 1, scan_cut, kInternalDomain);
  table.add("ScanFill", 1, scan_fill, kInternalDomain);
  table.add("ScanLength", 1, scan_length, kInternalDomain);
  table.add("ScanStep", 1, scan_step, kInternalDomain);
  table.add("Convert", 1, convert, kInternalDomain);
  table.add("Arrange", 1, arrange, kInternalDomain);
}

}  // namespace reprise
