// The recorded commands of one run of a Program, in the submits that they were cut into.
#pragma once

#include <span>
#include <vector>

#include "plan/submits.h"
#include "runtime/run_clock.h"
#include "runtime/tracer.h"

namespace reprise {

class Replay {
 public:
  struct Commands {
    std::vector<Command> before;
    std::vector<DispatchCommand> dispatches;  ///< the layout's
    std::vector<Command> after;
  };

  /// What may differ between the runs that one Replay serves.
  struct Occasion {
    const Layout& layout;
    std::span<const Submit> submits;
    const BufferPtr& parameters;  ///< holds the layout's, which slices change and put back
    RunClock& clock;
    const RunTrace* trace;                ///< null unless the kernels are timed
    std::span<const KernelList> kernels;  ///< with a trace, for each of the submits
  };

  Replay(Device& device, const Commands& commands, const Layout& layout,
         std::span<const Submit> submits);

  Task submit(const Occasion& occasion);
  /// See `Recording::prepare`. The later submits are encoded while the first runs.
  void prepare();

 private:
  struct Piece {
    std::vector<Command> commands;         ///< for timing them one by one
    std::unique_ptr<Recording> recording;  ///< null if there are none
  };

  Task submit_once(size_t number, const Occasion& occasion);
  Task submit_slices(size_t number, const Occasion& occasion);

  Device& device_;
  std::vector<Piece> pieces_;  ///< one for each submit
  bool replayed_ = false;
};

}  // namespace reprise
