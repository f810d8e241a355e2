#include "device/vulkan/queue.h"

#include <bit>
#include <chrono>
#include <thread>
#include <utility>

#include "base/arithmetic.h"
#include "base/copy.h"
#include "base/counters.h"
#include "base/parallel.h"

namespace reprise::vulkan {
namespace {

/// Writes of this size go at once, so that the device copies one piece while the host fills the
/// next.
constexpr int64_t kLeastPiece = 1 << 20;
constexpr int64_t kLargestPiece = 8 << 20;
constexpr size_t kMostHeld = 1024;
constexpr int64_t kMostRunningBytes = 128 << 20;
constexpr int64_t kMostSpareBytes = 64 << 20;
/// A caller that never waits for results is held back here.
constexpr uint64_t kMostRunning = 1024;

const VkSemaphoreTypeCreateInfo kTimeline{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                          VK_SEMAPHORE_TYPE_TIMELINE};

}  // namespace

Queue::Queue(const ContextPtr& context)
    : context(context),
      command_pools(std::make_shared<CommandPools>(context)),
      allocator_(std::make_shared<Allocator>(context)),
      progress_(context, context->api().vkCreateSemaphore, context->api().vkDestroySemaphore,
                VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &kTimeline},
                "make a semaphore") {
  context->api().vkGetDeviceQueue(context->device(), context->origin().family, 0, &handle_);
}

Queue::~Queue() {
  if (!context->is_forked()) context->api().vkQueueWaitIdle(handle_);
}

uint64_t Queue::completed() const {
  uint64_t value = 0;
  context->check(
      context->api().vkGetSemaphoreCounterValue(context->device(), progress_.get(), &value),
      "finish its work");
  return std::max<uint64_t>(value, waited_for_);
}

void Queue::release_completed() {
  if (running_.empty()) return;
  for (const uint64_t done = completed(); !running_.empty() && running_.front().number <= done;
       running_.pop_front()) {
    for (const BlockPtr& block : running_.front().staging) {
      running_bytes_ -= block->size();
      // The largest go first: the small ones are what every run needs.
      spare_bytes_ += spare_.emplace(block->size(), block)->first;
      if (spare_bytes_ > kMostSpareBytes)
        spare_bytes_ -= spare_.extract(std::prev(spare_.end())).key();
    }
  }
}

BlockPtr Queue::allocate(int64_t size, Block::Place place) {
  try {
    return std::make_shared<Block>(allocator_, size, place);
  } catch (const Error&) {
    wait(submit(nullptr));
    return std::make_shared<Block>(allocator_, size, place);
  }
}

BlockPtr Queue::take_staging(int64_t bytes) {
  const auto size = static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(bytes, 256)));
  std::unique_lock lock(mutex_);
  for (release_completed(); running_bytes_ > kMostRunningBytes; release_completed()) {
    const uint64_t oldest = running_.front().number;
    lock.unlock();
    sleep_until(oldest);
    lock.lock();
  }
  if (auto found = spare_.extract(size)) {
    spare_bytes_ -= size;
    return found.mapped();
  }
  lock.unlock();
  return allocate(size, Block::Place::upload);
}

void Queue::hold(Write write) {
  std::unique_lock lock(mutex_);
  if (write.staging) held_bytes_ += write.target.size;
  held_.push_back(std::move(write));
  if (held_bytes_ < kLeastPiece && held_.size() < kMostHeld) return;
  lock.unlock();
  submit(nullptr);
}

void Queue::write_piece(const BlockPtr& target, int64_t offset, std::span<const std::byte> data) {
  const int64_t size = round_up(std::ssize(data), 4);
  BlockPtr staging = take_staging(size);
  copy_to_mapped(data, staging->bytes());
  hold({std::move(staging), {target, offset, size}});
}

bool Queue::host_may_write(Block& target) {
  if (!target.is_mapped()) return false;
  if (target.is_weight) return true;
  const std::lock_guard lock(mutex_);
  release_completed();
  return running_.empty() && std::ranges::none_of(held_, [&](const Write& earlier) {
           return earlier.target.block.get() == &target;
         });
}

