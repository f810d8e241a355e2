#include "provider/stages.h"

#include <algorithm>

#include "base/error.h"
#include "ops/lower.h"
#include "runtime/loop.h"

namespace reprise {
namespace {

/// An input's values decide a size, and there is no run yet.
struct AwaitsRun {};

StagePtr stage_for(const std::optional<Subgraph>& subgraph,
                   const std::shared_ptr<const Compilation>& compilation) {
  return subgraph ? make_stage(*subgraph, compilation) : nullptr;
}

StagePtr loop_stage(const Subgraph& subgraph,
                    const std::shared_ptr<const Compilation>& compilation) {
  const ValueTable& values = *subgraph.values;
  const OnnxNode& node = *subgraph.nodes[0];
  Subgraph body = node.bodies.at("body");
  body.values = subgraph.values;
  LoopPlan plan{node.name, node.inputs, node.outputs, body.inputs, body.outputs};
  for (const ValueId input : node.inputs) {
    if (values[input].constant) plan.constants.emplace(input, values[input].constant);
  }
  for (size_t i = node.inputs.size() - 1; i < body.outputs.size(); ++i) {
    const OnnxValue& value = values[body.outputs[i]];
    std::vector<int64_t> shape = value.shape.value_or(std::vector<int64_t>());
    std::ranges::replace(shape, -1, 0);
    shape.insert(shape.begin(), 0);
    plan.stacked_if_empty.push_back({*value.type, shape});
  }
  plan.keeps_condition = std::get<int64_t>(node.attributes.at("keeps_condition")) != 0;
  plan.body = stage_for(remainder(body, body.nodes), compilation);
  plan.next = stage_for(remainder(subgraph, {subgraph.nodes.begin() + 1, subgraph.nodes.end()}),
                        compilation);
  return make_loop_stage(std::move(plan));
}

Compiled compile_stage(const Subgraph& subgraph, StageInputs& inputs,
                       const std::shared_ptr<const Compilation>& compilation) {
  std::vector<Example> examples;
  for (const DeviceTensor& tensor : inputs.tensors()) {
    examples.push_back({tensor.type, tensor.shape, [&inputs, &tensor, number = examples.size()] {
                          if (!tensor.allocation) throw AwaitsRun{};
                          return inputs.data(number);
                        }});
  }
  const Lowered lowered = lower(subgraph, examples);
  Compiled compiled{compile(*lowered.graph, compilation->options), lowered.outputs,
                    stage_for(lowered.rest, compilation)};
  if (const Program& program = compiled.program; compilation->explain) {
    compilation->explain(
        explain(program, Sizes(*program.symbols, symbol_values(program, inputs).value())));
  }
  return compiled;
}

}  // namespace

StagePtr make_stage(const Subgraph& subgraph,
                    const std::shared_ptr<const Compilation>& compilation) {
  if (is_loop(*subgraph.nodes[0])) return loop_stage(subgraph, compilation);
  return std::make_shared<ProgramStage>(subgraph.inputs,
                                        [subgraph, compilation](StageInputs& inputs) {
                                          return compile_stage(subgraph, inputs, compilation);
                                        });
}

void compile_if_static(const Subgraph& subgraph, Stage& first, Session& session) {
  auto* stage = dynamic_cast<ProgramStage*>(&first);
  std::vector<DeviceTensor> declared;
  for (const ValueId input : subgraph.inputs) {
    const OnnxValue& value = (*subgraph.values)[input];
    if (stage == nullptr || !value.shape || std::ranges::count(*value.shape, -1) > 0) return;
    declared.push_back({*value.type, *value.shape});
  }
  StageInputs inputs(std::move(declared));
  try {
    if (stage != nullptr) stage->prepare(session, inputs);
  } catch (const AwaitsRun&) {  // NOLINT(bugprone-empty-catch): the first run compiles it
  } catch (const Error& error) {
    // Declared shapes can be wrong. If the real ones do not fit either, the run says so.
    if (error.fault() != Fault::invalid) throw;
  }
}

}  // namespace reprise
