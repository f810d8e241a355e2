#include "engine/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "base/platform.h"
#include "engine/chunked_prompts.h"
#include "ops/desugar.h"

namespace reprise {
namespace {

void copy(const DeviceTensor& from, const DeviceTensor& to) {
  copy_bytes({from.allocation, from.offset}, {to.allocation, to.offset}, from.bytes());
}

void end_loans(const ValueTable& values) {
  std::vector<HostCopy*> copies;
  for (const OnnxValue& value : values) {
    if (value.constant && value.constant->host_copy)
      copies.push_back(value.constant->host_copy.get());
  }
  parallel_for(copies.size(), [&](size_t i) { copies[i]->end_loan(); });
}

}  // namespace

Model::Model(Subgraph subgraph, ValueTable& table, Session& session,
             const std::shared_ptr<const Compilation>& compilation)
    : compilation_(compilation), inputs_(subgraph.inputs) {
  sort_nodes(subgraph.nodes);
  desugar(subgraph, table);
  for (size_t i = 0; i < subgraph.outputs.size(); ++i) output_numbers_[subgraph.outputs[i]] = i;
  for (ValueId& input : inputs_) {
    if (input != kAbsent && table[input].constant) input = kAbsent;
  }
  whole_ = remainder(subgraph, subgraph.nodes).value();
  first_ = make_stage(whole_, compilation);
  prepare_stage(whole_, *first_, *compilation, session);
  first_ = with_chunked_prompts(first_, whole_, table, compilation);
  // WebAssembly's memory may be smaller than the model.
  if (!kIsWeb) end_loans(table);
  keep_programs();
}

void Model::compile_ahead() const {
  compile_for_guesses(whole_, *compilation_);
  keep_programs();
}

void Model::keep_programs() const {
  if (compilation_->keep && compilation_->archive->take_change())
    compilation_->keep(*compilation_->archive);
}

Task Model::run(Run& run, std::span<const DeviceTensor> inputs, Destination destination) const {
  require(inputs.size() == inputs_.size(), "the model has ", inputs_.size(), " inputs, not ",
          inputs.size());
  std::shared_ptr<const void> under_way;
  if (Session& session = run.session(); !session.memory->device()->may_block()) {
    require(session.only_run.expired(), "the session's last run has not ended");
    session.only_run = under_way = std::make_shared<bool>();
  }
  Frame frame{run};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!reads(i)) continue;
    DeviceTensor& input = frame.values[inputs_[i]] = inputs[i];
    if (input.offset % 4 == 0) continue;
    input = DeviceTensor::allocate(run.session().memory, input.type, input.shape);
    copy(inputs[i], input);
  }
  const auto overwrites_input = [&](const DeviceTensor& output) {
    return std::ranges::any_of(inputs_, [&](ValueId id) {
      const auto input = frame.values.find(id);
      return id != frame.may_overwrite && input != frame.values.end() &&
             overlap(input->second, output);
    });
  };
  // An output is computed elsewhere and copied in if it shares a word with its neighbours, or lies
  // on an input that a later stage may read.
  std::vector<std::pair<ValueId, DeviceTensor>> ragged;
  frame.destination = [&](int value, DType type,
                          const std::vector<int64_t>& shape) -> std::optional<DeviceTensor> {
    const auto number = output_numbers_.find(value);
    if (number == output_numbers_.end()) return std::nullopt;
    DeviceTensor output = destination(number->second, type, shape);
    if (!output.allocation || (output.allocation->owns_words(output.offset, output.bytes()) &&
                               (frame.in_last_stage || !overwrites_input(output))))
      return output;
    ragged.emplace_back(value, std::move(output));
    return std::nullopt;
  };
  co_await run_stages(first_, frame);
  for (const auto& [value, output] : ragged) copy(frame.values.at(value), output);
  keep_programs();
}

}  // namespace reprise
