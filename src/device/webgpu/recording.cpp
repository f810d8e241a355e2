// A WebGPU command buffer can be submitted once, so a recording keeps its commands and encodes them
// again while the device runs the last encoding.
#include <utility>

#include "base/arithmetic.h"
#include "base/counters.h"
#include "device/webgpu/resources.h"

namespace reprise::webgpu {
namespace {

class Encoder {
 public:
  /// `stamps` is null unless the dispatches are timed.
  Encoder(const Context& context, Stamps* stamps)
      : context_(context),
        stamps_(stamps),
        encoder_(api().DeviceCreateCommandEncoder(context.device(), nullptr)) {}

  void operator()(const DispatchCommand& command) {
    const auto& bindings = static_cast<const WebBindings&>(*command.bindings);
    if (!pass_) begin_pass();
    const int64_t rows =
        ceil_divide(command.groups, context_.capabilities().limits.groups_per_axis);
    const bool labelled = !command.label.empty();
    if (labelled)
      api().ComputePassEncoderPushDebugGroup(pass_.get(), view_of(valid_utf8(command.label)));
    api().ComputePassEncoderSetPipeline(pass_.get(), bindings.pipeline->handle.get());
    api().ComputePassEncoderSetBindGroup(pass_.get(), 0, bindings.handle.get(), 0, nullptr);
    api().ComputePassEncoderDispatchWorkgroups(pass_.get(), ceil_divide(command.groups, rows), rows,
                                               1);
    if (labelled) api().ComputePassEncoderPopDebugGroup(pass_.get());
    if (stamps_ == nullptr) return;
    if (context_.stamps_inside_passes()) {
      stamps_->end_dispatch(pass_.get());
    } else {
      end_pass();
    }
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
    if (stamps_ != nullptr) stamps_->resolve(encoder_.get());
    CommandBufferHandle commands(api().CommandEncoderFinish(encoder_.get(), nullptr));
    context_.check("encode commands");
    return commands;
  }

 private:
  void begin_pass() {
    const bool around = stamps_ != nullptr && !context_.stamps_inside_passes();
    const WGPUPassTimestampWrites writes =
        around ? stamps_->around_pass() : WGPUPassTimestampWrites{};
    const WGPUComputePassDescriptor descriptor{.timestampWrites = around ? &writes : nullptr};
    pass_.reset(api().CommandEncoderBeginComputePass(encoder_.get(), &descriptor));
    if (stamps_ != nullptr && !around) stamps_->start_pass(pass_.get());
  }

  void end_pass() {
    if (pass_) api().ComputePassEncoderEnd(pass_.get());
    pass_.reset();
  }

  const Context& context_;
  Stamps* stamps_;
  CommandEncoderHandle encoder_;
  ComputePassEncoderHandle pass_;
};

class WebRecording final : public Recording {
 public:
  WebRecording(std::shared_ptr<Stopwatch> stopwatch, std::vector<Command> commands)
      : stopwatch_(std::move(stopwatch)), commands_(std::move(commands)) {}
  ~WebRecording() override { stopwatch_->context().redeem(ticket_); }

  void submit() override {
    stopwatch_->context().submit(take(false).get());
    ++counters().submits;
  }

  std::unique_ptr<PendingTimes> submit_timed() override {
    const CommandBufferHandle encoded = take(true);
    stamps_->submit(encoded.get());
    ++counters().submits;
    return std::move(stamps_);
  }

  void prepare() override {
    if (ticket_ != 0 || evicted_) return;
    try {
      ticket_ = stopwatch_->context().keep(encode());
    } catch (const Error&) {
      // The last submit went well. If timestamps fail again, the next one says so.
      if (!timed_) throw;
    }
  }

 private:
  CommandBufferHandle encode() {
    const Context& context = stopwatch_->context();
    context.check();
    stamps_ = timed_ ? std::make_unique<Stamps>(stopwatch_) : nullptr;
    Encoder encoder(context, stamps_.get());
    for (const Command& command : commands_) std::visit(encoder, command);
    return encoder.finish();
  }

  CommandBufferHandle take(bool timed) {
    CommandBufferHandle ahead = stopwatch_->context().redeem(ticket_);
    evicted_ = std::exchange(ticket_, 0) != 0 && !ahead;
    if (std::exchange(timed_, timed) == timed && ahead) return ahead;
    ahead.reset();
    return encode();
  }

  std::shared_ptr<Stopwatch> stopwatch_;
  std::vector<Command> commands_;
  bool timed_ = false;
  std::unique_ptr<Stamps> stamps_;
  uint64_t ticket_ = 0;   ///< of the commands that were encoded ahead, if any were
  bool evicted_ = false;  ///< the last ones were encoded in vain, so the next are not
};

}  // namespace

std::unique_ptr<Recording> make_recording(std::shared_ptr<Stopwatch> stopwatch,
                                          std::vector<Command> commands) {
  return std::make_unique<WebRecording>(std::move(stopwatch), std::move(commands));
}

}  // namespace reprise::webgpu
