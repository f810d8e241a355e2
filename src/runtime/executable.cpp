#include "runtime/executable.h"

#include "base/parallel.h"
#include "device/adapters.h"

namespace reprise {

std::vector<BufferPtr> WeightStore::buffers(const std::vector<WeightPtr>& weights) {
  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<BufferPtr> result;
  std::vector<size_t> missing;
  for (const WeightPtr& weight : weights) {
    std::weak_ptr<Buffer>& known = known_[weight->key];
    BufferPtr buffer = known.lock();
    if (!buffer) {
      known = buffer = memory_->allocate(weight->bytes(), Buffer::Usage::storage,
                                         weight->name.empty() ? "constant" : weight->name);
      missing.push_back(result.size());
    }
    result.push_back(std::move(buffer));
  }
  // If this fails, the new buffers go with `result`, so none is ever found half written.
  parallel_for(missing.size(), [&](size_t i) {
    with_bytes(*weights[missing[i]],
               [&](auto bytes) { memory_->device()->write(*result[missing[i]], 0, bytes); });
  });
  return result;
}

Executable::Executable(Program compiled, const std::shared_ptr<Device>& device, WeightStore& store,
                       bool checked)
    : program(std::move(compiled)), pipelines(program.shaders.size()), creations(pipelines.size()) {
  // The weights go first, since they are the longest job.
  parallel_for(pipelines.size() + 1, [&](size_t job) {
    if (job == 0) {
      weights = store.buffers(program.weights);
      return;
    }
    const size_t i = job - 1;
    const int64_t start = host_time();
    bool is_new = false;
    pipelines[i] = cached_pipeline(device, program.shaders[i], checked, &is_new);
    creations[i] = {!is_new, {start, host_time()}};
  });
}

}  // namespace reprise
