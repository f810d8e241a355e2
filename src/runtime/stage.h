// A subgraph runs as a chain of stages. One ends where a size depends on data, or a Loop begins.
#pragma once

#include "runtime/session.h"

namespace reprise {

/// The tensors of a run, by numbers that the stages agree on.
struct Frame {
  Run& run;
  std::unordered_map<int, DeviceTensor> values;
  /// The caller's tensor for a value that leaves the subgraph. Nothing for any other value.
  std::function<std::optional<DeviceTensor>(int value, DType type,
                                            const std::vector<int64_t>& shape)>
      destination;
  bool in_last_stage = false;  ///< of the whole run, so that nothing will read an input again
  int open_chains = 0;         ///< the calls of `run_stages` under way
  int may_overwrite = -1;      ///< an input that nothing will read again, in any stage

  std::vector<DeviceTensor> tensors(const std::vector<int>& numbers) const;
  /// A tensor to write `value` to.
  const DeviceTensor& define(int value, DType type, const std::vector<int64_t>& shape);
};

class Stage;
using StagePtr = std::shared_ptr<Stage>;

/// Safe for any number of threads at once.
class Stage : public Resource {
 public:
  /// Sets `next` to the stage that follows, if one does.
  virtual Task run(Frame& frame, StagePtr& next) = 0;
};

Task run_stages(StagePtr first, Frame& frame);

/// Guards and lowerings ask for values from deep inside. They are started again once those are
/// here.
struct Unread : std::exception {};

/// A stage's inputs in one run. It reads each one's values from the device at most once.
class StageInputs {
 public:
  explicit StageInputs(std::vector<DeviceTensor> tensors, Draw draw = {})
      : tensors_(std::move(tensors)), data_(tensors_.size()), draw_(draw) {}

  const std::vector<DeviceTensor>& tensors() const { return tensors_; }
  /// Throws `Unread` if there is no run yet, or in place of blocking a device that cannot.
  std::span<const std::byte> data(size_t input);
  /// Calls `attempt` again after each `Unread`, once the values have come.
  Task reading_as_needed(const std::function<Task()>& attempt);
  const Draw& draw() const { return draw_; }

 private:
  std::vector<DeviceTensor> tensors_;
  std::vector<HostBytes> data_;
  std::optional<Task> reading_;
  Draw draw_;
};

struct Compiled {
  Program program;
  std::vector<int> outputs;
  StagePtr next;
};

/// `Steps`, with the values of the frame that its positions stand for.
struct LoopSteps {
  int iteration;
  std::span<const int> carried;  ///< as the body reads them
  std::span<const int> results;  ///< the carried ones, and then the stacked
  Steps steps;
};

/// Runs the first of its Programs whose guards hold, and compiles another if none does.
class ProgramStage final : public Stage {
 public:
  static constexpr size_t kMostPrograms = 32;
  using Compiler = std::function<Compiled(StageInputs&)>;

  /// `in_f32` takes the runs in which a Program that `checks_range` cannot give the result.
  ProgramStage(std::vector<int> inputs, Compiler compile, StagePtr in_f32 = nullptr)
      : inputs_(std::move(inputs)), compile_(std::move(compile)), in_f32_(std::move(in_f32)) {}
  ~ProgramStage() override;

  Task run(Frame& frame, StagePtr& next) override { return run(frame, next, nullptr); }
  /// As the first stage of a Loop's body. If it is also the last, it may do several steps.
  Task run(Frame& frame, StagePtr& next, LoopSteps* loop);
  /// Compiles for these inputs ahead of the first run.
  void prepare(Session& session, StageInputs& inputs);

 private:
  struct Entry {
    ExecutablePtr executable;
    std::vector<int> outputs;
    StagePtr next;
    std::atomic<uint64_t> last_used;
  };
  using Entries = std::vector<std::shared_ptr<Entry>>;

  struct Match {
    std::shared_ptr<Entry> entry;
    std::vector<int64_t> symbols;
    Sizes sizes;
  };

  static std::optional<Match> match(const std::shared_ptr<Entry>& entry, StageInputs& inputs);
  std::optional<Match> find(StageInputs& inputs);
  Task find_or_compile(Session& session, RunInfo run, StageInputs& inputs,
                       std::optional<Match>& found);
  Task choose(Run& run, StageInputs& inputs, std::optional<Match>& found);
  void explain_misses(const Tracer& tracer, StageInputs& inputs) const;

  std::vector<int> inputs_;
  Compiler compile_;
  StagePtr in_f32_;
  /// The runs that go there at once, and how many will after the next failure.
  std::atomic<int> runs_in_f32_ = 0;
  std::atomic<int> next_runs_in_f32_ = 0;
  std::mutex compile_mutex_;
  std::mutex entries_mutex_;
  std::shared_ptr<const Entries> entries_ =
      std::make_shared<Entries>();  ///< replaced, never changed
  std::atomic<uint64_t> clock_ = 0;
};

/// The values of a Program's symbols for these inputs. Nothing if their ranks or sizes rule it out.
std::optional<std::vector<int64_t>> symbol_values(const Program& program, StageInputs& inputs);
/// Whether its guards hold too.
bool serves(const Program& program, StageInputs& inputs);

}  // namespace reprise
