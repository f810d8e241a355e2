// The Programs of one model, for one device and one set of options. A stage looks here before it
// compiles, and adds what it does compile.
#pragma once

#include <atomic>
#include <mutex>

#include "engine/serialize.h"

namespace reprise {

class ProgramArchive {
 public:
  /// For each stage. A model that needs more compiles for its data, and gains nothing from them.
  static constexpr size_t kMostPrograms = 8;

  /// Takes in the `bytes` of another, behind its own Programs. They are trusted: this same build
  /// wrote them for the same `program_key`.
  void merge(std::span<const uint8_t> bytes);
  Serialized bytes() const;
  size_t size() const;

  void add(const Subgraph& stage, const CompiledStage& compiled);
  /// The latest of the Programs for `stage` that `serves` accepts.
  std::optional<CompiledStage> find(const Subgraph& stage,
                                    const std::function<bool(const Program&)>& serves) const;
  /// Whether a Program was added since the last call.
  bool take_change() { return changed_ && changed_.exchange(false); }

 private:
  struct Programs {
    std::vector<Serialized> latest_first;
    size_t added = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Programs> stages_;  ///< by their digests
  std::atomic<bool> changed_ = false;
};

}  // namespace reprise
