// A device on the WebGPU of a browser or of Node.js. It cannot block, and has one thread.
#pragma once

#include <map>

#include "device/browser/handle.h"
#include "device/device.h"
#include "device/timeline.h"

namespace reprise::browser {

class BrowserBuffer final : public Buffer {
 public:
  BrowserBuffer(int handle, int64_t size) : Buffer(size), handle_(handle) {}

  static int handle(const Buffer& buffer) {
    return static_cast<const BrowserBuffer&>(buffer).handle_.get();
  }

  SignalPtr request_map() override;
  std::span<const std::byte> map() override;
  void read(int64_t offset, std::span<std::byte> data) override;
  void unmap() override;

 private:
  Handle handle_;
  SignalPtr mapped_;
};

struct BrowserBindings final : Bindings {
  BrowserBindings(int number, PipelinePtr pipeline, std::vector<BufferRange> ranges)
      : handle(number), pipeline(std::move(pipeline)), ranges(std::move(ranges)) {}

  Handle handle;
  PipelinePtr pipeline;
  std::vector<BufferRange> ranges;
};

class BrowserDevice final : public Device {
 public:
  BrowserDevice(int handle, Capabilities capabilities)
      : handle_(handle), capabilities_(std::move(capabilities)) {}

  const Capabilities& capabilities() const override { return capabilities_; }
  shader::Printer printer() const override { return shader::print_wgsl; }
  BufferPtr create_buffer(int64_t size, Buffer::Usage usage, const std::string& label) override;
  PipelinePtr create_pipeline(const shader::Source& source, bool checked) override;
  std::shared_ptr<Bindings> bind(const PipelinePtr& pipeline,
                                 std::vector<BufferRange> ranges) override;
  std::unique_ptr<Recording> record(std::vector<Command> commands) override;
  void write(Buffer& buffer, int64_t offset, std::span<const std::byte> data) override;
  bool takes_pieces() const override { return true; }
  SignalPtr request_finish() override;
  void finish() override { check(); }
  bool may_block() const override { return false; }
  Health& health() const override { return health_; }

  int handle() const { return handle_.get(); }
  Timeline& timeline() { return timeline_; }
  /// A caller's buffer, which keeps its identity for as long as a recording is bound to it.
  BufferPtr adopt(int handle, int64_t size);

 private:
  Handle handle_;
  Capabilities capabilities_;
  mutable Health health_;
  Timeline timeline_;
  std::map<int, std::weak_ptr<Buffer>> adopted_;
};

}  // namespace reprise::browser
