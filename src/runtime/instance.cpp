#include "runtime/instance.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "base/arithmetic.h"
#include "base/counters.h"
#include "base/error.h"
#include "runtime/index_check.h"

namespace reprise {
namespace {

using Place = Program::Tensor::Place;

/// Enough for a caller who alternates between sets of tensors, and for a Loop's carried values.
constexpr size_t kMostRecordings = 4;

BufferRange whole(const BufferPtr& buffer) { return {buffer, 0, buffer->size()}; }

}  // namespace

Instance::Instance(ExecutablePtr executable, std::shared_ptr<Memory> memory,
                   const RuntimeOptions& options)
    : executable_(std::move(executable)),
      program_(executable_->program),
      memory_(std::move(memory)),
      poison_(options.poison_scratch),
      names_tensors_(options.names_tensors),
      dispatches_per_submit_(options.dispatches_per_submit),
      shared_(program_.aliases.size()),
      used_(program_.inputs.size() + program_.outputs.size()),
      slots_(program_.slots),
      stand_ins_(used_.size()) {
  for (const Program::Tensor& tensor : program_.tensors) {
    if (tensor.place == Place::input) used_[tensor.number] = &tensor;
    if (tensor.place == Place::output) used_[program_.inputs.size() + tensor.number] = &tensor;
    if (tensor.place == Place::error_record)
      reserve(error_record_, sizeof(ErrorRecord), Buffer::Usage::storage, "errors");
  }
}

int64_t Instance::bytes() const {
  int64_t total = repeater_.bytes();
  for (const auto& buffers : {slots_, stand_ins_, {parameters_, error_record_, staging_}}) {
    for (const BufferPtr& buffer : buffers) total += buffer ? buffer->size() : 0;
  }
  return total;
}

/// While the staging buffer holds results, a device may be unable to free dropped recordings.
void Instance::drop_results() {
  if (!staging_) return;
  if (const std::unique_lock lock(readback_->mutex, std::try_to_lock); lock) {
    ++readback_->run;
    staging_->unmap();
  }
}

void Instance::forget_recordings() {
  recordings_.clear();
  repeater_.forget_recordings();
}

bool Instance::unbind() {
  drop_results();
  const bool had = !bound_.empty();
  forget_recordings();
  bound_.clear();
  return had;
}

int64_t Instance::take_excess() {
  // A buffer may be several times the size of the tensor in it, and none is very small.
  constexpr int64_t kSlack = 4;
  constexpr int64_t kLeastExcess = 256 << 10;
  int64_t held = bytes();
  // Of the callers' tensors, those that only this Instance remembers.
  std::unordered_set<const Buffer*> seen;
  for (const Recorded& recorded : recordings_) {
    const bool is_current = most_needed_ > 0 && &recorded == &recordings_.front();
    for (const BufferRange& range : recorded.key.tensors) {
      if (range.buffer && seen.insert(range.buffer.get()).second && !is_current)
        held += range.buffer->size();
    }
  }
  return held > kSlack * std::exchange(most_needed_, 0) + kLeastExcess ? held : 0;
}

void Instance::reserve(BufferPtr& buffer, int64_t bytes, Buffer::Usage usage,
                       const std::string& label) {
  const int64_t held = buffer ? buffer->size() : 0;
  if (bytes <= held) return;
  // The old buffer goes first, with everything that names it, so the two are never held together.
  forget_recordings();
  std::erase_if(bound_, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.ranges,
                               [&](const BufferRange& range) { return range.buffer == buffer; });
  });
  buffer.reset();
  const int64_t grown =
      memory_->has_budget()
          ? 0
          : std::min(held + held / 4, program_.limits.buffer_bytes - kBufferGranule);
  buffer = memory_->allocate(std::max(bytes, grown), usage, label);
}

/// A slot is named after all the tensors that take turns in it.
std::string Instance::label(Place place, size_t number) const {
  if (!has_labels()) return {};
  std::vector<std::string> names;
  for (const Program::Tensor& tensor : program_.tensors) {
    if (tensor.place == place && tensor.number == static_cast<int>(number))
      names.push_back(tensor.label.empty() ? cat("scratch of ", tensor.name) : tensor.label);
  }
  return join(names, " | ");
}

