// All that a host needs of one session: which nodes can run, loading them, and beginning a run.
#pragma once

#include "device/routes.h"
#include "engine/model.h"
#include "engine/options.h"
#include "engine/program_cache.h"

namespace reprise {

class Engine {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// Opens `adapter`, and reads its tuning file. `warn` may be called from any thread.
  Engine(Options options, const Adapter& adapter, const Warn& warn);

  const Options& options() const { return options_; }
  Session& session() { return session_; }
  const Session& session() const { return session_; }
  Device& device() const { return *session_.memory->device(); }
  FrameCapture& frame_capture() { return frame_capture_; }

  /// Why `node` cannot or may not run on the device. Nothing if it can.
  std::optional<std::string> why_declined(const OnnxNode& node,
                                          const std::shared_ptr<const ValueTable>& values) const;
  /// The same for one of `foreign_groups`, with the inputs and outputs of the graph around it.
  std::optional<std::string> why_declined(Subgraph group, ValueTable& values) const;
  /// Fails unless all of `subgraph` can run on the device.
  void require_supported(const Subgraph& subgraph) const;

  /// The Programs that there are for one subgraph on this device, with these options.
  struct Programs {
    std::string key;
    std::shared_ptr<ProgramArchive> archive;
  };
  /// With those that the program cache has.
  Programs programs_of(const Subgraph& subgraph) const;
  /// None of its nodes is declined. The Model must not outlive the Engine.
  Model load(Subgraph subgraph, ValueTable& table, std::optional<Programs> programs = {});
  /// Frees the device memory of a graph that runs have named.
  void release_graph(int id);
  /// Appends a line to the option `explainFile`, which is given.
  void explain(const std::string& record) const { compilation_->explain(record); }

 private:
  Options options_;
  Session session_;
  FrameCapture frame_capture_;
  std::shared_ptr<Compilation> compilation_;
  std::optional<ProgramCache> cache_;
};

/// The device that the options ask for, if they do.
std::optional<size_t> requested_device(const Options& options);
/// The adapter through which these options reach that device. It is open.
const Adapter& choose_adapter(const Options& options, size_t device, const Engine::Warn& warn);

}  // namespace reprise
