// A WebGPU command buffer can be submitted once, so a recording keeps its commands and encodes them
// again while the device runs the last encoding. See encoded.h for those that are then not needed.
#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/contains.h"
#include "base/counters.h"
#include "device/webgpu/resources.h"

namespace reprise::webgpu {
namespace {

/// In one command buffer. wgpu makes each pass two of Metal's, and loses the device when 4,096 of
/// those wait to be submitted.
constexpr int kMostPasses = 64;

class Encoder {
 public:
  /// `stamps` is null unless the dispatches are timed, and `grids` unless they are indirect.
  Encoder(const Context& context, Stamps* stamps, WGPUBuffer grids)
      : context_(context),
        stamps_(stamps),
        grids_(grids),
        encoder_(api().DeviceCreateCommandEncoder(context.device(), nullptr)) {}

  void operator()(const DispatchCommand& command) {
    const auto& bindings = static_cast<const WebBindings&>(*command.bindings);
    if (!pass_) begin_pass();
    const bool labelled = !command.label.empty();
    if (labelled)
      api().ComputePassEncoderPushDebugGroup(pass_.get(), view_of(valid_utf8(command.label)));
    api().ComputePassEncoderSetPipeline(pass_.get(), bindings.pipeline->handle.get());
    api().ComputePassEncoderSetBindGroup(pass_.get(), 0, bindings.handle.get(), 0, nullptr);
    if (grids_ != nullptr) {
      api().ComputePassEncoderDispatchWorkgroupsIndirect(pass_.get(), grids_,
                                                         sizeof(Grid) * dispatches_++);
    } else {
      const auto [x, y, z] = grid_of(command.groups, context_.capabilities().limits);
      api().ComputePassEncoderDispatchWorkgroups(pass_.get(), x, y, z);
    }
    if (labelled) api().ComputePassEncoderPopDebugGroup(pass_.get());
    if (stamps_ == nullptr) return;
    if (context_.stamps_inside_passes()) {
      stamps_->end_dispatch(pass_.get());
    } else {
      end_pass();
    }
    if (!stamps_->is_full()) return;
    end_pass();
    stamps_->resolve(encoder_.get());
  }

  int passes() const { return passes_; }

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
    ++passes_;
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
  WGPUBuffer grids_;
  uint64_t dispatches_ = 0;
  int passes_ = 0;
  CommandEncoderHandle encoder_;
  ComputePassEncoderHandle pass_;
};

bool is_dispatch(const Command& command) {
  return std::holds_alternative<DispatchCommand>(command);
}

/// The readback buffer that `command` writes, or null.
BufferPtr readback_of(const Command& command) {
  const auto* copy = std::get_if<CopyCommand>(&command);
  return copy != nullptr && static_cast<WebBuffer&>(*copy->to).is_readback() ? copy->to : nullptr;
}

class WebRecording final : public Recording {
 public:
  WebRecording(std::shared_ptr<Stopwatch> stopwatch, std::vector<Command> commands)
      : stopwatch_(std::move(stopwatch)), commands_(std::move(commands)) {
    for (const Command& command : commands_) {
      const BufferPtr readback = readback_of(command);
      if (readback && !contains(readbacks_, readback)) readbacks_.push_back(readback);
    }
  }
  ~WebRecording() override { context().redeem(ticket_); }

  void submit() override { run(false); }

  std::unique_ptr<PendingTimes> submit_timed() override {
    run(true);
    return std::move(stamps_);
  }

  void prepare() override {
    // Most that have been submitted only once are for sizes that will not come again.
    if (submits_ < 2 || ticket_ != 0 || evicted_ || !context().may_keep()) return;
    if (timed_ && !context().stamps_inside_passes()) return;  // It has too many passes.
    if (!ahead_) ahead_ = find_ahead();
    if (ahead_->empty()) return;
    try {
      stamps_ = timed_ ? make_stamps() : nullptr;
      if (!indirect_.grids) make_grids();
      indirect_.commands = encode(*ahead_, stamps_.get(), indirect_.grids.get());
    } catch (const Error&) {
      // The last submit went well. If timestamps fail again, the next one says so.
      if (timed_) return;
      throw;
    }
    ticket_ = context().keep(
        std::make_unique<Encoded>(context(), std::move(indirect_), readback_of(ahead_->back())));
  }

 private:
  using Commands = std::span<const Command>;

  Context& context() const { return stopwatch_->context(); }

