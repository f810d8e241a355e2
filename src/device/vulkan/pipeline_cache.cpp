#include "device/vulkan/pipeline_cache.h"

#include "base/files.h"
#include "base/paths.h"

namespace reprise::vulkan {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr size_t kLargest = 64 << 20;

fs::path file_of(const VkPhysicalDeviceProperties& adapter) {
  const std::string folder = cache_folder();
  if (folder.empty()) return {};
  const std::string identity =
      cat(adapter.vendorID, ' ', adapter.deviceID, ' ', adapter.driverVersion, ' ',
          std::to_array(adapter.pipelineCacheUUID));
  return path_of(folder) / cat("pipelines-", kVersion, '-', stable_hash(identity), ".bin");
}

/// Drivers trust these bytes, and may crash on damaged ones.
std::string first_line(std::string_view data) {
  return cat("reprise-pipelines ", kVersion, ' ', data.size(), ' ', stable_hash(data), '\n');
}

/// Empty unless the file is whole.
std::string read_data(const fs::path& path) {
  const std::string text = read_file(path, 2 * kLargest);
  std::string data = text.substr(text.find('\n') + 1);
  return text.starts_with(first_line(data)) ? data : "";
}

}  // namespace

PipelineCache::PipelineCache(ContextPtr context)
    : context_(std::move(context)), file_(file_of(context_->origin().properties)), cache_(load()) {}

Owned<VkPipelineCache> PipelineCache::load() const {
  const std::string data = read_data(file_);
  const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = data.size(),
                                       .pInitialData = data.data()};
  const DeviceApi& vk = context_->api();
  return {context_, vk.vkCreatePipelineCache, vk.vkDestroyPipelineCache, info,
          "make a pipeline cache"};
}

void PipelineCache::save(bool last) {
  const std::lock_guard lock(mutex_);
  const int64_t start = host_time();
  if (file_.empty() || (!last && start < next_save_) || !changed_.exchange(false)) return;
  const DeviceApi& vk = context_->api();
  VkDevice device = context_->device();
  // Another process may have added to the file.
  const Owned<VkPipelineCache> all = load();
  size_t size = 0;
  if (vk.vkMergePipelineCaches(device, all.get(), 1, &cache_.get()) != VK_SUCCESS ||
      vk.vkGetPipelineCacheData(device, all.get(), &size, nullptr) != VK_SUCCESS)
    return;
  // Vulkan cannot drop single pipelines, so a full file starts anew.
  std::string data(size > kLargest ? 0 : size, '\0');
  if (data.empty() ||
      vk.vkGetPipelineCacheData(device, all.get(), &size, data.data()) == VK_SUCCESS) {
    data.resize(std::min(size, data.size()));
    replace_file(file_, first_line(data) + data);
  }
  next_save_ = start + 100 * (host_time() - start);
}

}  // namespace reprise::vulkan
