// A Program with its pipelines and weights, which all of its Instances share.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "ir/host_copy.h"
#include "plan/program.h"
#include "runtime/memory.h"

namespace reprise {

/// A session's weights on the device, each once however many Programs read it.
class WeightStore {
 public:
  explicit WeightStore(std::shared_ptr<Memory> memory) : memory_(std::move(memory)) {}

  /// Packing may need a weight that only the device still has. If that device cannot block, this
  /// must come before `buffers`, and `held` must be kept until then.
  Task read_sources(const std::vector<WeightPtr>& weights, std::vector<HostCopy::Bytes>& held);
  /// Packs and uploads those that are missing.
  std::vector<BufferPtr> buffers(const std::vector<WeightPtr>& weights);

 private:
  std::shared_ptr<Memory> memory_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<Buffer>> known_;
};

struct Executable {
  /// How a pipeline was come by.
  struct Creation {
    bool cached = false;
    Interval time;
  };

  Executable(Program compiled, const std::shared_ptr<Device>& device, WeightStore& store,
             bool checked);

  Program program;
  std::vector<PipelinePtr> pipelines;   ///< one for each shader
  std::vector<Creation> creations;      ///< likewise
  std::vector<SignalPtr> compilations;  ///< of the pipelines that the device compiles on its own
  std::vector<BufferPtr> weights;
  /// No run will choose it again, so its Instances can go.
  mutable std::atomic<bool> retired = false;
};
using ExecutablePtr = std::shared_ptr<const Executable>;

}  // namespace reprise
