// Presenting to a hidden window.
#include "base/hidden_window.h"
#include "device/vulkan/resources.h"

#ifdef _WIN32
#include <windows.h>
// It needs the header before it.
#include <vulkan/vulkan_win32.h>
#else
// All that Vulkan's header needs of XCB's.
// NOLINTBEGIN(readability-identifier-naming)
struct xcb_connection_t;
using xcb_window_t = uint32_t;
using xcb_visualid_t = uint32_t;
// NOLINTEND(readability-identifier-naming)
#include <vulkan/vulkan_xcb.h>
#endif

namespace reprise::vulkan {
namespace {

[[noreturn]] void refuse(const Context& context) {
  fail(Fault::device, context.capabilities().name,
       " cannot present to this display: use captureFrames, which needs none");
}

class Surface : public Resource {
 public:
  Surface(const ContextPtr& context, const HiddenWindow& window) : context_(context) {
    VkInstance instance = context->origin().instance;
#ifdef _WIN32
    const auto create = reinterpret_cast<PFN_vkCreateWin32SurfaceKHR>(
        vkGetInstanceProcAddr(instance, "vkCreateWin32SurfaceKHR"));
    const VkWin32SurfaceCreateInfoKHR info{VK_STRUCTURE_TYPE_WIN32_SURFACE_CREATE_INFO_KHR, nullptr,
                                           0, static_cast<HINSTANCE>(window.owner()),
                                           reinterpret_cast<HWND>(window.handle())};
#else
    const auto create = reinterpret_cast<PFN_vkCreateXcbSurfaceKHR>(
        vkGetInstanceProcAddr(instance, "vkCreateXcbSurfaceKHR"));
    const VkXcbSurfaceCreateInfoKHR info{VK_STRUCTURE_TYPE_XCB_SURFACE_CREATE_INFO_KHR, nullptr, 0,
                                         static_cast<xcb_connection_t*>(window.owner()),
                                         static_cast<xcb_window_t>(window.handle())};
#endif
    if (create == nullptr || !context->origin().presents) refuse(*context);
    context->check(create(instance, &info, nullptr, &handle_), "make a surface");
  }
  ~Surface() override {
    if (!context_->is_forked()) vkDestroySurfaceKHR(context_->origin().instance, handle_, nullptr);
  }
  VkSurfaceKHR handle() const { return handle_; }

 private:
  ContextPtr context_;
  VkSurfaceKHR handle_{};
};

VkSwapchainCreateInfoKHR swapchain_for(const Context& context, VkSurfaceKHR surface) {
  VkPhysicalDevice adapter = context.origin().adapter;
  VkBool32 supported = VK_FALSE;
  vkGetPhysicalDeviceSurfaceSupportKHR(adapter, context.origin().family, surface, &supported);
  VkSurfaceCapabilitiesKHR offered{};
  if (supported == VK_FALSE ||
      vkGetPhysicalDeviceSurfaceCapabilitiesKHR(adapter, surface, &offered) != VK_SUCCESS)
    refuse(context);
  const auto formats =
      list_of(VkSurfaceFormatKHR{}, vkGetPhysicalDeviceSurfaceFormatsKHR, adapter, surface);
  if (formats.empty()) refuse(context);
  // A run should not wait for the screen's refresh.
  const auto modes =
      list_of(VkPresentModeKHR{}, vkGetPhysicalDeviceSurfacePresentModesKHR, adapter, surface);
  const auto prompt = std::ranges::find_if(modes, [](VkPresentModeKHR mode) {
    return mode == VK_PRESENT_MODE_IMMEDIATE_KHR || mode == VK_PRESENT_MODE_MAILBOX_KHR;
  });
  const VkExtent2D own{HiddenWindow::kSide, HiddenWindow::kSide};
  const VkCompositeAlphaFlagsKHR blends = offered.supportedCompositeAlpha;
  return {.sType = VK_STRUCTURE_TYPE_SWAPCHAIN_CREATE_INFO_KHR,
          .surface = surface,
          .minImageCount = offered.minImageCount,
          .imageFormat = formats[0].format,
          .imageColorSpace = formats[0].colorSpace,
          .imageExtent = offered.currentExtent.width == UINT32_MAX ? own : offered.currentExtent,
          .imageArrayLayers = 1,
          .imageUsage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT,
          .preTransform = offered.currentTransform,
          .compositeAlpha = static_cast<VkCompositeAlphaFlagBitsKHR>(blends & ~(blends - 1)),
          .presentMode = prompt == modes.end() ? VK_PRESENT_MODE_FIFO_KHR : *prompt};
}

class VulkanPresenter final : public Presenter {
 public:
  explicit VulkanPresenter(std::shared_ptr<Queue> queue)
      : queue_(std::move(queue)),
        vk_(queue_->context->api()),
        surface_(queue_->context, window_),
        swapchain_(queue_->context, vk_.vkCreateSwapchainKHR, vk_.vkDestroySwapchainKHR,
                   swapchain_for(*queue_->context, surface_.handle()), "make a swapchain"),
        acquired_(queue_->context, vk_.vkCreateFence, vk_.vkDestroyFence,
                  VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "make a fence"),
        images_(list_of(VkImage{}, vk_.vkGetSwapchainImagesKHR, queue_->context->device(),
                        swapchain_.get())) {}

  void present() override {
    const std::lock_guard lock(mutex_);
    Context& context = *queue_->context;
    context.check();
    uint32_t image = 0;
    VkResult result = VK_ERROR_SURFACE_LOST_KHR;
    if (window_.is_alive())
      result = vk_.vkAcquireNextImageKHR(context.device(), swapchain_.get(), UINT64_MAX,
                                         VK_NULL_HANDLE, acquired_.get(), &image);
    if (result >= VK_SUCCESS) {
      context.check(vk_.vkWaitForFences(context.device(), 1, &acquired_.get(), VK_TRUE, UINT64_MAX),
                    "end the frame");
      context.check(vk_.vkResetFences(context.device(), 1, &acquired_.get()), "end the frame");
      make_presentable(images_[image]);
      result = queue_->present({.sType = VK_STRUCTURE_TYPE_PRESENT_INFO_KHR,
                                .swapchainCount = 1,
                                .pSwapchains = &swapchain_.get(),
                                .pImageIndices = &image});
    }
    if (result < VK_SUCCESS)
      fail(Fault::device, "cannot end the frame: the window or its display has gone");
  }

 private:
  void make_presentable(VkImage image) const {
    const auto commands = std::make_shared<CommandBuffer>(queue_->command_pools, false);
    const VkImageMemoryBarrier layout{.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                      .newLayout = VK_IMAGE_LAYOUT_PRESENT_SRC_KHR,
                                      .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                      .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                      .image = image,
                                      .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
    vk_.vkCmdPipelineBarrier(commands->handle(), VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                             VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, nullptr, 0, nullptr, 1,
                             &layout);
    commands->end();
    queue_->sleep_until(queue_->submit(commands));
  }

  std::shared_ptr<Queue> queue_;
  const DeviceApi& vk_;
  HiddenWindow window_;
  Surface surface_;
  Owned<VkSwapchainKHR> swapchain_;
  Owned<VkFence> acquired_;
  std::vector<VkImage> images_;
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Presenter> make_presenter(std::shared_ptr<Queue> queue) {
  return std::make_unique<VulkanPresenter>(std::move(queue));
}

}  // namespace reprise::vulkan
