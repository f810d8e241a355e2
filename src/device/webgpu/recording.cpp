// A WebGPU command buffer can be submitted once, so a recording keeps its commands and encodes them
// again while the device runs the last encoding.
#include "base/arithmetic.h"
#include "base/counters.h"
#include "device/webgpu/resources.h"

namespace reprise::webgpu {
namespace {

class Encoder {
 public:
  explicit Encoder(const Context& context)
      : context_(context), encoder_(api().DeviceCreateCommandEncoder(context.device(), nullptr)) {}

  void operator()(const DispatchCommand& command) {
    const auto& bindings = static_cast<const WebBindings&>(*command.bindings);
    if (!pass_) pass_.reset(api().CommandEncoderBeginComputePass(encoder_.get(), nullptr));
    const int64_t rows =
        ceil_divide(command.groups, context_.capabilities().limits.groups_per_axis);
    api().ComputePassEncoderSetPipeline(pass_.get(), bindings.pipeline->handle.get());
    api().ComputePassEncoderSetBindGroup(pass_.get(), 0, bindings.handle.get(), 0, nullptr);
    api().ComputePassEncoderDispatchWorkgroups(pass_.get(), ceil_divide(command.groups, rows), rows,
                                               1);
  }

  void operator()(const CopyCommand& command) {
    end_pass();
    api().CommandEncoderCopyBufferToBuffer(encoder_.get(), WebBuffer::handle(*command.from.buffer),
                                           command.from.offset, WebBuffer::handle(*command.to),
                                           command.offset, command.from.size);
  }

  void operator()(const ClearCommand& command) {
    end_pass();
    api().CommandEncoderClearBuffer(encoder_.get(), WebBuffer::handle(*command.range.buffer),
                                    command.range.offset, command.range.size);
  }

  CommandBufferHandle finish() {
    end_pass();
    CommandBufferHandle commands(api().CommandEncoderFinish(encoder_.get(), nullptr));
    context_.check("encode commands");
    return commands;
  }

 private:
  void end_pass() {
    if (pass_) api().ComputePassEncoderEnd(pass_.get());
    pass_.reset();
  }

  const Context& context_;
  CommandEncoderHandle encoder_;
  ComputePassEncoderHandle pass_;
};

class WebRecording final : public Recording {
 public:
  WebRecording(std::shared_ptr<Context> context, std::vector<Command> commands)
      : context_(std::move(context)), commands_(std::move(commands)) {}

  void submit() override {
    prepare();
    const CommandBufferHandle encoded = std::move(next_);
    context_->submit(encoded.get());
    ++counters().submits;
  }

  void prepare() override {
    if (next_) return;
    context_->check();
    Encoder encoder(*context_);
    for (const Command& command : commands_) std::visit(encoder, command);
    next_ = encoder.finish();
  }

 private:
  std::shared_ptr<Context> context_;
  std::vector<Command> commands_;
  CommandBufferHandle next_;  ///< last, so that it goes before the buffers that it names
};

}  // namespace

std::unique_ptr<Recording> make_recording(std::shared_ptr<Context> context,
                                          std::vector<Command> commands) {
  return std::make_unique<WebRecording>(std::move(context), std::move(commands));
}

}  // namespace reprise::webgpu
