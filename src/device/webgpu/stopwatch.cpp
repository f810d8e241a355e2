#include "device/webgpu/stopwatch.h"

#include <thread>
#include <utility>

#include "base/error.h"

namespace reprise::webgpu {
namespace {

constexpr size_t kMostSpareSheets = 64;
constexpr size_t kStampBytes = sizeof(uint64_t);

}  // namespace

Sheet Stopwatch::take() {
  const auto buffer = [&](WGPUBufferUsage usage) {
    const WGPUBufferDescriptor descriptor{.usage = usage, .size = QuerySet::kStamps * kStampBytes};
    return BufferHandle(api().DeviceCreateBuffer(context_->device(), &descriptor));
  };
  const std::lock_guard lock(mutex_);
  QuerySet& set = sets_[turns_++ % sets_.size()];
  if (!set.queries) {
    const WGPUQuerySetDescriptor queries{.type = WGPUQueryType_Timestamp,
                                         .count = QuerySet::kStamps};
    QuerySet made{QuerySetHandle(api().DeviceCreateQuerySet(context_->device(), &queries)),
                  buffer(WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc)};
    context_->check("make room for timestamps");
    set = std::move(made);
  }
  if (spare_.empty()) {
    BufferHandle readback = buffer(WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
    context_->check("make room for timestamps");
    return {std::move(readback), &set};
  }
  Sheet sheet{std::move(spare_.back().readback), &set};
  spare_.pop_back();
  return sheet;
}

void Stopwatch::give_back(Sheet sheet) {
  const std::lock_guard lock(mutex_);
  if (spare_.size() < kMostSpareSheets) spare_.push_back(std::move(sheet));
}

Stamps::Stamps(std::shared_ptr<Stopwatch> stopwatch, int64_t most_sheets)
    : stopwatch_(std::move(stopwatch)) {
  while (std::ssize(blank_) < most_sheets) blank_.push_back(stopwatch_->take());
}

uint32_t Stamps::reserve(uint32_t count) {
  if (!std::exchange(is_open_, true)) {
    ensure(!blank_.empty(), "a submit has more timestamps than were foreseen");
    sheets_.push_back(std::move(blank_.back()));
    blank_.pop_back();
  }
  count_ += count;
  sheets_.back().used += count;
  return sheets_.back().used - count;
}

WGPUPassTimestampWrites Stamps::around_pass() {
  const uint32_t first = reserve(2);
  ends_.push_back(count_ - 1);
  return {nullptr, sheets_.back().set->queries.get(), first, first + 1};
}

void Stamps::start_pass(WGPUComputePassEncoder pass) {
  const uint32_t query = reserve(1);
  api().ComputePassEncoderWriteTimestamp(pass, sheets_.back().set->queries.get(), query);
}

void Stamps::end_dispatch(WGPUComputePassEncoder pass) {
  start_pass(pass);
  ends_.push_back(count_ - 1);
}

void Stamps::resolve(WGPUCommandEncoder encoder) {
  if (!std::exchange(is_open_, false)) return;
  const auto& [readback, set, used] = sheets_.back();
  api().CommandEncoderResolveQuerySet(encoder, set->queries.get(), 0, used, set->resolved.get(), 0);
  api().CommandEncoderCopyBufferToBuffer(encoder, set->resolved.get(), 0, readback.get(), 0,
                                         used * kStampBytes);
}

void Stamps::submit_part(WGPUCommandBuffer commands) {
  if (submitted_ == 0) submitted_ = host_time();
  stopwatch_->context().submit(commands);
}

void Stamps::submit(WGPUCommandBuffer commands) {
  submit_part(commands);
  for (Sheet& sheet : std::exchange(blank_, {})) stopwatch_->give_back(std::move(sheet));
  for (const Sheet& sheet : sheets_)
    mapped_.push_back(start_mapping(sheet.readback.get(), sheet.used * kStampBytes));
}

std::vector<Interval> Stamps::read() {
  const Context& context = stopwatch_->context();
  std::vector<uint64_t> ticks;
  ticks.reserve(count_);
  for (size_t i = 0; i < sheets_.size(); ++i) {
    // It sleeps first: a thread that waits for results is polling already, and should not find the
    // device's locks taken.
    while (!mapped_[i]->done) {
      context.check();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (!mapped_[i]->done) api().DevicePoll(context.device(), 0, nullptr);
    }
    context.check("deliver timestamps");
    if (!mapped_[i]->succeeded) fail(Fault::device, "the device failed to deliver timestamps");
    Sheet& sheet = sheets_[i];
    const auto* first =
        static_cast<const uint64_t*>(mapped_range(sheet.readback.get(), sheet.used * kStampBytes));
    ticks.insert(ticks.end(), first, first + sheet.used);
    api().BufferUnmap(sheet.readback.get());
    stopwatch_->give_back(std::move(sheet));
  }
  if (ticks.empty()) return {};

  std::vector<Interval> times =
      intervals_between(ticks, ends_, api().QueueGetTimestampPeriod(context.queue()));
  stopwatch_->timeline().place(times, {submitted_, mapped_.back()->time});
  return times;
}

}  // namespace reprise::webgpu