/// An alias is updated in place if its input and its output are one range that can be bound, and no
/// other tensor is in the same buffer.
std::vector<bool> Instance::shared_aliases(std::span<const DeviceTensor> inputs,
                                           std::span<const DeviceTensor> outputs) const {
  std::vector<bool> shared;
  for (const Program::Alias& alias : program_.aliases) {
    const DeviceTensor& past = inputs[alias.input];
    const DeviceTensor& present = outputs[alias.output];
    const auto is_beside = [&](const DeviceTensor& x) { return x.allocation == past.allocation; };
    shared.push_back(is_beside(present) && past.offset == present.offset &&
                     past.shape == present.shape &&
                     past.offset % program_.limits.offset_alignment == 0 &&
                     std::ranges::count_if(inputs, is_beside) == 1 &&
                     std::ranges::count_if(outputs, is_beside) == 1);
  }
  return shared;
}

Task Instance::bind_sizes(const Sizes& sizes, RunClock& clock) {
  Layout layout = reprise::bind(program_, sizes, shared_);
  if (const double least = least_seconds(program_, layout, sizes); clock.would_pass(least))
    clock.expect(least, "the model, at these sizes,");
  std::vector<Submit> submits = cut_into_submits(program_, layout, sizes, dispatches_per_submit_);
  // Only now, so that a refusal does not wait for the driver's compiler.
  const int64_t start = host_time();
  co_await executable_->require_pipelines(sizes);
  clock.leave_out({start, host_time()});
  const auto cut_of = [](const Submit& submit) { return std::pair(submit.end, submit.slices); };
  if (layout.dispatches != layout_.dispatches ||
      !std::ranges::equal(submits, submits_, {}, cut_of, cut_of))
    forget_recordings();
  // Each slot that grows searches the bindings for its own, which is too slow for many.
  constexpr size_t kMostSearches = 64;
  size_t outgrown = 0;
  for (size_t i = 0; i < slots_.size(); ++i)
    outgrown += layout.slot_bytes[i] > (slots_[i] ? slots_[i]->size() : 0) ? 1 : 0;
  if (outgrown > kMostSearches) bound_.clear();
  for (size_t i = 0; i < slots_.size(); ++i)
    reserve(slots_[i], layout.slot_bytes[i], Buffer::Usage::storage, label(Place::slot, i));
  if (layout.parameters != layout_.parameters) {
    const auto bytes = std::as_bytes(std::span(layout.parameters));
    reserve(parameters_, std::ssize(bytes), Buffer::Usage::parameters, "sizes");
    memory_->device()->write(*parameters_, 0, bytes);
  }
  slot_bytes_ = std::reduce(layout.slot_bytes.begin(), layout.slot_bytes.end());
  layout_ = std::move(layout);
  submits_ = std::move(submits);
  kernels_.clear();
}

std::unique_lock<std::mutex> Instance::stage_outputs(Key& key, size_t first_output) {
  std::unique_lock<std::mutex> lock;
  if (readback_) lock = std::unique_lock(readback_->mutex, std::try_to_lock);
  if (!lock) {
    // The first run, or another thread is still waiting for the last one's results.
    readback_ = std::make_shared<Readback>();
    readback_->fetched.assign(program_.outputs.size(), true);
    lock = std::unique_lock(readback_->mutex);
    forget_recordings();
    staging_.reset();
  }
  // A shared tensor is there to stay on the device.
  for (size_t i = 0; i < shared_.size(); ++i) {
    if (shared_[i]) readback_->fetched[program_.aliases[i].output] = false;
  }
  int64_t end = key.reads_errors ? sizeof(ErrorRecord) : 0;
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    const int64_t bytes = round_up(key.tensors[first_output + i].size, kBufferGranule);
    const bool staged =
        readback_->fetched[i] && bytes > 0 && end + bytes <= program_.limits.buffer_bytes;
    key.staged.push_back(staged ? end : -1);
    if (staged) end += bytes;
    if (bytes > 0) readback_->fetched[i] = false;
  }
  ++readback_->run;
  readback_->buffer.reset();
  if (staging_) staging_->unmap();
  reserve(staging_, end, Buffer::Usage::readback, "results");
  readback_->buffer = staging_;
  return lock;
}

