// One Vulkan device, and the ownership of the objects that are made from it.
#pragma once

#include <atomic>
#include <mutex>

#include "device/device.h"
#include "device/vulkan/api.h"

namespace reprise::vulkan {

/// Where a device comes from. Both handles last as long as the process.
struct Origin {
  VkInstance instance;
  VkPhysicalDevice adapter;
  Debugging debugging = Debugging::none;
  uint32_t family = 0;  ///< of the queue
  uint32_t timestamp_bits = 0;
  bool presents = false;
  bool checks_bounds = false;       ///< a pipeline can ask for that
  bool reports_statistics = false;  ///< of pipelines, for REPRISE_SHADER_DIR
  VkPhysicalDeviceProperties properties{};
};

class Context : public Health {
 public:
  Context(const Origin& origin, Capabilities capabilities);
  ~Context();

  const Origin& origin() const { return origin_; }
  const Capabilities& capabilities() const { return capabilities_; }
  VkDevice device() const { return device_; }
  const DeviceApi& api() const { return api_; }
  bool has_labels() const {
    return origin_.debugging != Debugging::none && vkCmdBeginDebugUtilsLabelEXT != nullptr;
  }

  using Health::check;
  /// Fails if `result` is an error, which may be the loss of the device.
  void check(VkResult result, std::string_view action);

 private:
  Origin origin_;
  Capabilities capabilities_;
  VkDevice device_{};
  DeviceApi api_{};
};
using ContextPtr = std::shared_ptr<Context>;

/// Owns an object of a device, and keeps the device alive.
template <class Handle>
class Owned {
 public:
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned(ContextPtr context, Destroy destroy) : context_(std::move(context)), destroy_(destroy) {}
  template <class Create, class Info>
  Owned(ContextPtr context, Create create, Destroy destroy, const Info& info, const char* action)
      : Owned(std::move(context), destroy) {
    Handle made{};
    context_->check(create(context_->device(), &info, nullptr, &made), action);
    handle_ = made;
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_ != Handle{} && !context_->is_forked())
      destroy_(context_->device(), handle_, nullptr);
  }

  const Handle& get() const { return handle_; }
  Handle* put() { return &handle_; }

 private:
  ContextPtr context_;
  Destroy destroy_;
  Handle handle_{};
};

std::shared_ptr<Device> open(const Origin& origin, const Capabilities& capabilities);

}  // namespace reprise::vulkan
