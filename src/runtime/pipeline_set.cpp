#include "runtime/pipeline_set.h"

#include <algorithm>

#include "base/counters.h"
#include "base/parallel.h"
#include "device/background.h"
#include "device/exit.h"
#include "device/open_devices.h"
#include "device/shader_dump.h"

namespace reprise {

PipelineSet::PipelineSet(std::shared_ptr<Device> device, const std::vector<shader::Source>& sources,
                         bool checked)
    : device_(std::move(device)),
      checked_(checked),
      slots_(sources.size()),
      missing_(sources.size()) {
  for (size_t i = 0; i < sources.size(); ++i) slots_[i].source = sources[i];
}

void PipelineSet::build(size_t shader) {
  Slot& slot = slots_[shader];
  const std::lock_guard lock(slot.mutex);
  if (slot.is_built) return;
  if (!has_deferred_) dump_shader(slot.source);
  const int64_t start = host_time();
  bool is_new = false;
  slot.pipeline = cached_pipeline(device_, slot.source, checked_, is_new);
  if (is_new)
    ++(has_deferred_ ? counters().background_compilations : counters().shader_compilations);
  slot.creation = {!is_new, {start, host_time()}};
  slot.source = {};
  slot.is_built = true;
  --missing_;
}

void PipelineSet::defer_rest() {
  has_deferred_ = true;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].is_built) continue;
    dump_shader(slots_[i].source);
    compile_in_background([weak = weak_from_this(), i] {
      const auto set = weak.lock();
      if (!set) return;
      set->build(i);
      if (set->is_complete()) set->device_->save_pipelines(false);
    });
  }
}

void PipelineSet::require(std::vector<int> shaders) {
  std::erase_if(shaders, [&](int shader) { return slots_[shader].is_built.load(); });
  parallel_for(shaders.size(), [&, owner = std::this_thread::get_id()](size_t i) {
    stop_if_exiting(owner);
    build(shaders[i]);
  });
}

}  // namespace reprise
