// Many steps of a Loop in one recording. Between two steps the device copies the carried values
// back to the inputs, and what is stacked to its place.
#pragma once

#include <list>

#include "runtime/replay.h"
#include "runtime/tensor.h"

namespace reprise {

/// The steps that a Loop has left, if the Program is its whole body.
struct Steps {
  int64_t first;
  int64_t most;
  // Positions among the Program's inputs and outputs.
  std::optional<size_t> iteration;
  std::vector<std::pair<size_t, size_t>> carried;  ///< an output, and the input that it becomes
  std::vector<size_t> stacked;

  /// How many steps the run has done. If several, the carried inputs have been written over.
  int64_t done = 1;
  std::vector<DeviceTensor> stacks;  ///< then, for each of `stacked`, with a first axis of steps
};

class Repeater {
 public:
  /// The first step, as its Instance would run it.
  struct Step {
    const Program& program;
    const std::vector<int64_t>& symbols;
    const Layout& layout;
    std::span<const DeviceTensor> inputs;
    std::span<const DeviceTensor> outputs;
  };
  /// Gives one of the layout's dispatches with another block of parameters.
  using Rebind = std::function<DispatchCommand(size_t dispatch, const BufferRange& parameters)>;

  explicit Repeater(std::shared_ptr<Memory> memory) : memory_(std::move(memory)) {}

  /// Sets `done` to how many steps, up to `most`, differ from the first in their parameters alone,
  /// and makes their `stacks`.
  void plan(const Step& step, int64_t most, Steps& steps);

  /// Of the steps just planned. `commands` are those of the first.
  Recording& recording(const Step& step, const Steps& steps, const Replay::Commands& commands,
                       const Rebind& rebind);

  void forget_recordings();
  int64_t bytes() const;

 private:
  struct Recorded {
    std::vector<BufferRange> tensors;
    std::unique_ptr<Recording> recording;
  };

  struct Plan {
    std::vector<int64_t> symbols;
    int64_t first;
    int64_t most;
    int64_t count = 1;
    std::vector<uint32_t> parameters;  ///< of each step in turn, if they differ
    BufferPtr parameter_table;
    BufferPtr iterations;
    std::list<Recorded> recordings;  ///< the latest first
  };

  static void count_like_steps(const Step& step, const Steps& steps, Plan& plan);
  BufferPtr uploaded(std::span<const std::byte> bytes, Buffer::Usage usage) const;
  BufferRange range_of(const DeviceTensor& tensor) const;
  void add_step(int64_t number, const Step& step, const Replay::Commands& commands,
                const Rebind& rebind, std::vector<Command>& all) const;

  std::shared_ptr<Memory> memory_;
  std::list<Plan> plans_;  ///< the latest first
};

}  // namespace reprise