/// Whether kernels can write an output whose buffer holds other tensors of the run too. They can if
/// those are inputs that have been read by then, since a dispatch may not bind one buffer both to
/// read and to write, even at different offsets.
bool Instance::may_overwrite(const Key& key, size_t output) const {
  const size_t first_write = used_[output]->first_step;
  if (const int alias = program_.steps[first_write].copies_alias; alias >= 0 && shared_[alias])
    return true;
  for (size_t i = 0; i < key.tensors.size(); ++i) {
    if (i != output && key.tensors[i].buffer == key.tensors[output].buffer &&
        (i >= program_.inputs.size() || used_[i]->last_step >= first_write))
      return false;
  }
  return true;
}

std::vector<BufferRange> Instance::bindable(const Key& key, std::vector<Command>& before,
                                            std::vector<Command>& after) {
  std::unordered_map<const Buffer*, int> users;
  for (const BufferRange& range : key.tensors) ++users[range.buffer.get()];
  std::vector<BufferRange> ranges = key.tensors;
  for (size_t i = 0; i < ranges.size(); ++i) {
    BufferRange& range = ranges[i];
    if (!range.buffer) continue;
    const bool is_output = i >= program_.inputs.size();
    const int64_t words = round_up(range.size, 4);
    range.size = round_up(range.size, kBufferGranule);
    const bool shared = users[range.buffer.get()] > 1;
    if (range.offset % program_.limits.offset_alignment == 0 &&
        !(shared ? is_output && !may_overwrite(key, i) : names_tensors_))
      continue;
    reserve(stand_ins_[i], range.size, Buffer::Usage::storage,
            is_output ? label(Place::output, i - program_.inputs.size()) : label(Place::input, i));
    if (is_output) {
      after.emplace_back(CopyCommand{{stand_ins_[i], 0, words}, range.buffer, range.offset});
    } else {
      before.emplace_back(CopyCommand{{range.buffer, range.offset, words}, stand_ins_[i], 0});
    }
    range = whole(stand_ins_[i]);
  }
  return ranges;
}

DispatchCommand Instance::command_for(const Layout::Dispatch& planned,
                                      const std::vector<BufferRange>& tensors) {
  const Program::Dispatch& dispatch = *planned.dispatch;
  std::vector<BufferRange> ranges;
  if (dispatch.parameters >= 0) {
    const int64_t* offsets = &layout_.parameter_offsets[dispatch.parameters];
    ranges.push_back({parameters_, offsets[0], offsets[1] - offsets[0]});
  }
  for (const Program::Binding& binding : dispatch.bindings) {
    const Program::Tensor& tensor = program_.tensors[binding.tensor];
    BufferRange range;
    switch (tensor.place) {
      case Place::input:
        range = tensors[tensor.number];
        break;
      case Place::output:
        range = tensors[program_.inputs.size() + tensor.number];
        break;
      case Place::weight:
        range = whole(executable_->weights[tensor.number]);
        break;
      case Place::slot:
        range = whole(slots_[tensor.number]);
        break;
      case Place::error_record:
        range = whole(error_record_);
        break;
    }
    const int64_t skipped = binding.segment * program_.limits.binding_bytes;
    ranges.push_back({range.buffer, range.offset + skipped,
                      std::min(range.size - skipped, program_.limits.binding_bytes)});
  }
  Bound& bound = bound_[&dispatch];
  if (bound.ranges != ranges)
    bound = {ranges, memory_->device()->bind((*executable_->pipelines)[dispatch.shader], ranges)};
  DispatchCommand command{bound.bindings, planned.groups};
  if (has_labels()) {
    command.label =
        cat(join(planned.step->nodes, ", "), " (", planned.step->op, ", ", dispatch.kernel, ')');
  }
  return command;
}

