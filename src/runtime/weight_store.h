// A session's weights on the device, each once however many Programs read it.
#pragma once

#include <mutex>
#include <unordered_map>

#include "ir/host_copy.h"
#include "ir/weight.h"
#include "runtime/memory.h"

namespace reprise {

class WeightStore {
 public:
  explicit WeightStore(std::shared_ptr<Memory> memory) : memory_(std::move(memory)) {}

  /// Packing may need a weight that only the device still has. If that device cannot block, this
  /// must come before `buffers`, and `held` must be kept until then. It takes one at a time.
  Task repack(const std::vector<WeightPtr>& weights, std::vector<BufferPtr>& held);
  /// Packs and uploads those that are missing. The host gives up the large weights that they are
  /// made from, whose buffers then stay for as long as the model does.
  std::vector<BufferPtr> buffers(const std::vector<WeightPtr>& weights);

 private:
  std::shared_ptr<Memory> memory_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<Buffer>> known_;
};

}  // namespace reprise
