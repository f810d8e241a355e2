// A recording is one command buffer, encoded once. Timed submits have copies with timestamps, one
// for each submit whose times have not been read yet.
#include "base/counters.h"
#include "device/vulkan/resources.h"

namespace reprise::vulkan {
namespace {

struct Encode {
  CommandBuffer& out;

  void operator()(const DispatchCommand& command) const {
    out.dispatch(static_cast<const VulkanBindings&>(*command.bindings).set, command.groups,
                 command.label);
  }
  void operator()(const CopyCommand& command) const {
    out.copy(VulkanBuffer::range(command.from), VulkanBuffer::block(*command.to), command.offset);
  }
  void operator()(const ClearCommand& command) const {
    out.clear(VulkanBuffer::range(command.range));
  }
};

bool is_dispatch(const Command& command) {
  return std::holds_alternative<DispatchCommand>(command);
}

struct TimedCommands {
  TimedCommands(const Queue& queue, const std::vector<Command>& commands);

  CommandBufferPtr encoded;
  VkQueryPool queries{};  ///< `encoded` keeps it
  uint32_t stamps = 0;
  std::vector<size_t> ends;  ///< the stamp that ends each dispatch; the one before it starts it
  std::atomic<bool> unread = false;
};

TimedCommands::TimedCommands(const Queue& queue, const std::vector<Command>& commands)
    : encoded(std::make_shared<CommandBuffer>(queue.command_pools, true)) {
  const DeviceApi& vk = queue.context->api();
  const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = static_cast<uint32_t>(commands.size() + 1)};
  const auto pool = std::make_shared<Owned<VkQueryPool>>(
      queue.context, vk.vkCreateQueryPool, vk.vkDestroyQueryPool, info, "make timestamps");
  encoded->keep(pool);
  queries = pool->get();
  vk.vkCmdResetQueryPool(encoded->handle(), queries, 0, info.queryCount);
  const auto stamp = [&] {
    vk.vkCmdWriteTimestamp(encoded->handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries,
                           stamps);
    return stamps++;
  };
  for (size_t i = 0; i < commands.size(); ++i) {
    if (is_dispatch(commands[i]) && (i == 0 || !is_dispatch(commands[i - 1]))) stamp();
    std::visit(Encode{*encoded}, commands[i]);
    if (is_dispatch(commands[i])) ends.push_back(stamp());
  }
  encoded->end();
}

class Stamps final : public PendingTimes {
 public:
  Stamps(std::shared_ptr<Queue> queue, std::shared_ptr<TimedCommands> timed)
      : queue_(std::move(queue)),
        timed_(std::move(timed)),
        submit_(queue_->submit(timed_->encoded)) {
    timed_->unread = true;
  }

  std::vector<Interval> read() override {
    Context& context = *queue_->context;
    queue_->sleep_until(submit_);
    const int64_t done = host_time();
    std::vector<uint64_t> ticks(timed_->stamps);
    if (ticks.empty()) return {};
    context.check(
        context.api().vkGetQueryPoolResults(
            context.device(), timed_->queries, 0, timed_->stamps, ticks.size() * sizeof(uint64_t),
            ticks.data(), sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "deliver timestamps");
    timed_->unread = false;
    // The counter wraps at its width.
    const uint64_t mask = ~uint64_t{0} >> (64 - context.origin().timestamp_bits);
    for (uint64_t& tick : ticks) tick = ticks[0] + ((tick - ticks[0]) & mask);
    std::vector<Interval> times =
        intervals_between(ticks, timed_->ends, context.origin().properties.limits.timestampPeriod);
    queue_->timeline.place(times, {submitted_, done});
    return times;
  }

 private:
  std::shared_ptr<Queue> queue_;
  std::shared_ptr<TimedCommands> timed_;
  int64_t submitted_ = host_time();
  uint64_t submit_;
};

class VulkanRecording final : public Recording {
 public:
  VulkanRecording(std::shared_ptr<Queue> queue, std::vector<Command> commands)
      : queue_(std::move(queue)), commands_(std::move(commands)) {}

  void submit() override {
    timed_.clear();
    prepare();
    queue_->submit(encoded_);
    ++counters().submits;
  }

  std::unique_ptr<PendingTimes> submit_timed() override {
    queue_->context->check();
    auto stamps = std::make_unique<Stamps>(queue_, free_copy());
    ++counters().submits;
    return stamps;
  }

  void prepare() override {
    if (encoded_ || !timed_.empty()) return;
    queue_->context->check();
    auto encoded = std::make_shared<CommandBuffer>(queue_->command_pools, true);
    for (const Command& command : commands_) std::visit(Encode{*encoded}, command);
    encoded->end();
    encoded_ = std::move(encoded);
  }

 private:
  std::shared_ptr<TimedCommands> free_copy() {
    constexpr size_t kMostKept = 16;
    const auto found = std::ranges::find_if(timed_, [](const auto& copy) { return !copy->unread; });
    if (found != timed_.end()) return *found;
    if (timed_.size() == kMostKept) timed_.erase(timed_.begin());
    return timed_.emplace_back(std::make_shared<TimedCommands>(*queue_, commands_));
  }

  std::shared_ptr<Queue> queue_;
  std::vector<Command> commands_;
  CommandBufferPtr encoded_;
  std::vector<std::shared_ptr<TimedCommands>> timed_;
};

}  // namespace

std::unique_ptr<Recording> make_recording(std::shared_ptr<Queue> queue,
                                          std::vector<Command> commands) {
  return std::make_unique<VulkanRecording>(std::move(queue), std::move(commands));
}

}  // namespace reprise::vulkan
