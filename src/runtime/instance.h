// One Program's buffers and recordings. One run uses it at a time.
#pragma once

#include <list>

#include "plan/layout.h"
#include "runtime/executable.h"
#include "runtime/options.h"
#include "runtime/repeater.h"
#include "runtime/tensor.h"

namespace reprise {

/// Gives the tensor that output `number` of a Program is written to.
using OutputProvider =
    std::function<DeviceTensor(size_t number, DType type, const std::vector<int64_t>& shape)>;

class Instance {
 public:
  Instance(ExecutablePtr executable, std::shared_ptr<Memory> memory, const RuntimeOptions& options);

  /// What a run has besides its tensors.
  struct Call {
    RunClock& clock;
    const RunTrace* trace;   ///< with one, the kernels are timed
    Steps* steps = nullptr;  ///< of which it does as many as it can
    /// Set by a Program that `checks_range`. The inputs are then as they were, and the outputs hold
    /// nothing.
    bool needs_f32 = false;
  };

  /// Submits the Program. It waits only if an index that the host could not check may be out of
  /// range, if the Program `checks_range`, or if the clock has to. `symbols` are the values that
  /// `sizes` was made from.
  Task run(const std::vector<int64_t>& symbols, const Sizes& sizes,
           std::span<const DeviceTensor> inputs, const OutputProvider& provide, Call& call);

  /// Lets go of the callers' tensors, which its recordings keep alive. Says if it had any.
  bool unbind();

  /// The bytes that it keeps alive, if they are far more than any run since the last call needed.
  /// Otherwise zero.
  int64_t take_excess();

  const ExecutablePtr& executable() const { return executable_; }
  /// Of the buffers that it alone holds.
  int64_t bytes() const;
  int64_t dispatches() const { return std::ssize(layout_.dispatches); }

 private:
  /// All that a recording depends on, apart from the layout and this Instance's own buffers.
  struct Key {
    std::vector<BufferRange> tensors;  ///< the inputs, then the outputs
    std::vector<int64_t> staged;       ///< for each output, its offset in the readback buffer or -1
    bool reads_errors = false;
    bool operator==(const Key&) const = default;
  };

  struct Bound {
    std::vector<BufferRange> ranges;
    std::shared_ptr<Bindings> bindings;
  };

  struct Recorded {
    Key key;
    Replay replay;
  };

  bool has_labels() const { return memory_->device()->debugging() != Debugging::none; }
  std::string label(Program::Tensor::Place place, size_t number) const;
  std::vector<DeviceTensor> provided_outputs(std::span<const DeviceTensor> inputs,
                                             const OutputProvider& provide) const;
  std::vector<bool> shared_aliases(std::span<const DeviceTensor> inputs,
                                   std::span<const DeviceTensor> outputs) const;
  Task bind_sizes(const Sizes& sizes, RunClock& clock);
  std::vector<BufferRange> ranges_of(std::span<const DeviceTensor> inputs,
                                     std::span<const DeviceTensor> outputs) const;
  void poison_slots();
  void drop_results();
  void reserve(BufferPtr& buffer, int64_t bytes, Buffer::Usage usage, const std::string& label);
  std::unique_lock<std::mutex> stage_outputs(Key& key, size_t first_output);
  void forget_recordings();
  Replay::Commands commands_for(const Key& key);
  Task repeat(const Repeater::Step& step, const Sizes& sizes, Call& call);
  Replay& recording_for(const Key& key);
  bool may_overwrite(const Key& key, size_t output) const;
  std::vector<BufferRange> bindable(const Key& key, std::vector<Command>& before,
                                    std::vector<Command>& after);
  DispatchCommand command_for(const Layout::Dispatch& planned,
                              const std::vector<BufferRange>& tensors);

  ExecutablePtr executable_;
  const Program& program_;
  std::shared_ptr<Memory> memory_;
  bool poison_;
  bool names_tensors_;
  int64_t dispatches_per_submit_;

  std::optional<std::vector<int64_t>> symbols_;  ///< nothing unless the layout is theirs
  std::vector<std::vector<int64_t>> output_shapes_;
  std::vector<bool> shared_;  ///< for each of the Program's aliases, as the layout has it
  Layout layout_;
  std::vector<Submit> submits_;
  int64_t slot_bytes_ = 0;           ///< that the layout needs
  int64_t most_needed_ = 0;          ///< see `take_excess`
  std::vector<KernelList> kernels_;  ///< describes each submit, once a run has been timed
  /// For each input and output. Null if no kernel binds it.
  std::vector<const Program::Tensor*> used_;
  std::vector<BufferPtr> slots_;
  std::vector<BufferPtr> stand_ins_;  ///< for the inputs and outputs that cannot be bound directly
  BufferPtr parameters_;
  BufferPtr error_record_;
  BufferPtr staging_;
  std::shared_ptr<Readback> readback_;
  std::unordered_map<const Program::Dispatch*, Bound> bound_;
  std::list<Recorded> recordings_;  ///< the latest first
  Repeater repeater_{memory_};
};

}  // namespace reprise