void Queue::write(const BlockPtr& target, int64_t offset, std::span<const std::byte> data) {
  context->check();
  const int64_t size = std::ssize(data);
  const int64_t piece =
      std::clamp(static_cast<int64_t>(std::bit_floor(data.size() / 4)), kLeastPiece, kLargestPiece);
  if (size == 0) return;
  if (host_may_write(*target)) return copy_to_mapped(data, target->bytes().subspan(offset));
  counters().bytes_staged += size;
  if (size <= 2 * kLeastPiece) return write_piece(target, offset, data);
  parallel_for(ceil_divide(size, piece), [&](size_t i) {
    const int64_t first = static_cast<int64_t>(i) * piece;
    write_piece(target, offset + first, data.subspan(first, std::min(piece, size - first)));
  });
}

void Queue::clear(const BlockPtr& target) {
  if (!target->is_mapped()) return hold({nullptr, {target, 0, target->size()}});
  // A weight's write covers all but the end of its last granule.
  std::ranges::fill(target->bytes().last(target->is_weight ? kBufferGranule : target->size()),
                    std::byte{0});
}

uint64_t Queue::submit(const CommandBufferPtr& commands) {
  context->check();
  std::unique_lock lock(mutex_);
  Submit work{submitted_ + 1};
  if (!held_.empty()) {
    CommandBuffer& writes =
        *work.commands.emplace_back(std::make_shared<CommandBuffer>(command_pools, false));
    for (const auto& [staging, target] : held_) {
      if (staging) {
        writes.copy({staging, 0, target.size}, target.block, target.offset);
        work.staging.push_back(staging);
      } else {
        writes.clear(target);
      }
    }
    writes.end();
  }
  if (commands) work.commands.push_back(commands);
  if (work.commands.empty()) return submitted_;

  std::vector<VkCommandBuffer> handles(work.commands.size());
  std::ranges::transform(work.commands, handles.begin(), &CommandBuffer::handle);
  const VkTimelineSemaphoreSubmitInfo number{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &work.number};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &number,
                          .commandBufferCount = static_cast<uint32_t>(handles.size()),
                          .pCommandBuffers = handles.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &progress_.get()};
  context->check(context->api().vkQueueSubmit(handle_, 1, &info, VK_NULL_HANDLE), "take a submit");
  const uint64_t submitted = ++submitted_;
  for (Block* result : work.commands.back()->results()) result->writer = submitted;
  for (const BlockPtr& block : work.staging) running_bytes_ += block->size();
  running_.push_back(std::move(work));
  held_.clear();
  held_bytes_ = 0;
  release_completed();
  const bool far_ahead = running_.size() > kMostRunning;
  lock.unlock();
  if (far_ahead) sleep_until(submitted - kMostRunning);
  return submitted;
}

VkResult Queue::present(const VkPresentInfoKHR& info) {
  const std::lock_guard lock(mutex_);
  return context->api().vkQueuePresentKHR(handle_, &info);
}

void Queue::sleep_until(uint64_t submit) {
  constexpr uint64_t kNanoseconds = 100'000'000;
  const VkSemaphoreWaitInfo info{
      VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &progress_.get(), &submit};
  for (VkResult result = VK_TIMEOUT; result == VK_TIMEOUT;) {
    context->check();
    result = context->api().vkWaitSemaphores(context->device(), &info, kNanoseconds);
    context->check(result, "finish its work");
  }
  for (uint64_t known = waited_for_;
       known < submit && !waited_for_.compare_exchange_weak(known, submit);) {
  }
}

void Queue::wait(uint64_t submit) {
  using namespace std::chrono_literals;
  context->check();
  ++counters().waits;
  // A sleeping thread wakes late, so a short wait spins. A software adapter needs the core.
  const auto spin = context->capabilities().kind == AdapterKind::software ? 50us : 10000us;
  const auto end = std::chrono::steady_clock::now() + spin;
  while (completed() < submit) {
    if (std::chrono::steady_clock::now() > end) sleep_until(submit);
  }
  const std::lock_guard lock(mutex_);
  release_completed();
}

}  // namespace reprise::vulkan
