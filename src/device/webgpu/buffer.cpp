#include <algorithm>
#include <array>
#include <utility>

#include "base/arithmetic.h"
#include "base/copy.h"
#include "base/counters.h"
#include "device/webgpu/resources.h"

namespace reprise::webgpu {

WebBuffer::WebBuffer(std::shared_ptr<Context> context, int64_t size, Usage usage,
                     const std::string& label)
    : Buffer(size),
      context_(std::move(context)),
      usage_(usage),
      is_fresh_(usage == Usage::weight && is_writable()) {
  WGPUBufferDescriptor descriptor{.label = view_of(label),
                                  .usage = WGPUBufferUsage_CopyDst,
                                  .size = static_cast<uint64_t>(size),
                                  .mappedAtCreation = is_fresh_ ? 1U : 0U};
  descriptor.usage |= usage == Usage::readback ? WGPUBufferUsage_MapRead
                      : usage == Usage::parameters
                          ? WGPUBufferUsage_Uniform
                          : WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc;
  if (is_writable()) descriptor.usage |= WGPUBufferUsage_MapWrite;
  handle_.reset(api().DeviceCreateBuffer(context_->device(), &descriptor));
  context_->check(cat("make a buffer of ", size, " bytes"));
}

std::span<const std::byte> WebBuffer::map() {
  context_->check();
  if (!mapped_.empty()) return mapped_;
  const auto bytes = static_cast<size_t>(size());
  asked_to_map_ = true;
  context_->wait(*start_mapping(handle_.get(), bytes));
  mapped_ = {static_cast<const std::byte*>(mapped_range(handle_.get(), bytes)), bytes};
  return mapped_;
}

void WebBuffer::unmap() {
  if (std::exchange(asked_to_map_, false)) api().BufferUnmap(handle_.get());
  mapped_ = {};
  claim_.release();
}

WebBuffer::~WebBuffer() {
  if (is_readback() && !context_->is_lost() && !context_->is_forked()) WebBuffer::unmap();
}

void WebBuffer::write(int64_t offset, std::span<const std::byte> data) {
  if (is_fresh_) {
    is_fresh_ = false;
    return fill_and_unmap(0, size(), offset, data);
  }
  if (!data.empty() && !write_in_place(offset, data)) write_staged(offset, data);
}

void WebBuffer::fill_and_unmap(size_t first, size_t bytes, int64_t offset,
                               std::span<const std::byte> data) {
  auto* mapped = static_cast<std::byte*>(api().BufferGetMappedRange(handle_.get(), first, bytes));
  if (mapped == nullptr) fail(Fault::device, "the device failed to map ", bytes, " bytes");
  copy_to_mapped(data, std::span(mapped, bytes).subspan(offset - first));
  api().BufferUnmap(handle_.get());
  context_->check("write a buffer");
}

bool WebBuffer::write_in_place(int64_t offset, std::span<const std::byte> data) {
  if (!is_writable()) return false;
  // To submit commands that name a mapped buffer would end the process.
  const std::unique_lock alone = context_->hold_queue();
  // Mapping would wait for all work, and overtake a staged write.
  if (context_->submits() < staged_before_ || api().DevicePoll(context_->device(), 0, nullptr) == 0)
    return false;
  const int64_t first = offset / 8 * 8;
  const int64_t bytes = round_up(offset + std::ssize(data), 4) - first;
  const auto mapped = start_mapping(handle_.get(), bytes, WGPUMapMode_Write, first);
  while (!mapped->done) api().DevicePoll(context_->device(), 0, nullptr);
  context_->check("map a buffer");
  if (mapped->succeeded) fill_and_unmap(first, bytes, offset, data);
  return mapped->succeeded;
}

void WebBuffer::write_staged(int64_t offset, std::span<const std::byte> data) {
  constexpr size_t kLargestWrite = 64 << 20;
  while (!data.empty()) {
    std::array<std::byte, 4> word{};
    const bool partial = data.size() < word.size();
    const size_t taken = partial ? data.size() : std::min(data.size() / 4 * 4, kLargestWrite);
    if (partial) std::ranges::copy(data, word.begin());
    // A submit between the write and the count would make the write seem carried out.
    std::unique_lock alone =
        is_writable() ? context_->hold_queue() : std::unique_lock<std::mutex>();
    api().QueueWriteBuffer(context_->queue(), handle_.get(), offset,
                           partial ? word.data() : data.data(), partial ? word.size() : taken);
    context_->check("write a buffer");
    offset += static_cast<int64_t>(taken);
    data = data.subspan(taken);
    staged_before_ = context_->submits() + 1;
    alone = {};
    counters().bytes_staged += taken;
    context_->note_write(taken);
  }
}

}  // namespace reprise::webgpu
