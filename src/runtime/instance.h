// One Program's buffers and recordings. One run uses it at a time.
#pragma once

#include <list>

#include "plan/layout.h"
#include "runtime/executable.h"
#include "runtime/tensor.h"
#include "runtime/tracer.h"

namespace reprise {

/// Gives the tensor that output `number` of a Program is written to.
using OutputProvider =
    std::function<DeviceTensor(size_t number, DType type, const std::vector<int64_t>& shape)>;

class Instance {
 public:
  /// A buffer is named when it is made, and ONNX Runtime does not say what the callers' tensors
  /// are. So with `names_tensors`, kernels use named copies of them.
  Instance(ExecutablePtr executable, std::shared_ptr<Memory> memory, bool poison,
           bool names_tensors = false);

  /// Submits the Program. It waits only if an index that the host could not check may be out of
  /// range. `symbols` are the values that `sizes` was made from. With `trace`, the kernels are
  /// timed.
  void run(const std::vector<int64_t>& symbols, const Sizes& sizes,
           std::span<const DeviceTensor> inputs, const OutputProvider& provide,
           const RunTrace* trace = nullptr);

  /// Lets go of the callers' tensors, which its recordings keep alive. Says if it had any.
  bool unbind();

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
    std::vector<Command> commands;  ///< for timing them one by one
    std::unique_ptr<Recording> recording;
    bool replayed = false;
  };

  bool has_labels() const { return memory_->device()->debugging() != Debugging::none; }
  std::string label(Program::Tensor::Place place, size_t number) const;
  std::vector<DeviceTensor> provided_outputs(std::span<const DeviceTensor> inputs,
                                             const OutputProvider& provide) const;
  std::vector<bool> shared_caches(std::span<const DeviceTensor> inputs,
                                  std::span<const DeviceTensor> outputs) const;
  void bind_sizes(const Sizes& sizes);
  std::vector<BufferRange> ranges_of(std::span<const DeviceTensor> inputs,
                                     std::span<const DeviceTensor> outputs) const;
  void poison_slots();
  void submit(const Recorded& recorded, const Sizes& sizes, const RunTrace* trace);
  void reserve(BufferPtr& buffer, int64_t bytes, Buffer::Usage usage, const std::string& label);
  std::unique_lock<std::mutex> stage_outputs(Key& key, size_t first_output);
  const Recorded& recording_for(const Key& key);
  std::vector<BufferRange> bindable(const Key& key, std::vector<Command>& before,
                                    std::vector<Command>& after);
  DispatchCommand command_for(const Layout::Dispatch& planned,
                              const std::vector<BufferRange>& tensors);

  ExecutablePtr executable_;
  const Program& program_;
  std::shared_ptr<Memory> memory_;
  bool poison_;
  bool names_tensors_;

  std::optional<std::vector<int64_t>> symbols_;  ///< nothing unless the layout is theirs
  std::vector<std::vector<int64_t>> output_shapes_;
  std::vector<bool> shared_;  ///< for each of the Program's caches, as the layout has it
  Layout layout_;
  KernelList kernels_;      ///< describes the layout, once a run has been timed
  std::vector<bool> used_;  ///< for each input and output, whether a kernel binds it
  std::vector<BufferPtr> slots_;
  std::vector<BufferPtr> stand_ins_;  ///< for the inputs and outputs that cannot be bound directly
  BufferPtr parameters_;
  BufferPtr error_record_;
  BufferPtr staging_;
  std::shared_ptr<Readback> readback_;
  std::unordered_map<const Program::Dispatch*, Bound> bound_;
  std::list<Recorded> recordings_;  ///< the latest first
};

}  // namespace reprise
