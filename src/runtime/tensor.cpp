#include "runtime/tensor.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/copy.h"
#include "base/error.h"
#include "shape/shape.h"

namespace reprise {
namespace {

/// Shapes, indices and token ids up to this size stay known to the host.
constexpr int64_t kLargestHostCopy = 64 << 10;

}  // namespace

Task read_buffer(Device& device, BufferPtr buffer, int64_t offset, std::span<std::byte> data) {
  constexpr int64_t kPiece = 64 << 20;
  const int64_t end = round_up(offset + std::ssize(data), 4);
  int64_t first = offset / 4 * 4;
  const BufferPtr staging = device.create_buffer(
      std::clamp(round_up(end - first, kBufferGranule), kBufferGranule, kPiece),
      Buffer::Usage::readback, "download");
  for (; !data.empty(); first += kPiece) {
    const int64_t size = std::min(end - first, kPiece);
    device.record({CopyCommand{{buffer, first, size}, staging, 0}})->submit();
    const int64_t skipped = std::max<int64_t>(offset - first, 0);
    const int64_t taken = std::min<int64_t>(size - skipped, std::ssize(data));
    co_await Wait(staging->request_map());
    copy_from_mapped(staging->map().subspan(skipped, taken), data.first(taken));
    staging->unmap();
    data = data.subspan(taken);
  }
}

Allocation::~Allocation() {
  if (buffer_) memory_->give_back(std::move(buffer_));
}

std::shared_ptr<Device> Allocation::device() {
  const std::lock_guard lock(mutex_);
  return memory_->device();
}

BufferPtr Allocation::buffer_on(const std::shared_ptr<Device>& device) {
  const std::lock_guard lock(mutex_);
  if (device != memory_->device()) {
    memory_->device()->check();
    const auto memory = std::make_shared<Memory>(device, Memory::kNoBudget);
    if (buffer_) {
      std::vector<std::byte> data(size_);
      read_buffer(*memory_->device(), buffer_, 0, data).get();
      const BufferPtr moved = memory->take(size_);
      device->write(*moved, 0, data);
      // The old one is not given back, since a run on the old device may be about to read it.
      buffer_ = moved;
    }
    memory_ = memory;
  }
  if (!buffer_) buffer_ = memory_->take(size_);
  return buffer_;
}

void Allocation::replace(Shortcut shortcut) {
  const std::lock_guard lock(mutex_);
  std::erase_if(shortcuts_, [&](const Shortcut& old) {
    return old.offset < shortcut.offset + shortcut.bytes &&
           shortcut.offset < old.offset + old.bytes;
  });
  if (shortcut.host || shortcut.ticket.run != 0) shortcuts_.push_back(std::move(shortcut));
}

Allocation::Shortcut Allocation::shortcut(int64_t offset, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(
      shortcuts_, [&](const Shortcut& s) { return s.offset == offset && s.bytes == bytes; });
  return found == shortcuts_.end() ? Shortcut{} : *found;
}

void Allocation::written(int64_t offset, int64_t bytes, Ticket ticket) {
  replace({offset, bytes, std::move(ticket)});
}

HostBytes Allocation::host_copy(int64_t offset, int64_t bytes) {
  return shortcut(offset, bytes).host;
}

void Allocation::upload(int64_t offset, std::span<const std::byte> data) {
  Shortcut copy{offset, std::ssize(data)};
  if (copy.bytes <= kLargestHostCopy)
    copy.host = std::make_shared<std::vector<std::byte>>(data.begin(), data.end());
  const std::shared_ptr<Device> home = device();
  const BufferPtr buffer = buffer_on(home);
  if (owns_words(offset, copy.bytes)) {
    home->write(*buffer, offset, data);
  } else {
    // The device writes whole words, so the neighbours' bytes have to be written back with these.
    const int64_t first = offset / 4 * 4;
    std::vector<std::byte> words(round_up(offset + copy.bytes, 4) - first);
    read_buffer(*home, buffer, first, words).get();
    std::ranges::copy(data, words.begin() + (offset - first));
    home->write(*buffer, first, words);
  }
  replace(std::move(copy));
}

Task Allocation::download(int64_t offset, std::span<std::byte> data) {
  const std::shared_ptr<Device> home = device();
  home->check();
  const Shortcut known = shortcut(offset, std::ssize(data));
  if (known.host) {
    std::ranges::copy(*known.host, data.begin());
    co_return;
  }
  const auto readback = known.ticket.readback.lock();
  // Whoever holds the mutex may be waiting for the device.
  if (readback && readback->mutex.try_lock()) {
    const std::lock_guard lock(readback->mutex, std::adopt_lock);
    readback->fetched[known.ticket.output] = true;
    if (readback->run == known.ticket.run && known.ticket.offset >= 0) {
      co_await Wait(readback->buffer->request_map());
      copy_from_mapped(readback->buffer->map().subspan(known.ticket.offset, data.size()), data);
      co_return;
    }
  }
  co_await read_buffer(*home, buffer_on(home), offset, data);
}

DeviceTensor DeviceTensor::allocate(const std::shared_ptr<Memory>& memory, DType type,
                                    std::vector<int64_t> shape) {
  DeviceTensor tensor{type, std::move(shape)};
  tensor.allocation = std::make_shared<Allocation>(memory, tensor.bytes());
  return tensor;
}

int64_t DeviceTensor::bytes() const { return byte_size(type, element_count(shape)); }

Task DeviceTensor::read(HostBytes& into) const {
  into = bytes() > 0 ? allocation->host_copy(offset, bytes()) : nullptr;
  if (into) co_return;
  const auto data = std::make_shared<std::vector<std::byte>>(bytes());
  if (!data->empty()) co_await allocation->download(offset, *data);
  into = data;
}

void copy_bytes(const Location& from, const Location& to, int64_t bytes) {
  const std::shared_ptr<Device> device = to.allocation->device();
  const bool direct = from.allocation != to.allocation && from.allocation->device() == device &&
                      from.offset % 4 == 0 && to.allocation->owns_words(to.offset, bytes);
  if (!direct || from.allocation->host_copy(from.offset, bytes)) {
    std::vector<std::byte> data(bytes);
    from.allocation->download(from.offset, data).get();
    return to.allocation->upload(to.offset, data);
  }
  const CopyCommand copy{{from.allocation->buffer_on(device), from.offset, round_up(bytes, 4)},
                         to.allocation->buffer_on(device),
                         to.offset};
  device->record({copy})->submit();
  to.allocation->written(to.offset, bytes);
}

}  // namespace reprise
