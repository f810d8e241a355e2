// Joins the compiler to the runtime, which knows nothing of ONNX.
#pragma once

#include "engine/program_archive.h"
#include "ops/lower.h"
#include "runtime/stage.h"

namespace reprise {

struct Compilation {
  CompileOptions options;
  /// Gets the explanation of each Program. May be empty.
  std::function<void(const std::string&)> explain;
  std::shared_ptr<ProgramArchive> archive;  ///< may be null
  /// Gets the archive after a load or a run that has added to it. May be empty.
  std::function<void(ProgramArchive&)> keep;
  int64_t chunk_tokens = 0;  ///< the most of a prompt that run at once, or 0 for all
};

std::vector<Example> examples_of(StageInputs& inputs);

/// The first stage of `subgraph`. Each stage compiles, and makes the next, when a run reaches it.
/// `earlier` counts the stages that lead to this one.
StagePtr make_stage(const Subgraph& subgraph, const std::shared_ptr<const Compilation>& compilation,
                    int earlier = 0);

/// Compiles `first` now, if the model fixes all that a Program depends on. Otherwise it uploads the
/// weights of the archive's latest Program, which the first run is likely to need again.
void prepare_stage(const Subgraph& subgraph, Stage& first, const Compilation& compilation,
                   Session& session);

/// Adds Programs to the archive for sizes that are guessed, as far as the model takes them.
void compile_for_guesses(const Subgraph& subgraph, const Compilation& compilation);

}  // namespace reprise