Replay::Commands Instance::commands_for(const Key& key) {
  Replay::Commands commands;
  const std::vector<BufferRange> tensors = bindable(key, commands.before, commands.after);
  if (key.reads_errors) {
    commands.before.emplace_back(ClearCommand{whole(error_record_)});
    commands.after.emplace_back(CopyCommand{whole(error_record_), staging_, 0});
  }
  for (const Layout::Dispatch& dispatch : layout_.dispatches)
    commands.dispatches.push_back(command_for(dispatch, tensors));
  for (size_t i = 0; i < key.staged.size(); ++i) {
    const size_t output = program_.inputs.size() + i;
    const BufferRange from{tensors[output].buffer, tensors[output].offset,
                           round_up(key.tensors[output].size, 4)};
    if (key.staged[i] >= 0) commands.after.emplace_back(CopyCommand{from, staging_, key.staged[i]});
  }
  return commands;
}

Replay& Instance::recording_for(const Key& key) {
  const auto known = std::ranges::find(recordings_, key, &Recorded::key);
  if (known != recordings_.end()) {
    ++counters().replays;
    recordings_.splice(recordings_.begin(), recordings_, known);
    return known->replay;
  }

  ++counters().captures;
  if (recordings_.size() == kMostRecordings) recordings_.pop_back();
  recordings_.push_front({key, Replay(*memory_->device(), commands_for(key), layout_, submits_)});
  return recordings_.front().replay;
}

std::vector<DeviceTensor> Instance::provided_outputs(std::span<const DeviceTensor> inputs,
                                                     const OutputProvider& provide) const {
  std::vector<DeviceTensor> outputs(program_.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    try {
      outputs[i] = provide(i, program_.outputs[i].type, output_shapes_[i]);
    } catch (const Error& error) {
      const auto cache =
          std::ranges::find(program_.aliases, static_cast<int>(i), &Program::Alias::output);
      if (cache == program_.aliases.end() || inputs[cache->input].shape == output_shapes_[i]) throw;
      fail(Fault::invalid, "the cache is too short: its shape is ", inputs[cache->input].shape,
           ", and this run needs ", output_shapes_[i], ". ", error.what());
    }
  }
  return outputs;
}

/// For `Key::tensors`. Those that no kernel binds have no buffer.
std::vector<BufferRange> Instance::ranges_of(std::span<const DeviceTensor> inputs,
                                             std::span<const DeviceTensor> outputs) const {
  std::vector<BufferRange> ranges(used_.size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (used_[i] == nullptr) continue;
    const bool is_input = i < inputs.size();
    const DeviceTensor& tensor = is_input ? inputs[i] : outputs[i - inputs.size()];
    const BufferPtr buffer = tensor.allocation->buffer_on(memory_->device());
    // An input that grows within its buffer, as a decoder's mask does, keeps its recording.
    ranges[i] = is_input && tensor.offset == 0 ? whole(buffer)
                                               : BufferRange{buffer, tensor.offset, tensor.bytes()};
  }
  return ranges;
}

void Instance::poison_slots() {
  for (const BufferPtr& slot : slots_) {
    if (slot) memory_->device()->write(*slot, 0, std::vector(slot->size(), std::byte{0xFF}));
  }
}

