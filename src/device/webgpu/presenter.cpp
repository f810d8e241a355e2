// Presenting to a hidden window. wgpu-native ends the process on any error of a surface, so each
// step is checked before it is taken.
#include <algorithm>

#include "base/error.h"
#include "base/hidden_window.h"
#include "device/webgpu/resources.h"

namespace reprise::webgpu {
namespace {

SurfaceHandle surface_of(WGPUInstance instance, const HiddenWindow& window) {
#ifdef _WIN32
  WGPUSurfaceSourceWindowsHWND source{{nullptr, WGPUSType_SurfaceSourceWindowsHWND},
                                      window.owner(),
                                      reinterpret_cast<void*>(window.handle())};
#else
  WGPUSurfaceSourceXCBWindow source{{nullptr, WGPUSType_SurfaceSourceXCBWindow},
                                    window.owner(),
                                    static_cast<uint32_t>(window.handle())};
#endif
  const WGPUSurfaceDescriptor descriptor{.nextInChain = &source.chain};
  return SurfaceHandle(api().InstanceCreateSurface(instance, &descriptor));
}

class WebPresenter final : public Presenter {
 public:
  explicit WebPresenter(std::shared_ptr<Context> context)
      : context_(std::move(context)), surface_(surface_of(context_->origin().instance, window_)) {
    const WGPUSurfaceConfiguration configuration = choose_configuration();
    // It fails if another thread submits while it waits for the device.
    const std::unique_lock alone = context_->hold_queue();
    api().SurfaceConfigure(surface_.get(), &configuration);
  }

  ~WebPresenter() override {
    // Releasing a surface waits for the device, and that aborts if the driver has lost it.
    if (context_->is_lost()) std::ignore = surface_.release();
    const std::unique_lock alone = context_->hold_queue();
    surface_.reset();
  }

  void present() override {
    const std::lock_guard lock(mutex_);
    context_->check();
    WGPUSurfaceTexture image{.status = WGPUSurfaceGetCurrentTextureStatus_Lost};
    if (window_.is_alive()) api().SurfaceGetCurrentTexture(surface_.get(), &image);
    const TextureHandle texture(image.texture);
    if (image.status != WGPUSurfaceGetCurrentTextureStatus_SuccessOptimal &&
        image.status != WGPUSurfaceGetCurrentTextureStatus_SuccessSuboptimal) {
      fail(Fault::device, "cannot end the frame: the window or its display has gone");
    }
    clear(texture.get());
    const std::unique_lock alone = context_->hold_queue();
    api().SurfacePresent(surface_.get());
  }

 private:
  WGPUSurfaceConfiguration choose_configuration() const {
    WGPUSurfaceCapabilities offered{};
    const WGPUStatus status =
        api().SurfaceGetCapabilities(surface_.get(), context_->origin().adapter, &offered);
    if (status != WGPUStatus_Success || offered.formatCount == 0) {
      fail(Fault::device, context_->capabilities().name,
           " cannot present to this display: use captureFrames, which needs none");
    }
    // A run should not wait for the screen's refresh.
    const std::span modes(offered.presentModes, offered.presentModeCount);
    const auto prompt = std::ranges::find_if(modes, [](WGPUPresentMode mode) {
      return mode == WGPUPresentMode_Immediate || mode == WGPUPresentMode_Mailbox;
    });
    const WGPUSurfaceConfiguration configuration{
        .device = context_->device(),
        .format = offered.formats[0],
        .usage = WGPUTextureUsage_RenderAttachment,
        .width = HiddenWindow::kSide,
        .height = HiddenWindow::kSide,
        .alphaMode = WGPUCompositeAlphaMode_Auto,
        .presentMode = prompt == modes.end() ? WGPUPresentMode_Fifo : *prompt};
    api().SurfaceCapabilitiesFreeMembers(offered);
    return configuration;
  }

  /// An image has to be drawn to before it is presented.
  void clear(WGPUTexture texture) const {
    const TextureViewHandle view(api().TextureCreateView(texture, nullptr));
    const WGPURenderPassColorAttachment target{.view = view.get(),
                                               .depthSlice = WGPU_DEPTH_SLICE_UNDEFINED,
                                               .loadOp = WGPULoadOp_Clear,
                                               .storeOp = WGPUStoreOp_Store};
    const WGPURenderPassDescriptor descriptor{.colorAttachmentCount = 1,
                                              .colorAttachments = &target};
    const CommandEncoderHandle encoder(
        api().DeviceCreateCommandEncoder(context_->device(), nullptr));
    api().RenderPassEncoderEnd(
        RenderPassEncoderHandle(api().CommandEncoderBeginRenderPass(encoder.get(), &descriptor))
            .get());
    context_->submit(CommandBufferHandle(api().CommandEncoderFinish(encoder.get(), nullptr)).get());
  }

  std::shared_ptr<Context> context_;
  HiddenWindow window_;
  SurfaceHandle surface_;
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Presenter> make_presenter(std::shared_ptr<Context> context) {
  return std::make_unique<WebPresenter>(std::move(context));
}

}  // namespace reprise::webgpu
