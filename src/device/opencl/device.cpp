#include <array>

#include "base/counters.h"
#include "device/opencl/resources.h"

namespace reprise::opencl {
namespace {

class ClDevice final : public Device {
 public:
  explicit ClDevice(const std::shared_ptr<Context>& context)
      : context_(context),
        staging_(std::make_shared<Staging>(context)),
        stopwatch_(std::make_shared<Stopwatch>(context)) {}

  const Capabilities& capabilities() const override { return context_->capabilities(); }
  shader::Printer printer() const override { return shader::print_opencl; }

  BufferPtr create_buffer(int64_t size, Buffer::Usage usage, const std::string&) override {
    check();
    if (usage == Buffer::Usage::readback) return std::make_shared<ReadbackBuffer>(staging_, size);
    cl_int code = CL_SUCCESS;
    MemoryHandle handle(
        api().CreateBuffer(context_->get(), CL_MEM_READ_WRITE, size, nullptr, &code));
    context_->check(code, cat("make a buffer of ", size, " bytes"));
    BufferPtr buffer = std::make_shared<DeviceBuffer>(std::move(handle), size);
    // It starts as zeros, as on WebGPU. Drivers allocate on first use, so a lack of memory also
    // shows here, and not halfway through a submit.
    const Context::Turn turn = context_->take_turn();
    clear(*context_, turn.queue, {buffer, 0, size});
    // Until the fill has run, dropping the buffer would not free it.
    context_->check(api().Flush(turn.queue), "start its work");
    return buffer;
  }

  /// OpenCL has no way to check a kernel's indices.
  PipelinePtr create_pipeline(const shader::Source& source, bool /*checked*/) override {
    check();
    auto program = std::make_shared<BuiltProgram>();
    program->handle = build(source.code);
    const KernelHandle kernel = make_kernel(*program);
    const auto query = [&](cl_kernel_work_group_info name, auto value) {
      context_->check(api().GetKernelWorkGroupInfo(kernel.get(), context_->device(), name,
                                                   sizeof(value), &value, nullptr),
                      "describe a kernel");
      return value;
    };
    program->threads = query(CL_KERNEL_COMPILE_WORK_GROUP_SIZE, std::array<size_t, 3>())[0];
    const size_t most = query(CL_KERNEL_WORK_GROUP_SIZE, size_t{});
    support_only(program->threads <= most, "a kernel needs work-groups of ", program->threads,
                 " threads, and the OpenCL driver of ", capabilities().name, " gives it ", most);
    return program;
  }

  std::shared_ptr<Bindings> bind(const PipelinePtr& pipeline,
                                 std::vector<BufferRange> ranges) override {
    check();
    auto bound = std::make_shared<BoundKernel>();
    bound->program = std::static_pointer_cast<BuiltProgram>(pipeline);
    bound->ranges = std::move(ranges);
    bound->handle = make_kernel(*bound->program);
    cl_uint argument = 0;
    const auto give = [&](size_t size, const void* value) {
      context_->check(api().SetKernelArg(bound->handle.get(), argument++, size, value),
                      "bind buffers");
    };
    for (const BufferRange& range : bound->ranges) {
      cl_mem memory = DeviceBuffer::handle(*range.buffer);
      const auto granules = static_cast<cl_uint>(range.offset / kBufferGranule);
      give(sizeof(cl_mem), static_cast<const void*>(&memory));
      give(sizeof(granules), &granules);
    }
    return bound;
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    return make_recording(stopwatch_, std::move(commands));
  }

  void write(Buffer& buffer, int64_t offset, std::span<const std::byte> data) override {
    counters().bytes_staged += data.size();
    staging_->upload(DeviceBuffer::handle(buffer), offset, data);
  }

  void finish() override {
    const EventHandle marker = context_->mark(context_->take_turn());
    ++counters().waits;
    context_->wait(marker.get());
  }

  Health& health() const override { return *context_; }

 private:
  ProgramHandle build(const std::string& text) const {
    cl_device_id device = context_->device();
    const char* start = text.c_str();
    cl_int code = CL_SUCCESS;
    ProgramHandle program(
        api().CreateProgramWithSource(context_->get(), 1, &start, nullptr, &code));
    context_->check(code, "take a kernel's source");
    // Without an option that relaxes it, the arithmetic keeps NaN, infinity and the sign of zero.
    const bool fuses =
        (property<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_FMA) != 0;
    const char* options = fuses ? "-cl-std=CL1.2 -w" : "-cl-std=CL1.2 -w -DSLOW_FMA";
    code = api().BuildProgram(program.get(), 1, &device, options, nullptr, nullptr);
    if (code == CL_BUILD_PROGRAM_FAILURE) {
      fail(Fault::device, "the device failed to compile a shader: ",
           query_text(api().GetProgramBuildInfo, program.get(), device, CL_PROGRAM_BUILD_LOG));
    }
    context_->check(code, "compile a shader");
    return program;
  }

  KernelHandle make_kernel(const BuiltProgram& program) const {
    cl_int code = CL_SUCCESS;
    KernelHandle kernel(api().CreateKernel(program.handle.get(), "run", &code));
    context_->check(code, "make a kernel");
    return kernel;
  }

  std::shared_ptr<Context> context_;
  std::shared_ptr<Staging> staging_;
  std::shared_ptr<Stopwatch> stopwatch_;
};

}  // namespace

ReadbackBuffer::ReadbackBuffer(std::shared_ptr<Staging> staging, int64_t size)
    : Buffer(size), staging_(std::move(staging)), block_(staging_->take(size)) {}

ReadbackBuffer::~ReadbackBuffer() { staging_->give_back(std::move(block_)); }

void ReadbackBuffer::enqueue_read(cl_command_queue queue, const BufferRange& from, int64_t offset) {
  cl_event transfer = nullptr;
  staging_->context().check(
      api().EnqueueReadBuffer(queue, DeviceBuffer::handle(*from.buffer), CL_FALSE, from.offset,
                              from.size, block_.data.get() + offset, 0, nullptr, &transfer),
      "read a buffer");
  block_.transfer.reset(transfer);
}

std::span<const std::byte> ReadbackBuffer::map() {
  staging_->context().check();
  if (block_.transfer) {
    ++counters().waits;
    staging_->context().wait(block_.transfer.get());
    block_.transfer.reset();
  }
  return {block_.data.get(), static_cast<size_t>(size())};
}

std::shared_ptr<Device> open(const std::shared_ptr<Context>& context) {
  return std::make_shared<ClDevice>(context);
}

}  // namespace reprise::opencl