Task Instance::run(const std::vector<int64_t>& symbols, const Sizes& sizes,
                   std::span<const DeviceTensor> inputs, const OutputProvider& provide,
                   Call& call) {
  RunClock& clock = call.clock;
  const RunTrace* trace = call.trace;
  const bool reads_errors =
      (!check_indices_on_host(program_, sizes, inputs) || program_.checks_range) && error_record_;
  if (symbols_ != symbols) {
    symbols_.reset();
    // The tensors of the last sizes would count against the budget.
    if (memory_->has_budget()) unbind();
    drop_results();
    output_shapes_ = output_shapes(program_, sizes);
  }
  // Only the outputs show which aliases the caller shares, and the layout depends on that.
  const std::vector<DeviceTensor> outputs = provided_outputs(inputs, provide);
  call.needs_f32 = program_.checks_range &&
                   std::ranges::find_first_of(outputs, inputs, overlap) != outputs.end();
  if (call.needs_f32) co_return;
  if (std::vector<bool> shared = shared_aliases(inputs, outputs); !symbols_ || shared != shared_) {
    symbols_.reset();
    shared_ = std::move(shared);
    co_await bind_sizes(sizes, clock);
    symbols_ = symbols;
  }
  if (layout_.dispatches.empty()) co_return;

  if (call.steps != nullptr && trace == nullptr) {
    const Repeater::Step step{program_, symbols, layout_, inputs, outputs};
    co_await repeat(step, sizes, call);
    if (call.steps->done > 1) co_return;
  }

  Key key{.tensors = ranges_of(inputs, outputs), .reads_errors = reads_errors};
  if (poison_) poison_slots();
  const auto lock = stage_outputs(key, inputs.size());
  Replay& replay = recording_for(key);
  int64_t needed = slot_bytes_;
  for (const BufferRange& range : key.tensors) needed += range.size;
  most_needed_ = std::max(most_needed_, needed);
  const auto mark_written = [&](bool staged) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].bytes() == 0) continue;
      outputs[i].allocation->written(
          outputs[i].offset, outputs[i].bytes(),
          staged ? Ticket{readback_, readback_->run, i, key.staged[i]} : Ticket());
    }
  };
  for (size_t i = kernels_.size(); trace != nullptr && i < submits_.size(); ++i)
    kernels_.push_back(describe_kernels(layout_, submits_[i], sizes));
  const Replay::Occasion occasion{layout_, submits_, parameters_, clock, trace, kernels_};
  try {
    co_await replay.submit(occasion);
  } catch (const Error&) {
    // Some of the submits may have gone, and the parameters may be those of a slice.
    mark_written(false);
    symbols_.reset();
    layout_.parameters.clear();
    throw;
  }
  mark_written(true);
  replay.prepare();
  if (!reads_errors) co_return;
  co_await Wait(staging_->request_map());
  std::array<std::byte, sizeof(ErrorRecord)> record{};
  staging_->read(0, record);
  // A spoiled value may have made an index wrong. If not, the run in f32 reports it.
  call.needs_f32 = program_.checks_range && record != decltype(record){};
  if (!call.needs_f32) check_error_record(program_, sizes, record);
}

/// As many steps as suit one submit, unless that is only one.
Task Instance::repeat(const Repeater::Step& step, const Sizes& sizes, Call& call) {
  constexpr int64_t kMostDispatches = 16384;
  if (submits_.size() > 1) co_return;
  Steps& steps = *call.steps;
  const double seconds = submits_[0].seconds;
  repeater_.plan(step,
                 std::min({steps.most, static_cast<int64_t>(kLongestSubmit / seconds),
                           std::min(dispatches_per_submit_, kMostDispatches) / dispatches()}),
                 steps);
  if (steps.done == 1) co_return;

  // The error record gathers those of all the steps.
  std::array<std::byte, sizeof(ErrorRecord)> record{};
  if (error_record_) memory_->device()->write(*error_record_, 0, record);
  if (poison_) poison_slots();
  const Replay::Commands commands = commands_for({ranges_of(step.inputs, step.outputs)});
  const auto rebind = [&](size_t number, const BufferRange& parameters) {
    const Program::Dispatch* dispatch = layout_.dispatches[number].dispatch;
    std::vector<BufferRange> ranges = bound_.at(dispatch).ranges;
    ranges[0] = parameters;
    DispatchCommand command = commands.dispatches[number];
    command.bindings = memory_->device()->bind((*executable_->pipelines)[dispatch->shader], ranges);
    return command;
  };
  repeater_.recording(step, steps, commands, rebind).submit();
  counters().dispatches += steps.done * dispatches();
  most_needed_ = std::max(most_needed_, bytes());
  co_await call.clock.advance(seconds * static_cast<double>(steps.done));
  if (!error_record_) co_return;
  const Task reading = read_buffer(*memory_->device(), error_record_, 0, record);
  co_await reading;
  check_error_record(program_, sizes, record);
}

}  // namespace reprise
