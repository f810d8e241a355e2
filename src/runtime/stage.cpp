#include "runtime/stage.h"

#include <algorithm>
#include <utility>

#include "base/contains.h"
#include "base/error.h"

namespace reprise {
namespace {

Steps& located(LoopSteps& loop, const std::vector<int>& inputs, const std::vector<int>& outputs) {
  const auto position = [](const std::vector<int>& values, int value) {
    return static_cast<size_t>(std::ranges::find(values, value) - values.begin());
  };
  Steps& steps = loop.steps;
  if (contains(inputs, loop.iteration)) steps.iteration = position(inputs, loop.iteration);
  for (size_t i = 0; i < loop.results.size(); ++i) {
    const size_t output = position(outputs, loop.results[i]);
    if (i >= loop.carried.size()) {
      steps.stacked.push_back(output);
    } else if (contains(inputs, loop.carried[i])) {
      steps.carried.emplace_back(output, position(inputs, loop.carried[i]));
    }
  }
  return steps;
}

}  // namespace

std::vector<DeviceTensor> Frame::tensors(const std::vector<int>& numbers) const {
  std::vector<DeviceTensor> found(numbers.size());
  std::ranges::transform(numbers, found.begin(), [&](int value) { return values.at(value); });
  return found;
}

const DeviceTensor& Frame::define(int value, DType type, const std::vector<int64_t>& shape) {
  std::optional<DeviceTensor> given = destination(value, type, shape);
  return values[value] =
             given ? std::move(*given) : DeviceTensor::allocate(run.session().memory, type, shape);
}

Task run_stages(StagePtr first, Frame& frame) {
  ++frame.open_chains;
  while (const StagePtr stage = std::exchange(first, nullptr)) co_await stage->run(frame, first);
  --frame.open_chains;
}

std::span<const std::byte> StageInputs::data(size_t input) {
  if (data_[input]) return *data_[input];
  if (!tensors_[input].allocation && tensors_[input].bytes() > 0) throw Unread();
  if (!reading_.emplace(tensors_[input].read(data_[input])).has_ended()) throw Unread();
  reading_->get();
  return *data_[input];
}

Task StageInputs::reading_as_needed(const std::function<Task()>& attempt) {
  for (;;) {
    try {
      co_await attempt();
      co_return;
    } catch (const Unread&) {  // NOLINT(bugprone-empty-catch): a handler cannot wait
    }
    const Task reading = std::move(*reading_);
    co_await reading;
  }
}

std::optional<std::vector<int64_t>> symbol_values(const Program& program, StageInputs& inputs) {
  const std::vector<DeviceTensor>& tensors = inputs.tensors();
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto may_be = [](int64_t actual, Dim size) {
      return !size.is_constant() || size == actual;
    };
    if (tensors[i].type != program.inputs[i].type ||
        !std::ranges::equal(tensors[i].shape, program.inputs[i].shape, may_be)) {
      return std::nullopt;
    }
  }
  std::vector<int64_t> values;
  values.reserve(program.symbol_sources.size());
  for (const SymbolSource& source : program.symbol_sources) {
    if (source.input == SymbolSource::kDraw) {
      values.push_back(inputs.draw().at(source.position));
      continue;
    }
    const DeviceTensor& tensor = tensors[source.input];
    if (!source.is_element) {
      values.push_back(tensor.shape[source.position]);
      continue;
    }
    if (source.position >= element_count(tensor.shape)) return std::nullopt;
    const Scalar element =
        read_scalar(tensor.type, inputs.data(source.input).data(), source.position);
    values.push_back(is_float(tensor.type) ? float_bits(element.real) : element.integer);
  }
  return values;
}

bool serves(const Program& program, StageInputs& inputs) {
  const auto symbols = symbol_values(program, inputs);
  return symbols && !Sizes(*program.symbols, *symbols).failed_guard();
}

ProgramStage::~ProgramStage() {
  // The chain of stages is taken apart in a loop, since it can be too long to recurse through.
  std::vector<std::shared_ptr<const Entries>> pending{std::move(entries_)};
  while (!pending.empty()) {
    const auto entries = std::move(pending.back());
    pending.pop_back();
    if (!entries) continue;
    for (const auto& entry : *entries) {
      entry->executable->retired = true;
      auto* next = dynamic_cast<ProgramStage*>(entry->next.get());
      if (next != nullptr && entry.use_count() == 1 && entry->next.use_count() == 1)
        pending.push_back(std::move(next->entries_));
    }
  }
}

std::optional<ProgramStage::Match> ProgramStage::match(const std::shared_ptr<Entry>& entry,
                                                       StageInputs& inputs) {
  auto symbols = symbol_values(entry->executable->program, inputs);
  if (!symbols) return std::nullopt;
  Sizes sizes(*entry->executable->program.symbols, *symbols);
  if (sizes.failed_guard()) return std::nullopt;
  return Match{entry, std::move(*symbols), std::move(sizes)};
}

std::optional<ProgramStage::Match> ProgramStage::find(StageInputs& inputs) {
  std::shared_ptr<const Entries> entries;
  {
    const std::lock_guard lock(entries_mutex_);
    entries = entries_;
  }
  for (const auto& entry : *entries) {
    if (auto found = match(entry, inputs)) {
      entry->last_used = ++clock_;
      return found;
    }
  }
  return std::nullopt;
}

