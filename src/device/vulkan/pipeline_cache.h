// The driver's compiled pipelines, kept in a file between processes. docs/backends.md has its
// format.
#pragma once

#include <filesystem>

#include "device/vulkan/context.h"

namespace reprise::vulkan {

class PipelineCache {
 public:
  explicit PipelineCache(ContextPtr context);

  VkPipelineCache handle() const { return cache_.get(); }
  void note_addition() { changed_ = true; }
  /// Unless `last`, it keeps to a small share of the time. A file that cannot be written is no
  /// failure.
  void save(bool last);

 private:
  Owned<VkPipelineCache> load() const;

  ContextPtr context_;
  std::filesystem::path file_;  ///< empty if there is no folder for it
  Owned<VkPipelineCache> cache_;
  std::atomic<bool> changed_ = false;
  std::mutex mutex_;
  int64_t next_save_ = 0;
};

}  // namespace reprise::vulkan
