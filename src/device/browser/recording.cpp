// A recording lives in JavaScript, so that a replay crosses over once.
#include <algorithm>

#include "base/counters.h"
#include "device/browser/device.h"

namespace reprise::browser {
namespace {

/// Each command is its position in `Command`, and then its arguments for WebGPU.
std::vector<double> words_of(const std::vector<Command>& commands, const Limits& limits) {
  std::vector<double> words;
  const auto add = [&](auto... numbers) { (words.push_back(static_cast<double>(numbers)), ...); };
  const auto handle = [](const BufferPtr& buffer) { return BrowserBuffer::handle(*buffer); };
  for (const Command& command : commands) {
    add(command.index());
    if (const auto* dispatch = std::get_if<DispatchCommand>(&command)) {
      const Grid grid = grid_of(dispatch->groups, limits);
      add(static_cast<const BrowserBindings&>(*dispatch->bindings).handle.get(), grid[0], grid[1]);
    } else if (const auto* copy = std::get_if<CopyCommand>(&command)) {
      add(handle(copy->from.buffer), copy->from.offset, handle(copy->to), copy->offset,
          copy->from.size);
    } else {
      const BufferRange& range = std::get<ClearCommand>(command).range;
      add(handle(range.buffer), range.offset, range.size);
    }
  }
  return words;
}

class BrowserTimes final : public PendingTimes {
 public:
  BrowserTimes(BrowserDevice& device, int recording, size_t dispatches)
      : device_(device),
        ticks_(2 * dispatches),
        handle_(js::submit_timed(recording, awaited(signal_))) {}

  SignalPtr arrived() const override { return signal_; }

  std::vector<Interval> read() override {
    checked(js::read_times(handle_.get(), ticks_.data()));
    std::vector<size_t> ends;
    for (size_t end = 1; end < ticks_.size(); end += 2) ends.push_back(end);
    std::vector<Interval> times = intervals_between(ticks_, ends, 1);
    device_.timeline().place(times, {submitted_, host_time()});
    return times;
  }

 private:
  BrowserDevice& device_;
  std::vector<uint64_t> ticks_;
  int64_t submitted_ = host_time();
  SignalPtr signal_ = std::make_shared<Signal>();
  Handle handle_;
};

class BrowserRecording final : public Recording {
 public:
  BrowserRecording(BrowserDevice& device, std::vector<Command> commands,
                   const std::vector<double>& words)
      : device_(device),
        commands_(std::move(commands)),
        handle_(js::create_recording(device.handle(), words.data(), words.size())) {}

  void submit() override {
    count_submit();
    checked(js::submit(handle_.get()));
  }

  std::unique_ptr<PendingTimes> submit_timed() override {
    count_submit();
    submits_ = 0;
    const auto dispatches = std::ranges::count_if(commands_, [](const Command& command) {
      return std::holds_alternative<DispatchCommand>(command);
    });
    return std::make_unique<BrowserTimes>(device_, handle_.get(), dispatches);
  }

  void prepare() override {
    // Most that have been submitted only once are for sizes that will not come again.
    if (submits_ > 1) js::encode_ahead(handle_.get());
  }

 private:
  void count_submit() {
    device_.check();
    ++submits_;
    ++counters().submits;
  }

  BrowserDevice& device_;
  std::vector<Command> commands_;  ///< they keep what JavaScript's copy names
  Handle handle_;
  uint64_t submits_ = 0;
};

}  // namespace

std::unique_ptr<Recording> BrowserDevice::record(std::vector<Command> commands) {
  check();
  const std::vector<double> words = words_of(commands, capabilities_.limits);
  return std::make_unique<BrowserRecording>(*this, std::move(commands), words);
}

}  // namespace reprise::browser
