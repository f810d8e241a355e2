#include "engine/chunked_prompts.h"

#include <algorithm>
#include <array>

#include "base/contains.h"
#include "ops/llm/chunking.h"

namespace reprise {
namespace {

/// Some tokens of a tensor, which lie in a run of bytes for each position on the axes before.
class Piece {
 public:
  Piece(DeviceTensor whole, int axis, int64_t first, int64_t count)
      : whole_(std::move(whole)),
        tensor_(whole_),
        runs_(element_count(std::span(whole_.shape).first(axis))) {
    tensor_.shape[axis] = count;
    start_ =
        byte_size(whole_.type, first * element_count(std::span(whole_.shape).subspan(axis + 1)));
    tensor_.offset += start_;
  }

  /// It lies in the whole if it can.
  const DeviceTensor& place(const std::shared_ptr<Memory>& memory) {
    if (runs_ > 1) tensor_ = DeviceTensor::allocate(memory, tensor_.type, tensor_.shape);
    return tensor_;
  }
  // Either comes after `place`.
  void take() const { copy(false); }
  void put_back() const { copy(true); }

 private:
  void copy(bool back) const {
    for (int64_t run = 0; runs_ > 1 && tensor_.bytes() > 0 && run < runs_; ++run) {
      const int64_t bytes = tensor_.bytes() / runs_;
      const Location own{tensor_.allocation, run * bytes};
      const Location outer{whole_.allocation,
                           whole_.offset + whole_.bytes() / runs_ * run + start_};
      copy_bytes(back ? own : outer, back ? outer : own, bytes);
    }
  }

  DeviceTensor whole_;
  DeviceTensor tensor_;
  int64_t runs_;
  int64_t start_;
};

class ChunkedPrompts final : public Stage {
 public:
  ChunkedPrompts(StagePtr whole, Subgraph subgraph, std::vector<ValueId> prompt, ValueId place,
                 const std::shared_ptr<const Compilation>& compilation)
      : whole_(std::move(whole)),
        subgraph_(std::move(subgraph)),
        prompt_(std::move(prompt)),
        place_(place),
        most_(compilation->chunk_tokens / kChunkGranule * kChunkGranule),
        chunk_(make_stage(for_chunks(subgraph_, place), compilation)) {}

  Task run(Frame& frame, StagePtr& next) override {
    next = whole_;
    if (!std::ranges::all_of(prompt_, [&](ValueId id) { return is_long(id, frame); })) co_return;
    StageInputs inputs(frame.tensors(subgraph_.inputs));
    std::shared_ptr<const Plan> plan;
    const std::function<Task()> find = [&] { return find_plan(inputs, frame.run, plan); };
    co_await inputs.reading_as_needed(find);
    if (!plan->chunking.obstacle.empty()) co_return;
    const auto& [input, axis] = *plan->chunking.inputs.begin();
    const int64_t tokens = frame.values.at(input).shape[axis];
    const std::vector<int64_t> counts = chunks_of(tokens);
    if (counts.size() == 1 || !allows(*plan, inputs, counts)) co_return;

    next = nullptr;
    int64_t first = 0;
    for (const int64_t count : counts) {
      co_await run_chunk(plan->chunking, frame, first, count, tokens);
      first += count;
    }
  }

 private:
  struct Plan {
    Chunking chunking;
    Program guarded;  ///< with nothing but the inputs and their guards
  };

  bool is_long(ValueId id, const Frame& frame) const {
    const std::vector<int64_t>& declared = (*subgraph_.values)[id].shape.value();
    const std::vector<int64_t>& actual = frame.values.at(id).shape;
    const size_t after = std::find(declared.rbegin(), declared.rend(), -1) - declared.rbegin();
    return actual.size() == declared.size() && actual[actual.size() - 1 - after] > most_;
  }

  Task find_plan(StageInputs& inputs, Run& run, std::shared_ptr<const Plan>& found) {
    const std::lock_guard lock(mutex_);
    const auto known = std::ranges::find_if(
        plans_, [&](const auto& plan) { return serves(plan->guarded, inputs); });
    if (known != plans_.end()) {
      found = *known;
      co_return;
    }
    const auto plan = std::make_shared<Plan>(find_chunking(subgraph_, examples_of(inputs)));
    const GraphInfo& info = *plan->chunking.info;
    plan->guarded = {info.symbols, info.symbol_sources};
    for (const auto& [type, shape] : info.inputs) plan->guarded.inputs.push_back({type, shape});
    if (!plan->chunking.obstacle.empty())
      run.trace().tracer.explain(cat("a long prompt runs whole: ", plan->chunking.obstacle));
    if (plans_.size() == ProgramStage::kMostPrograms) plans_.erase(plans_.begin());
    found = plans_.emplace_back(plan);
  }

