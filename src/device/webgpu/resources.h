// The Device interface's objects, on WebGPU.
#pragma once

#include "device/webgpu/stopwatch.h"

namespace reprise::webgpu {

class WebBuffer final : public Buffer {
 public:
  WebBuffer(std::shared_ptr<Context> context, int64_t size, Usage usage, const std::string& label);
  ~WebBuffer() override;

  static WGPUBuffer handle(const Buffer& buffer) {
    return static_cast<const WebBuffer&>(buffer).handle_.get();
  }
  std::span<const std::byte> map() override;
  void unmap() override;
  bool is_readback() const { return usage_ == Usage::readback; }
  ReadbackClaim& claim() { return claim_; }
  /// See `Device::write`. In unified memory the host writes the buffer itself, if the device is
  /// idle.
  void write(int64_t offset, std::span<const std::byte> data);

 private:
  bool is_writable() const { return context_->capabilities().unified_memory && !is_readback(); }
  bool write_in_place(int64_t offset, std::span<const std::byte> data);
  void write_staged(int64_t offset, std::span<const std::byte> data);
  void fill_and_unmap(size_t first, size_t bytes, int64_t offset, std::span<const std::byte> data);

  std::shared_ptr<Context> context_;
  BufferHandle handle_;
  Usage usage_;
  bool is_fresh_;                            ///< a weight that is still mapped from its creation
  std::atomic<uint64_t> staged_before_ = 0;  ///< the submit that carries its last staged write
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
