#include "device/opencl/staging.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/copy.h"
#include "base/error.h"

namespace reprise::opencl {
namespace {

constexpr size_t kSmallestBlock = 16 << 10;
/// One piece is on the bus while the host copies the next.
constexpr size_t kLargestUpload = 16 << 20;
constexpr size_t kMostBusyBytes = 128 << 20;
constexpr size_t kMostSpareBytes = 128 << 20;

/// Few sizes, so that blocks fit again: powers of two, and then multiples of the largest upload.
size_t block_size(size_t bytes) {
  if (bytes <= kLargestUpload) return std::bit_ceil(std::max(bytes, kSmallestBlock));
  return round_up(static_cast<int64_t>(bytes), kLargestUpload);
}

}  // namespace

void Staging::Block::Unmapper::operator()(std::byte* data) const {
  if (is_forked()) return;
  api().EnqueueUnmapMemObject(queue, memory, data, 0, nullptr, nullptr);
  api().Flush(queue);
}

Staging::Staging(std::shared_ptr<Context> context)
    : context_(std::move(context)), queue_(context_->make_queue()) {}

Staging::~Staging() {
  if (is_forked()) return;
  for (const Block& block : busy_) {
    cl_event transfer = block.transfer.get();
    api().WaitForEvents(1, &transfer);
  }
}

Staging::Block Staging::pin(size_t size) {
  const auto action = [&] { return cat("pin ", size, " bytes for a transfer"); };
  cl_int code = CL_SUCCESS;
  MemoryHandle memory(
      api().CreateBuffer(context_->get(), CL_MEM_ALLOC_HOST_PTR, size, nullptr, &code));
  context_->check(code, action());
  void* data =
      api().EnqueueMapBuffer(queue_.get(), memory.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                             size, 0, nullptr, nullptr, &code);
  context_->check(code, action());
  const Block::Unmapper unmapper{queue_.get(), memory.get()};
  return {std::move(memory), {static_cast<std::byte*>(data), unmapper}, size};
}

void Staging::keep(Block block) {
  block.transfer.reset();
  if (block.size > kMostSpareBytes) return;
  spare_bytes_ += block.size;
  const size_t size = block.size;
  spare_.emplace(size, std::move(block));
  while (spare_bytes_ > kMostSpareBytes) spare_bytes_ -= spare_.extract(--spare_.end()).key();
}

Staging::Block Staging::take(size_t bytes) {
  context_->check();
  const auto largest = static_cast<size_t>(context_->capabilities().limits.buffer_bytes);
  const size_t size = std::max(bytes, std::min(block_size(bytes), largest));
  std::unique_lock lock(mutex_);
  while (!busy_.empty()) {
    if (busy_bytes_ > kMostBusyBytes) {
      context_->wait(busy_.front().transfer.get());
    } else if (status_of(busy_.front().transfer.get()) > CL_COMPLETE) {
      break;
    }
    busy_bytes_ -= busy_.front().size;
    keep(std::move(busy_.front()));
    busy_.pop_front();
  }
  if (auto found = spare_.extract(size)) {
    spare_bytes_ -= size;
    return std::move(found.mapped());
  }
  lock.unlock();
  return pin(size);
}

void Staging::give_back(Block block) noexcept {
  if (is_forked()) return;
  const std::lock_guard lock(mutex_);
  if (!block.transfer) return keep(std::move(block));
  busy_bytes_ += block.size;
  busy_.push_back(std::move(block));
}

void Staging::upload(cl_mem buffer, size_t offset, std::span<const std::byte> data) {
  for (size_t done = 0; done < data.size(); done += kLargestUpload) {
    const auto piece = data.subspan(done, std::min(data.size() - done, kLargestUpload));
    const auto size = static_cast<size_t>(round_up(std::ssize(piece), 4));
    Block block = take(size);
    const std::span<std::byte> words(block.data.get(), size);
    std::ranges::fill(words.last(4), std::byte{});
    parallel_copy(piece, words.first(piece.size()));
    {
      const Context::Turn turn = context_->take_turn();
      cl_event transfer = nullptr;
      context_->check(api().EnqueueWriteBuffer(turn.queue, buffer, CL_FALSE, offset + done, size,
                                               words.data(), 0, nullptr, &transfer),
                      "write a buffer");
      block.transfer.reset(transfer);
      api().Flush(turn.queue);  // If this fails, so does the next submit.
    }
    give_back(std::move(block));
  }
}

}  // namespace reprise::opencl
