#include "runtime/executable.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/platform.h"
#include "device/exit.h"
#include "device/open_devices.h"
#include "runtime/tensor.h"

namespace reprise {
namespace {

Task read_back(Device& device, const BufferPtr& buffer, HostCopy::Bytes& bytes) {
  bytes = HostCopy::Bytes(new std::byte[buffer->size()]);
  return read_buffer(device, buffer, 0, {bytes.get(), static_cast<size_t>(buffer->size())});
}

}  // namespace

Task WeightStore::read_sources(const std::vector<WeightPtr>& weights,
                               std::vector<HostCopy::Bytes>& held) {
  if (memory_->device()->may_block()) co_return;
  std::vector<WeightPtr> needed;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::copy_if(weights, std::back_inserter(needed),
                         [&](const WeightPtr& weight) { return known_[weight->key].expired(); });
  }
  for (size_t i = 0; i < needed.size(); ++i) {
    const WeightPtr weight = needed[i];
    needed.insert(needed.end(), weight->recipe.sources.begin(), weight->recipe.sources.end());
    if (weight->host_copy) co_await weight->host_copy->get(held.emplace_back());
  }
}

std::vector<BufferPtr> WeightStore::buffers(const std::vector<WeightPtr>& weights) {
  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<BufferPtr> result;
  std::vector<size_t> missing;
  for (const WeightPtr& weight : weights) {
    std::weak_ptr<Buffer>& known = known_[weight->key];
    BufferPtr buffer = known.lock();
    if (!buffer) {
      known = buffer = memory_->allocate(weight->bytes(), Buffer::Usage::weight,
                                         weight->name.empty() ? "constant" : weight->name);
      missing.push_back(result.size());
    }
    result.push_back(std::move(buffer));
  }
  // Largest first, so that no long one is left for last.
  std::ranges::sort(missing, std::greater(), [&](size_t i) { return result[i]->size(); });
  // If this fails, the new buffers go with `result`, so none is ever found half written.
  parallel_for(missing.size(), [&](size_t i) {
    with_bytes(*weights[missing[i]],
               [&](auto bytes) { memory_->device()->write(*result[missing[i]], 0, bytes); });
  });
  bool released = false;
  for (const size_t i : missing) {
    if (!weights[i]->host_copy) continue;
    weights[i]->host_copy->release(
        [device = memory_->device(), buffer = result[i]](HostCopy::Bytes& bytes) {
          return read_back(*device, buffer, bytes);
        });
    released = true;
  }
  if (released) return_free_memory();
  return result;
}

Executable::Executable(Program compiled, const std::shared_ptr<Device>& device, WeightStore& store,
                       bool checked)
    : program(std::move(compiled)), pipelines(program.shaders.size()), creations(pipelines.size()) {
  // The weights go first, since they are the longest job.
  parallel_for(pipelines.size() + 1, [&, owner = std::this_thread::get_id()](size_t job) {
    stop_if_exiting(owner);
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
  for (const PipelinePtr& pipeline : pipelines) {
    if (SignalPtr compiled = pipeline->compiled()) compilations.push_back(std::move(compiled));
  }
  device->save_pipelines(false);
}

}  // namespace reprise
