// OpenCL 1.2 has no command buffers, so a recording queues its commands again for each submit.
#include "base/counters.h"
#include "device/opencl/resources.h"

namespace reprise::opencl {
namespace {

struct Enqueuer {
  Context& context;
  cl_command_queue queue;
  std::vector<EventHandle>* events;  ///< null unless the dispatches are timed

  void operator()(const DispatchCommand& command) const {
    const auto& kernel = static_cast<const BoundKernel&>(*command.bindings);
    const size_t group = kernel.program->threads;
    const size_t all = group * static_cast<size_t>(command.groups);
    cl_event event = nullptr;
    context.check(api().EnqueueNDRangeKernel(queue, kernel.handle.get(), 1, nullptr, &all, &group,
                                             0, nullptr, events == nullptr ? nullptr : &event),
                  "launch a kernel");
    if (events != nullptr) events->emplace_back(event);
  }

  void operator()(const CopyCommand& command) const {
    const BufferRange& from = command.from;
    if (from.size == 0) return;
    if (auto* readback = dynamic_cast<ReadbackBuffer*>(command.to.get()))
      return readback->enqueue_read(queue, from, command.offset);
    context.check(api().EnqueueCopyBuffer(queue, DeviceBuffer::handle(*from.buffer),
                                          DeviceBuffer::handle(*command.to), from.offset,
                                          command.offset, from.size, 0, nullptr, nullptr),
                  "copy a buffer");
  }

  void operator()(const ClearCommand& command) const { clear(context, queue, command.range); }
};

class ClRecording final : public Recording {
 public:
  ClRecording(std::shared_ptr<Stopwatch> stopwatch, std::vector<Command> commands)
      : stopwatch_(std::move(stopwatch)), commands_(std::move(commands)) {}

  void submit() override { enqueue(stopwatch_->context().take_turn(false), nullptr); }

  std::unique_ptr<PendingTimes> submit_timed() override {
    const Context::Turn turn = stopwatch_->take_turn();
    const int64_t submitted = host_time();
    std::vector<EventHandle> events;
    try {
      enqueue(turn, &events);
    } catch (const Error& error) {
      // Part of the work may run, so the caller must not try it again without timing.
      stopwatch_->context().lose(error.what());
      throw;
    }
    return stopwatch_->watch(std::move(events), submitted);
  }

  void prepare() override {}

 private:
  void enqueue(const Context::Turn& turn, std::vector<EventHandle>* events) const {
    Context& context = stopwatch_->context();
    for (const Command& command : commands_)
      std::visit(Enqueuer{context, turn.queue, events}, command);
    context.check(api().Flush(turn.queue), "start its work");
    ++counters().submits;
  }

  std::shared_ptr<Stopwatch> stopwatch_;
  std::vector<Command> commands_;
};

}  // namespace

void clear(Context& context, cl_command_queue queue, const BufferRange& range) {
  const cl_uint zero = 0;
  const cl_int code =
      api().EnqueueFillBuffer(queue, DeviceBuffer::handle(*range.buffer), &zero, sizeof(zero),
                              range.offset, range.size, 0, nullptr, nullptr);
  if (code != CL_SUCCESS) context.check(code, cat("fill a buffer of ", range.size, " bytes"));
}

std::unique_ptr<Recording> make_recording(std::shared_ptr<Stopwatch> stopwatch,
                                          std::vector<Command> commands) {
  return std::make_unique<ClRecording>(std::move(stopwatch), std::move(commands));
}

}  // namespace reprise::opencl
