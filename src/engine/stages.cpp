#include "engine/stages.h"

#include <algorithm>
#include <unordered_set>

#include "base/contains.h"
#include "base/counters.h"
#include "base/error.h"
#include "base/platform.h"
#include "plan/explain.h"
#include "runtime/loop.h"

namespace reprise {
namespace {

// Each stage walks and keeps all the nodes that are left. So that a long chain of stages does not
// cost the square of its length, what is left after this many is cut into pieces.
constexpr int kMostWholeStages = 32;
constexpr size_t kPieceNodes = 256;

/// Runs one chain of stages after another.
class Sequence final : public Stage {
 public:
  explicit Sequence(std::vector<StagePtr> chains) : chains_(std::move(chains)) {}

  Task run(Frame& frame, StagePtr& next) override {
    for (size_t i = 0; i + 1 < chains_.size(); ++i) co_await run_stages(chains_[i], frame);
    next = chains_.back();
  }

 private:
  std::vector<StagePtr> chains_;
};

StagePtr in_pieces(const Subgraph& whole, const std::shared_ptr<const Compilation>& compilation) {
  std::unordered_set<ValueId> needed(whole.outputs.begin(), whole.outputs.end());
  std::vector<StagePtr> chains;
  for (auto end = whole.nodes.end(); end != whole.nodes.begin();) {
    const auto begin = end - std::min<ptrdiff_t>(end - whole.nodes.begin(), kPieceNodes);
    Subgraph piece = remainder({whole.values}, {begin, end}).value();
    for (const OnnxNodePtr& node : piece.nodes) {
      std::ranges::copy_if(node->outputs, std::back_inserter(piece.outputs),
                           [&](ValueId id) { return needed.contains(id); });
    }
    needed.insert(piece.inputs.begin(), piece.inputs.end());
    chains.push_back(make_stage(piece, compilation));
    end = begin;
  }
  std::ranges::reverse(chains);
  return std::make_shared<Sequence>(std::move(chains));
}

StagePtr stage_for(const std::optional<Subgraph>& subgraph,
                   const std::shared_ptr<const Compilation>& compilation, int earlier) {
  if (!subgraph) return nullptr;
  const bool cuts = earlier >= kMostWholeStages && subgraph->nodes.size() > kPieceNodes;
  return cuts ? in_pieces(*subgraph, compilation) : make_stage(*subgraph, compilation, earlier);
}

StagePtr loop_stage(const Subgraph& subgraph, const std::shared_ptr<const Compilation>& compilation,
                    int earlier) {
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
  const auto declared = [&](ValueId id) {
    const auto& shape = values[id].shape;
    return std::vector<int64_t>(shape && !shape->empty() ? 1 : 0, 1);
  };
  plan.iteration_shape = declared(body.inputs[0]);
  plan.condition_shape = declared(body.inputs[1]);
  plan.keeps_condition = std::get<int64_t>(node.attributes.at("keeps_condition")) != 0;
  plan.joined = attribute<std::vector<int64_t>>(node, "joined");
  if (plan.keeps_condition && body.outputs.size() > 1) body.outputs.erase(body.outputs.begin());
  plan.body = stage_for(remainder(body, body.nodes), compilation, 0);
  plan.next = stage_for(remainder(subgraph, {subgraph.nodes.begin() + 1, subgraph.nodes.end()}),
                        compilation, earlier + 1);
  return make_loop_stage(std::move(plan));
}

CompiledStage compile_stage(const Subgraph& subgraph, StageInputs& inputs,
                            const CompileOptions& options) {
  const Lowered lowered = lower(subgraph, examples_of(inputs));
  CompiledStage compiled{compile(*lowered.graph, options), lowered.outputs, lowered.rest};
  ++counters().programs_compiled;
  return compiled;
}

CompiledStage from_archive(ProgramArchive& archive, const Subgraph& subgraph, StageInputs& inputs,
                           const CompileOptions& options) {
  const auto fits = [&](const Program& program) { return serves(program, inputs); };
  if (auto saved = archive.find(subgraph, fits)) {
    ++counters().programs_loaded;
    return std::move(*saved);
  }
  CompiledStage compiled = compile_stage(subgraph, inputs, options);
  archive.add(subgraph, compiled);
  return compiled;
}

Compiled program_for(const Subgraph& subgraph, StageInputs& inputs,
                     const std::shared_ptr<const Compilation>& compilation, int earlier) {
  CompiledStage compiled =
      !kIsWeb && compilation->archive
          ? from_archive(*compilation->archive, subgraph, inputs, compilation->options)
          : compile_stage(subgraph, inputs, compilation->options);
  if (const Program& program = compiled.program; !kIsWeb && compilation->explain) {
    compilation->explain(
        explain(program, Sizes(*program.symbols, symbol_values(program, inputs).value())));
  }
  return {std::move(compiled.program), std::move(compiled.outputs),
          stage_for(compiled.rest, compilation, earlier + 1)};
}

/// The inputs as the model declares them, with `first` for a dynamic first axis and `other` for
/// any other. Nothing if a rank is unknown.
std::optional<std::vector<DeviceTensor>> declared_inputs(const Subgraph& subgraph, int64_t first,
                                                         int64_t other) {
  std::vector<DeviceTensor> declared;
  for (const ValueId input : subgraph.inputs) {
    const OnnxValue& value = (*subgraph.values)[input];
    if (!value.shape) return std::nullopt;
    std::vector<int64_t> shape = *value.shape;
    if (!shape.empty() && shape[0] == -1) shape[0] = first;
    std::ranges::replace(shape, -1, other);
    declared.push_back({*value.type, std::move(shape)});
  }
  return declared;
}

void upload_likely_weights(const Subgraph& subgraph, const ProgramArchive& archive,
                           Session& session) {
  const auto is_large = [](const OnnxValue& value) {
    return value.constant && value.constant->host_copy;
  };
  if (!session.memory->device()->may_block() || session.memory->has_budget() ||
      std::ranges::none_of(*subgraph.values, is_large))
    return;
  if (auto latest = archive.find(subgraph, [](const Program&) { return true; })) {
    // Only these buffers stay.
    std::erase_if(latest->program.weights,
                  [](const WeightPtr& weight) { return weight->bytes() < kLargeWeight; });
    session.weights.buffers(latest->program.weights);
  }
}

}  // namespace

std::vector<Example> examples_of(StageInputs& inputs) {
  std::vector<Example> examples;
  for (const DeviceTensor& tensor : inputs.tensors()) {
    examples.push_back({tensor.type, tensor.shape,
                        [&inputs, number = examples.size()] { return inputs.data(number); }});
  }
  return examples;
}

StagePtr make_stage(const Subgraph& subgraph, const std::shared_ptr<const Compilation>& compilation,
                    int earlier) {
  if (is_loop(*subgraph.nodes[0])) return loop_stage(subgraph, compilation, earlier);
  const auto compile = [subgraph, compilation, earlier](StageInputs& inputs) {
    return program_for(subgraph, inputs, compilation, earlier);
  };
  if (!compilation->options.narrows)
    return std::make_shared<ProgramStage>(subgraph.inputs, compile);
  // The archive holds the Programs of one set of options.
  const auto in_f32 =
      std::make_shared<Compilation>(Compilation{compilation->options, compilation->explain});
  in_f32->options.narrows = false;
  return std::make_shared<ProgramStage>(subgraph.inputs, compile,
                                        make_stage(subgraph, in_f32, earlier));
}

void prepare_stage(const Subgraph& subgraph, Stage& first, const Compilation& compilation,
                   Session& session) {
  auto* stage = dynamic_cast<ProgramStage*>(&first);
  if (stage == nullptr) return;
  auto declared = declared_inputs(subgraph, -1, -1);
  if (!declared ||
      std::ranges::any_of(*declared, [](const DeviceTensor& x) { return contains(x.shape, -1); })) {
    if (!kIsWeb && compilation.archive)
      upload_likely_weights(subgraph, *compilation.archive, session);
    return;
  }
  StageInputs inputs(std::move(*declared));
  try {
    stage->prepare(session, inputs);
  } catch (const Unread&) {  // NOLINT(bugprone-empty-catch): the first run compiles it
  } catch (const Error& error) {
    // Declared shapes can be wrong. If the real ones do not fit either, the run says so.
    if (error.fault() != Fault::invalid) throw;
  }
}

void compile_for_guesses(const Subgraph& subgraph, const Compilation& compilation) {
  if (is_loop(*subgraph.nodes[0])) return;
  // A Program for a batch often serves one too. The side of a picture must halve several times.
  for (const auto& [first, other] : {std::pair(16, 128), std::pair(1, 128)}) {
    auto declared = declared_inputs(subgraph, first, other);
    if (!declared) return;
    StageInputs inputs(std::move(*declared));
    try {
      from_archive(*compilation.archive, subgraph, inputs, compilation.options);
    } catch (const Unread&) {
      return;
    } catch (const Error& error) {
      if (error.fault() == Fault::internal) throw;
    }
  }
}

}  // namespace reprise
