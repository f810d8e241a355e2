#include "runtime/repeater.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/counters.h"

namespace reprise {
namespace {

/// Of plans, and of the recordings of each. Runs may get their tensors from the pool in turns.
constexpr size_t kMostKept = 4;
constexpr int64_t kMostStackedBytes = 64 << 20;

bool reads_values_of(const SymbolSource& source, size_t input) {
  return source.is_element && std::cmp_equal(source.input, input);
}

/// Whether the next step can follow without the host.
bool is_steady(const Repeater::Step& step, const Steps& steps) {
  const std::vector<SymbolSource>& sources = step.program.symbol_sources;
  const auto is_drawn = [](const SymbolSource& each) { return each.input == SymbolSource::kDraw; };
  const auto stays = [&](const std::pair<size_t, size_t>& carried) {
    const auto is_read = [&](const SymbolSource& s) { return reads_values_of(s, carried.second); };
    return step.outputs[carried.first].shape == step.inputs[carried.second].shape &&
           std::ranges::none_of(sources, is_read);
  };
  return !step.program.checks_range && std::ranges::none_of(sources, is_drawn) &&
         std::ranges::all_of(steps.carried, stays);
}

/// The entry that `matches`, moved to the front. Null if there is none, and then there is room.
template <class T>
T* find_recent(std::list<T>& entries, const auto& matches) {
  const auto found = std::ranges::find_if(entries, matches);
  if (found == entries.end()) {
    if (entries.size() == kMostKept) entries.pop_back();
    return nullptr;
  }
  entries.splice(entries.begin(), entries, found);
  return &entries.front();
}

}  // namespace

void Repeater::count_like_steps(const Step& step, const Steps& steps, Plan& plan) {
  const Program& program = step.program;
  const auto source = std::ranges::find_if(program.symbol_sources, [&](const SymbolSource& each) {
    return steps.iteration && reads_values_of(each, *steps.iteration);
  });
  if (source == program.symbol_sources.end()) {
    plan.count = plan.most;
    return;
  }
  plan.parameters = step.layout.parameters;
  for (std::vector<int64_t> symbols = step.symbols; plan.count < plan.most; ++plan.count) {
    ++symbols[source - program.symbol_sources.begin()];
    const Sizes sizes(*program.symbols, symbols);
    if (sizes.failed_guard()) return;
    const auto keeps_shape = [&](const Program::Value& value, const DeviceTensor& tensor) {
      return evaluate(value.shape, sizes) == tensor.shape;
    };
    if (!std::ranges::equal(program.outputs, step.outputs, keeps_shape)) return;
    const Layout layout = bind(program, sizes);
    if (layout.dispatches != step.layout.dispatches ||
        layout.tensor_bytes != step.layout.tensor_bytes)
      return;
    plan.parameters.insert(plan.parameters.end(), layout.parameters.begin(),
                           layout.parameters.end());
  }
}

BufferPtr Repeater::uploaded(std::span<const std::byte> bytes, Buffer::Usage usage) const {
  if (bytes.empty()) return nullptr;
  BufferPtr buffer = memory_->allocate(std::ssize(bytes), usage, "steps");
  memory_->device()->write(*buffer, 0, bytes);
  return buffer;
}

void Repeater::plan(const Step& step, int64_t most, Steps& steps) {
  for (const size_t output : steps.stacked)
    most = std::min(most, kMostStackedBytes / std::max<int64_t>(step.outputs[output].bytes(), 1));
  if (most < 2 || !is_steady(step, steps)) return;
  const auto serves = [&](const Plan& known) {
    return known.symbols == step.symbols && known.first == steps.first && known.most == most;
  };
  if (find_recent(plans_, serves) == nullptr) {
    Plan made{step.symbols, steps.first, most};
    count_like_steps(step, steps, made);
    if (made.count == 1) return;
    std::vector<int64_t> numbers(made.count);
    std::iota(numbers.begin(), numbers.end(), steps.first);
    made.iterations = uploaded(std::as_bytes(std::span(numbers)), Buffer::Usage::storage);
    made.parameter_table =
        uploaded(std::as_bytes(std::span(made.parameters)), Buffer::Usage::parameters);
    plans_.push_front(std::move(made));
  }
  steps.done = plans_.front().count;
  for (const size_t output : steps.stacked) {
    std::vector<int64_t> shape = step.outputs[output].shape;
    shape.insert(shape.begin(), steps.done);
    steps.stacks.push_back(DeviceTensor::allocate(memory_, step.outputs[output].type, shape));
  }
}

BufferRange Repeater::range_of(const DeviceTensor& tensor) const {
  if (tensor.bytes() == 0) return {};
  return {tensor.allocation->buffer_on(memory_->device()), tensor.offset,
          round_up(tensor.bytes(), 4)};
}

void Repeater::add_step(int64_t number, const Step& step, const Replay::Commands& commands,
                        const Rebind& rebind, std::vector<Command>& all) const {
  const Plan& plan = plans_.front();
  const Layout& layout = step.layout;
  all.insert(all.end(), commands.before.begin(), commands.before.end());
  for (size_t i = 0; i < commands.dispatches.size(); ++i) {
    Command& command = all.emplace_back(commands.dispatches[i]);
    const int block = layout.dispatches[i].dispatch->parameters;
    if (block < 0 || !plan.parameter_table) continue;
    const int64_t offset = layout.parameter_offsets[block];
    const int64_t size = layout.parameter_offsets[block + 1] - offset;
    const int64_t own = number * layout.parameter_offsets.back() + offset;
    const auto words = [&](int64_t at) {
      return std::span(plan.parameters).subspan(at / 4, size / 4);
    };
    if (!std::ranges::equal(words(offset), words(own)))
      command = rebind(i, {plan.parameter_table, own, size});
  }
  all.insert(all.end(), commands.after.begin(), commands.after.end());
}

Recording& Repeater::recording(const Step& step, const Steps& steps,
                               const Replay::Commands& commands, const Rebind& rebind) {
  Plan& plan = plans_.front();
  std::vector<BufferRange> tensors;
  for (const auto& some : {step.inputs, step.outputs, std::span(steps.stacks)}) {
    for (const DeviceTensor& tensor : some) tensors.push_back(range_of(tensor));
  }
  if (Recorded* known = find_recent(
          plan.recordings, [&](const Recorded& each) { return each.tensors == tensors; })) {
    ++counters().replays;
    return *known->recording;
  }

  std::vector<Command> all;
  const auto copy = [&](const BufferRange& from, const DeviceTensor& to, int64_t offset = 0) {
    if (from.size > 0) all.emplace_back(CopyCommand{from, range_of(to).buffer, to.offset + offset});
  };
  const bool binds_iteration = std::ranges::any_of(step.program.tensors, [&](const auto& tensor) {
    return tensor.place == Program::Tensor::Place::input &&
           steps.iteration == static_cast<size_t>(tensor.number);
  });
  for (int64_t number = 0; number < plan.count; ++number) {
    add_step(number, step, commands, rebind, all);
    for (size_t i = 0; i < steps.stacked.size(); ++i) {
      const BufferRange row = range_of(step.outputs[steps.stacked[i]]);
      copy(row, steps.stacks[i], number * row.size);
    }
    if (number + 1 == plan.count) break;
    for (const auto& [output, input] : steps.carried)
      copy(range_of(step.outputs[output]), step.inputs[input]);
    if (binds_iteration && steps.iteration)
      copy({plan.iterations, (number + 1) * 8, 8}, step.inputs[*steps.iteration]);
  }
  ++counters().captures;
  plan.recordings.push_front({std::move(tensors), memory_->device()->record(std::move(all))});
  return *plan.recordings.front().recording;
}

void Repeater::forget_recordings() {
  for (Plan& plan : plans_) plan.recordings.clear();
}

int64_t Repeater::bytes() const {
  int64_t total = 0;
  for (const Plan& plan : plans_)
    total += plan.iterations->size() + (plan.parameter_table ? plan.parameter_table->size() : 0);
  return total;
}

}  // namespace reprise
