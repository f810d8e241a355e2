// The pipelines of one Program. A step has variants for several sizes and a run needs one of each,
// so the others are built in the background.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "device/device.h"

namespace reprise {

class PipelineSet : public std::enable_shared_from_this<PipelineSet> {
 public:
  /// How a pipeline was come by.
  struct Creation {
    bool cached = false;
    Interval time;
  };

  PipelineSet(std::shared_ptr<Device> device, const std::vector<shader::Source>& sources,
              bool checked);

  void build(size_t shader);
  /// Leaves all that are not built to background threads, which drop them if this set goes.
  void defer_rest();
  /// Waits for those of `shaders` that are being built, and builds those that are still queued.
  void require(std::vector<int> shaders);
  bool is_complete() const { return missing_ == 0; }

  // These two are for a shader that has been built or required.
  const PipelinePtr& operator[](size_t shader) const { return slots_[shader].pipeline; }
  const Creation& creation(size_t shader) const { return slots_[shader].creation; }

 private:
  struct Slot {
    shader::Source source;
    std::mutex mutex;
    std::atomic<bool> is_built = false;
    PipelinePtr pipeline;
    Creation creation;
  };

  std::shared_ptr<Device> device_;
  bool checked_;
  std::deque<Slot> slots_;
  std::atomic<size_t> missing_;
  bool has_deferred_ = false;
};

}  // namespace reprise