  /// What can be encoded ahead: all the dispatches, and the copies to a readback buffer that
  /// follow.
  Commands find_ahead() const {
    const auto first = std::ranges::find_if(commands_, is_dispatch);
    auto end = std::find_if_not(first, commands_.end(), is_dispatch);
    // On D3D12, an indirect dispatch does not know how many workgroups it has.
    const auto is_folded = [&](const Command& command) {
      return std::get<DispatchCommand>(command).groups >
             context().capabilities().limits.groups_per_axis;
    };
    // A debugger should see neither indirect dispatches nor discarded ones.
    if (first == end || std::any_of(end, commands_.end(), is_dispatch) ||
        std::any_of(first, end, is_folded) || context().origin().debugging != Debugging::none)
      return {};
    const BufferPtr readback = end == commands_.end() ? nullptr : readback_of(*end);
    while (readback && end != commands_.end() && readback_of(*end) == readback) ++end;
    return {first, end};
  }

  /// With all the sheets that it can need, so that it cannot fail after a first part is submitted.
  std::unique_ptr<Stamps> make_stamps() const {
    const auto dispatches = std::ranges::count_if(commands_, is_dispatch);
    const int64_t passes =
        context().stamps_inside_passes() ? std::ssize(commands_) - dispatches + 1 : dispatches;
    return std::make_unique<Stamps>(
        stopwatch_, dispatches / (QuerySet::kStamps / 2) + ceil_divide(passes, kMostPasses) + 1);
  }

  void make_grids() {
    std::vector<Grid> grids;
    for (const Command& command : *ahead_) {
      if (const auto* dispatch = std::get_if<DispatchCommand>(&command))
        grids.push_back(grid_of(dispatch->groups, context().capabilities().limits));
    }
    const WGPUBufferDescriptor descriptor{
        .usage = WGPUBufferUsage_Indirect | WGPUBufferUsage_CopyDst,
        .size = grids.size() * sizeof(Grid)};
    BufferHandle buffer(api().DeviceCreateBuffer(context().device(), &descriptor));
    api().QueueWriteBuffer(context().queue(), buffer.get(), 0, grids.data(), descriptor.size);
    context().check("make room for grids");
    indirect_ = {.grids = std::move(buffer), .grid_bytes = descriptor.size};
  }

  CommandBufferHandle encode(Commands commands, Stamps* stamps, WGPUBuffer grids = nullptr) const {
    context().check();
    Encoder encoder(context(), stamps, grids);
    for (const Command& command : commands) std::visit(encoder, command);
    return encoder.finish();
  }

  void submit_last(WGPUCommandBuffer last) {
    timed_ ? stamps_->submit(last) : context().submit(last);
  }

  void encode_and_submit() {
    context().check();
    for (auto next = commands_.begin();;) {
      Encoder encoder(context(), stamps_.get(), nullptr);
      while (next != commands_.end() && encoder.passes() < kMostPasses)
        std::visit(encoder, *next++);
      const CommandBufferHandle part = encoder.finish();
      if (next == commands_.end()) return submit_last(part.get());
      timed_ ? stamps_->submit_part(part.get()) : context().submit(part.get());
    }
  }

  void run(bool timed) {
    std::unique_ptr<Encoded> encoded = context().redeem(ticket_);
    evicted_ = std::exchange(ticket_, 0) != 0 && !encoded;
    if (std::exchange(timed_, timed) != timed) encoded.reset();
    for (const BufferPtr& readback : readbacks_) static_cast<WebBuffer&>(*readback).claim().claim();
    if (encoded) {
      const Commands all(commands_);
      const auto submit_rest = [&](Commands rest) {
        if (!rest.empty()) context().submit(encode(rest, nullptr).get());
      };
      const size_t begin = ahead_->data() - all.data();
      submit_rest(all.first(begin));
      submit_last(encoded->commands().commands.get());
      indirect_ = std::move(encoded->commands());
      indirect_.commands.reset();
      submit_rest(all.subspan(begin + ahead_->size()));
    } else {
      stamps_ = timed ? make_stamps() : nullptr;
      encode_and_submit();
    }
    ++submits_;
    ++counters().submits;
  }

  std::shared_ptr<Stopwatch> stopwatch_;
  std::vector<Command> commands_;
  std::vector<BufferPtr> readbacks_;  ///< that they write
  std::optional<Commands> ahead_;
  IndirectCommands indirect_;  ///< between two encodings, only the grids
  bool timed_ = false;
  std::unique_ptr<Stamps> stamps_;
  uint64_t submits_ = 0;
  uint64_t ticket_ = 0;   ///< of the commands that were encoded ahead, if any were
  bool evicted_ = false;  ///< the last ones were encoded in vain, so the next are not
};

}  // namespace

std::unique_ptr<Recording> make_recording(std::shared_ptr<Stopwatch> stopwatch,
                                          std::vector<Command> commands) {
  return std::make_unique<WebRecording>(std::move(stopwatch), std::move(commands));
}

}  // namespace reprise::webgpu
