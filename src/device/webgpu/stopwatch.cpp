#include "device/webgpu/stopwatch.h"

#include <thread>

#include "base/error.h"

namespace reprise::webgpu {
namespace {

constexpr size_t kMostSpareSheets = 64;
constexpr size_t kStampBytes = sizeof(uint64_t);

}  // namespace

Sheet Stopwatch::take() {
  if (const std::lock_guard lock(mutex_); !spare_.empty()) {
    Sheet sheet = std::move(spare_.back());
    spare_.pop_back();
    return sheet;
  }
  const auto buffer = [&](WGPUBufferUsage usage) {
    const WGPUBufferDescriptor descriptor{.usage = usage, .size = Sheet::kStamps * kStampBytes};
    return BufferHandle(api().DeviceCreateBuffer(context_->device(), &descriptor));
  };
  const WGPUQuerySetDescriptor queries{.type = WGPUQueryType_Timestamp, .count = Sheet::kStamps};
  Sheet sheet{QuerySetHandle(api().DeviceCreateQuerySet(context_->device(), &queries)),
              buffer(WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc),
              buffer(WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst)};
  context_->check("make room for timestamps");
  return sheet;
}

void Stopwatch::give_back(Sheet sheet) {
  sheet.used = 0;
  const std::lock_guard lock(mutex_);
  if (spare_.size() < kMostSpareSheets) spare_.push_back(std::move(sheet));
}

uint32_t Stamps::reserve(uint32_t count) {
  if (sheets_.empty() || sheets_.back().used + count > Sheet::kStamps)
    sheets_.push_back(stopwatch_->take());
  count_ += count;
  sheets_.back().used += count;
  return sheets_.back().used - count;
}

WGPUPassTimestampWrites Stamps::around_pass() {
  const uint32_t first = reserve(2);
  ends_.push_back(count_ - 1);
  return {nullptr, sheets_.back().queries.get(), first, first + 1};
}

void Stamps::start_pass(WGPUComputePassEncoder pass) {
  const uint32_t query = reserve(1);
  api().ComputePassEncoderWriteTimestamp(pass, sheets_.back().queries.get(), query);
}

void Stamps::end_dispatch(WGPUComputePassEncoder pass) {
  start_pass(pass);
  ends_.push_back(count_ - 1);
}

void Stamps::resolve(WGPUCommandEncoder encoder) const {
  for (const Sheet& sheet : sheets_) {
    api().CommandEncoderResolveQuerySet(encoder, sheet.queries.get(), 0, sheet.used,
                                        sheet.resolved.get(), 0);
    api().CommandEncoderCopyBufferToBuffer(encoder, sheet.resolved.get(), 0, sheet.readback.get(),
                                           0, sheet.used * kStampBytes);
  }
}

void Stamps::submit(WGPUCommandBuffer commands) {
  submitted_ = host_time();
  stopwatch_->context().submit(commands);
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