  std::vector<int64_t> chunks_of(int64_t tokens) const {
    std::vector<int64_t> counts;
    while (tokens > most_)
      tokens -= counts.emplace_back(tokens - most_ < kChunkGranule ? most_ - kChunkGranule : most_);
    counts.push_back(tokens);
    return counts;
  }

  static bool allows(const Plan& plan, StageInputs& inputs, std::span<const int64_t> counts) {
    std::vector<int64_t> values = symbol_values(plan.guarded, inputs).value();
    const Sizes whole(*plan.guarded.symbols, values);
    // A copy on the device starts at a word.
    const auto is_in_words = [&](const Chunking::Runs& runs) {
      return whole(runs.count) == 1 || whole(runs.bits) % 32 == 0;
    };
    const auto is_like_whole = [&](int64_t count) {
      for (const size_t symbol : plan.chunking.token_symbols) values[symbol] = count;
      const Sizes chunk(*plan.guarded.symbols, values);
      return std::ranges::all_of(plan.chunking.guards,
                                 [&](const Guard& guard) { return chunk.holds(guard); });
    };
    return std::ranges::all_of(plan.chunking.runs, is_in_words) &&
           std::ranges::all_of(counts, is_like_whole);
  }

  Task run_chunk(const Chunking& chunking, Frame& outer, int64_t first, int64_t count,
                 int64_t tokens) const {
    const std::shared_ptr<Memory>& memory = outer.run.session().memory;
    Frame frame{outer.run};
    for (const ValueId id : subgraph_.inputs) frame.values[id] = outer.values.at(id);
    for (const auto& [id, axis] : chunking.inputs) {
      Piece piece(outer.values.at(id), axis, first, count);
      frame.values[id] = piece.place(memory);
      piece.take();
    }
    for (const auto& [present, past] : chunking.past_of) {
      if (first > 0) frame.values[past] = outer.values.at(present);
    }
    const std::array place{static_cast<int32_t>(first + 1), static_cast<int32_t>(tokens)};
    frame.values[place_] = DeviceTensor::allocate(memory, DType::i32, {2});
    frame.values[place_].allocation->upload(0, std::as_bytes(std::span(place)));

    std::vector<Piece> pieces;
    frame.destination = [&](int id, DType type,
                            std::vector<int64_t> shape) -> std::optional<DeviceTensor> {
      if (!contains(subgraph_.outputs, id)) return std::nullopt;
      const auto cut = chunking.outputs.find(id);
      if (cut != chunking.outputs.end()) shape.at(cut->second) = tokens;
      const DeviceTensor& whole = whole_output(chunking, outer, id, type, shape);
      if (cut == chunking.outputs.end()) return whole;
      return pieces.emplace_back(whole, cut->second, first, count).place(memory);
    };
    co_await run_stages(chunk_, frame);
    for (const Piece& piece : pieces) piece.put_back();
  }

  /// Later chunks read the inputs again, so only a present may lie on one, and only on its past.
  const DeviceTensor& whole_output(const Chunking& chunking, Frame& outer, ValueId id, DType type,
                                   const std::vector<int64_t>& shape) const {
    if (const auto known = outer.values.find(id); known != outer.values.end()) {
      ensure(known->second.shape == shape, "the chunks of a prompt disagree on an output's shape");
      return known->second;
    }
    const auto past = chunking.past_of.find(id);
    outer.may_overwrite = past == chunking.past_of.end() ? kAbsent : past->second;
    return outer.define(id, type, shape);
  }

  StagePtr whole_;
  Subgraph subgraph_;
  std::vector<ValueId> prompt_;
  ValueId place_;
  int64_t most_;
  StagePtr chunk_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const Plan>> plans_;
};

}  // namespace

StagePtr with_chunked_prompts(StagePtr whole, const Subgraph& subgraph, ValueTable& table,
                              const std::shared_ptr<const Compilation>& compilation) {
  std::vector<ValueId> prompt = prompt_inputs(subgraph);
  if (compilation->chunk_tokens == 0 || prompt.empty()) return whole;
  table.push_back({"place of the chunk", DType::i32, std::vector<int64_t>{2}});
  return std::make_shared<ChunkedPrompts>(std::move(whole), subgraph, std::move(prompt),
                                          static_cast<ValueId>(table.size()) - 1, compilation);
}

}  // namespace reprise