void ProgramStage::explain_misses(const Tracer& tracer, StageInputs& inputs) const {
  std::vector<std::string> given;
  for (const DeviceTensor& tensor : inputs.tensors())
    given.push_back(cat(tensor.type, tensor.shape));
  for (const auto& entry : *entries_) {
    const Program& program = entry->executable->program;
    const auto symbols = symbol_values(program, inputs);
    std::vector<std::string> taken;
    taken.reserve(program.inputs.size());
    for (const Program::Value& input : program.inputs)
      taken.push_back(cat(input.type, input.shape));
    const std::string guard =
        symbols ? Sizes(*program.symbols, *symbols).failed_guard().value_or("") : "on the shapes";
    tracer.explain(cat("compiling again for the inputs ", join(given, " "), ": the guard ", guard,
                       " failed in the program for ", join(taken, " ")));
  }
}

Task ProgramStage::find_or_compile(Session& session, RunInfo run, StageInputs& inputs,
                                   std::optional<Match>& found) {
  const std::lock_guard compiling(compile_mutex_);
  found = find(inputs);
  if (found) co_return;

  if (session.tracer.verbose().shows_dispatch()) explain_misses(session.tracer, inputs);
  Compiled compiled = compile_(inputs);
  std::vector<BufferPtr> repacked;
  co_await session.weights.repack(compiled.program.weights, repacked);
  auto entry = std::make_shared<Entry>();
  const std::shared_ptr<Device>& device = session.memory->device();
  const auto symbols = symbol_values(compiled.program, inputs);
  ensure(symbols.has_value(), "a Program does not take the inputs that it was compiled for");
  const Sizes sizes(*compiled.program.symbols, *symbols);
  // The log has a line for each pipeline.
  const bool builds_all = session.tracer.verbose().shows_create();
  entry->executable =
      std::make_shared<Executable>(std::move(compiled.program), builds_all ? nullptr : &sizes,
                                   device, session.weights, session.options.checked_shaders);
  entry->outputs = std::move(compiled.outputs);
  entry->next = std::move(compiled.next);
  entry->last_used = ++clock_;
  found = match(entry, inputs);
  ensure(found.has_value(), "a Program's guards fail for the inputs that it was compiled for");
  session.tracer.compiled(*entry->executable, found->symbols, run);

  auto entries = std::make_shared<Entries>(*entries_);
  if (entries->size() == kMostPrograms) {
    const auto oldest =
        std::ranges::min_element(*entries, {}, [](const auto& e) { return e->last_used.load(); });
    (*oldest)->executable->retired = true;
    entries->erase(oldest);
  }
  entries->push_back(entry);
  const std::lock_guard lock(entries_mutex_);
  entries_ = std::move(entries);
}

void ProgramStage::prepare(Session& session, StageInputs& inputs) {
  std::optional<Match> found;
  find_or_compile(session, {session.id}, inputs, found).get();
}

Task ProgramStage::choose(Run& run, StageInputs& inputs, std::optional<Match>& found) {
  found = find(inputs);
  if (found) co_return;
  const int64_t start = host_time();
  co_await find_or_compile(run.session(), run.trace().run, inputs, found);
  run.clock().leave_out({start, host_time()});
}

Task ProgramStage::run(Frame& frame, StagePtr& next, LoopSteps* loop) {
  constexpr int kMostRunsInF32 = 1024;
  if (runs_in_f32_ > 0) {
    --runs_in_f32_;
    next = in_f32_;
    co_return;
  }
  StageInputs inputs(frame.tensors(inputs_), frame.run.session().draw());
  std::optional<Match> found;
  const std::function<Task()> find = [&] { return choose(frame.run, inputs, found); };
  co_await inputs.reading_as_needed(find);
  const Entry& entry = *found->entry;
  frame.in_last_stage = !entry.next && frame.open_chains == 1;
  const OutputProvider provide = [&](size_t number, DType type, const std::vector<int64_t>& shape) {
    return frame.define(entry.outputs[number], type, shape);
  };
  const RunTrace& trace = frame.run.trace();
  Instance::Call call{frame.run.clock(), trace.tracer.times(trace) ? &trace : nullptr};
  if (loop != nullptr && !entry.next) call.steps = &located(*loop, inputs_, entry.outputs);
  const std::function<Task(Instance&)> use = [&](Instance& instance) {
    return instance.run(found->symbols, found->sizes, inputs.tensors(), provide, call);
  };
  co_await frame.run.with_instance(entry.executable, use);
  const bool needs_f32 = call.needs_f32;
  next = needs_f32 ? in_f32_ : entry.next;
  if (!in_f32_) co_return;
  // One outlier costs one run. A model that never fits f16 is soon tried only now and then.
  runs_in_f32_ = needs_f32 ? next_runs_in_f32_.load() : 0;
  next_runs_in_f32_ = needs_f32 ? std::min(2 * next_runs_in_f32_ + 1, kMostRunsInF32) : 0;
  if (needs_f32)
    trace.tracer.explain("running in f32: f16 cannot hold a value, or an output lies on an input");
}

}  // namespace reprise
