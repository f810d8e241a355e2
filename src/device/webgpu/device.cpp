#include <utility>

#include "base/error.h"
#include "device/webgpu/resources.h"

namespace reprise::webgpu {
namespace {

class WebDevice final : public Device {
 public:
  explicit WebDevice(std::shared_ptr<Context> context)
      : context_(std::move(context)), stopwatch_(std::make_shared<Stopwatch>(context_)) {}

  const Capabilities& capabilities() const override { return context_->capabilities(); }
  shader::Printer printer() const override { return shader::print_wgsl; }

  BufferPtr create_buffer(int64_t size, Buffer::Usage usage, const std::string& label) override {
    check();
    return std::make_shared<WebBuffer>(context_, size, usage,
                                       debugging() == Debugging::none ? "" : valid_utf8(label));
  }

  PipelinePtr create_pipeline(const shader::Source& source, bool checked) override {
    check();
    WGPUDevice device = context_->device();
    WGPUShaderSourceWGSL wgsl{{nullptr, WGPUSType_ShaderSourceWGSL}, view_of(source.code)};
    const WGPUShaderModuleDescriptor description{.nextInChain = &wgsl.chain};
    const ShaderModuleHandle module(checked
                                        ? api().DeviceCreateShaderModule(device, &description)
                                        : api().DeviceCreateShaderModuleTrusted(
                                              device, &description, WGPUShaderRuntimeChecks_None));
    context_->check("compile a shader");

    auto pipeline = std::make_shared<WebPipeline>();
    pipeline->context = context_;
    pipeline->layout = layout_of(source);
    WGPUBindGroupLayout group = pipeline->layout.get();
    const WGPUPipelineLayoutDescriptor groups{.bindGroupLayoutCount = 1,
                                              .bindGroupLayouts = &group};
    const PipelineLayoutHandle layout(api().DeviceCreatePipelineLayout(device, &groups));
    const WGPUComputePipelineDescriptor descriptor{
        .layout = layout.get(), .compute = {.module = module.get(), .entryPoint = view_of("main")}};
    pipeline->handle.reset(api().DeviceCreateComputePipeline(device, &descriptor));
    context_->check("build a pipeline");
    return pipeline;
  }

  std::shared_ptr<Bindings> bind(const PipelinePtr& pipeline,
                                 std::vector<BufferRange> ranges) override {
    auto bindings = std::make_shared<WebBindings>();
    bindings->pipeline = std::static_pointer_cast<WebPipeline>(pipeline);
    bindings->ranges = std::move(ranges);
    std::vector<WGPUBindGroupEntry> entries;
    for (const BufferRange& range : bindings->ranges) {
      entries.push_back({.binding = static_cast<uint32_t>(entries.size()),
                         .buffer = WebBuffer::handle(*range.buffer),
                         .offset = static_cast<uint64_t>(range.offset),
                         .size = static_cast<uint64_t>(range.size)});
    }
    const WGPUBindGroupDescriptor descriptor{.layout = bindings->pipeline->layout.get(),
                                             .entryCount = entries.size(),
                                             .entries = entries.data()};
    bindings->handle.reset(api().DeviceCreateBindGroup(context_->device(), &descriptor));
    context_->check("bind buffers");
    return bindings;
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    return make_recording(stopwatch_, std::move(commands));
  }

  void write(Buffer& buffer, int64_t offset, std::span<const std::byte> data) override {
    check();
    static_cast<WebBuffer&>(buffer).write(offset, data);
  }

  void finish() override {
    context_->submit(nullptr);
    const auto signal = std::make_shared<Signal>();
    const auto on_done = [](WGPUQueueWorkDoneStatus status, WGPUStringView, void* token, void*) {
      Signal::raise(token, status == WGPUQueueWorkDoneStatus_Success);
    };
    api().QueueOnSubmittedWorkDone(context_->queue(), {nullptr, WGPUCallbackMode_AllowSpontaneous,
                                                       on_done, Signal::token(signal)});
    context_->wait(*signal);
  }

  Debugging debugging() const override { return context_->origin().debugging; }
  std::unique_ptr<Presenter> make_presenter() override { return webgpu::make_presenter(context_); }

  Health& health() const override { return *context_; }

 private:
  BindGroupLayoutHandle layout_of(const shader::Source& source) const {
    std::vector<WGPUBindGroupLayoutEntry> entries;
    const auto add = [&](WGPUBufferBindingType type) {
      entries.push_back({.binding = static_cast<uint32_t>(entries.size()),
                         .visibility = WGPUShaderStage_Compute,
                         .buffer = {.type = type}});
    };
    if (source.has_parameters) add(WGPUBufferBindingType_Uniform);
    for (const shader::Access access : source.bindings) {
      add(access == shader::Access::read ? WGPUBufferBindingType_ReadOnlyStorage
                                         : WGPUBufferBindingType_Storage);
    }
    const WGPUBindGroupLayoutDescriptor descriptor{.entryCount = entries.size(),
                                                   .entries = entries.data()};
    return BindGroupLayoutHandle(
        api().DeviceCreateBindGroupLayout(context_->device(), &descriptor));
  }

  std::shared_ptr<Context> context_;
  std::shared_ptr<Stopwatch> stopwatch_;
};

}  // namespace

std::shared_ptr<Device> open(Origin origin, const Capabilities& capabilities) {
  return std::make_shared<WebDevice>(std::make_shared<Context>(origin, capabilities));
}

}  // namespace reprise::webgpu
