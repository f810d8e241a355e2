// The Programs of one model, for one device and one set of options. A stage looks here before it
// compiles, and adds what it does compile.
#pragma once

#include <mutex>

#include "engine/serialize.h"

namespace reprise {

class ProgramArchive {
 public:
  ProgramArchive() = default;
  /// From the `bytes` of another, which this same build wrote.
  explicit ProgramArchive(const Serialized& bytes);

  Serialized bytes() const;
  size_t size() const;

  void add(const Subgraph& stage, const CompiledStage& compiled);
  /// The first of the Programs for `stage` that `serves` accepts.
  std::optional<CompiledStage> find(const Subgraph& stage,
                                    const std::function<bool(const Program&)>& serves) const;

 private:
  mutable std::mutex mutex_;
  std::multimap<Serialized, Serialized> programs_;  ///< by their stage
};

}  // namespace reprise
