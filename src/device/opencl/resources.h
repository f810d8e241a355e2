// The Device interface's objects, on OpenCL.
#pragma once

#include "device/opencl/staging.h"
#include "device/opencl/stopwatch.h"

namespace reprise::opencl {

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(MemoryHandle handle, int64_t size) : Buffer(size), handle_(std::move(handle)) {}

  static cl_mem handle(const Buffer& buffer) {
    return static_cast<const DeviceBuffer&>(buffer).handle_.get();
  }
  std::span<const std::byte> map() override {
    fail(Fault::internal, "only a readback buffer can be mapped");
  }
  void unmap() override {}

 private:
  MemoryHandle handle_;
};

/// Host memory: a copy into it is a read.
class ReadbackBuffer final : public Buffer {
 public:
  ReadbackBuffer(std::shared_ptr<Staging> staging, int64_t size);
  ~ReadbackBuffer() override;

  void enqueue_read(cl_command_queue queue, const BufferRange& from, int64_t offset);
  std::span<const std::byte> map() override;
  void unmap() override {}

 private:
  std::shared_ptr<Staging> staging_;
  Staging::Block block_;
};

struct BuiltProgram final : Pipeline {
  ProgramHandle handle;
  size_t threads = 0;
};

/// Setting a kernel's arguments is the one thing that OpenCL does not make safe from any thread. So
/// each of these has a kernel of its own, whose arguments never change.
struct BoundKernel final : Bindings {
  std::shared_ptr<BuiltProgram> program;
  std::vector<BufferRange> ranges;
  KernelHandle handle;
};

void clear(Context& context, cl_command_queue queue, const BufferRange& range);

std::unique_ptr<Recording> make_recording(std::shared_ptr<Stopwatch> stopwatch,
                                          std::vector<Command> commands);

std::shared_ptr<Device> open(const std::shared_ptr<Context>& context);

}  // namespace reprise::opencl
