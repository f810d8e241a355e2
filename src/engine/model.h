// A subgraph that is ready to run on one session's device.
#pragma once

#include <span>

#include "engine/stages.h"

namespace reprise {

class Model {
 public:
  /// Gives the tensor that an output is written to, once a run knows its type and shape.
  using Destination =
      std::function<DeviceTensor(size_t output, DType, const std::vector<int64_t>& shape)>;

  /// `subgraph` may be in any order. Its values are `table`, to which more are added. It is
  /// compiled now if its shapes are static. The loans of its weights end here, except on
  /// the web, where each lasts until the device has the weight.
  Model(Subgraph subgraph, ValueTable& table, Session& session,
        const std::shared_ptr<const Compilation>& compilation);

  /// For a model that is to be saved before any run, and so has an archive.
  void compile_ahead() const;

  /// False for a constant, which has been copied.
  bool reads(size_t input) const { return inputs_[input] != kAbsent; }
  size_t input_count() const { return inputs_.size(); }

  /// Safe from any number of threads, each of which holds a `Turn`. An output may lie on an input.
  /// On a device that cannot block, a session has one run or download under way at a time, and its
  /// tensors are whole allocations.
  Task run(Run& run, std::span<const DeviceTensor> inputs, Destination destination) const;

 private:
  void keep_programs() const;

  std::shared_ptr<const Compilation> compilation_;
  Subgraph whole_;
  std::vector<ValueId> inputs_;
  std::unordered_map<ValueId, size_t> output_numbers_;
  StagePtr first_;
};

}  // namespace reprise
