// The Device interface's objects, on WebGPU.
#pragma once

#include "device/webgpu/stopwatch.h"

namespace reprise::webgpu {

class WebBuffer final : public Buffer {
 public:
  WebBuffer(std::shared_ptr<Context> context, BufferHandle handle, int64_t size, Usage usage)
      : Buffer(size), context_(std::move(context)), handle_(std::move(handle)), usage_(usage) {}
  ~WebBuffer() override;

  static WGPUBuffer handle(const Buffer& buffer) {
    return static_cast<const WebBuffer&>(buffer).handle_.get();
  }
  std::span<const std::byte> map() override;
  void unmap() override;
  bool is_readback() const { return usage_ == Usage::readback; }
  ReadbackClaim& claim() { return claim_; }

 private:
  std::shared_ptr<Context> context_;
  BufferHandle handle_;
  Usage usage_;
  bool asked_to_map_ = false;
  std::span<const std::byte> mapped_;
  ReadbackClaim claim_{*context_};
};

struct WebPipeline final : Pipeline {
  std::shared_ptr<Context> context;
  BindGroupLayoutHandle layout;
  ComputePipelineHandle handle;
};

struct WebBindings final : Bindings {
  std::shared_ptr<WebPipeline> pipeline;
  std::vector<BufferRange> ranges;
  BindGroupHandle handle;
};

std::unique_ptr<Presenter> make_presenter(std::shared_ptr<Context> context);

std::unique_ptr<Recording> make_recording(std::shared_ptr<Stopwatch> stopwatch,
                                          std::vector<Command> commands);

}  // namespace reprise::webgpu
