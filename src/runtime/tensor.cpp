#include "runtime/tensor.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/counters.h"
#include "base/error.h"
#include "shape/shape.h"

namespace reprise {
namespace {

MappedSink sink_into(std::span<std::byte> data) {
  return [data](Buffer& mapped, int64_t from, int64_t to, int64_t size) {
    mapped.read(from, data.subspan(to, size));
  };
}

Task read_pieces(Device& device, BufferPtr buffer, int64_t offset, int64_t bytes, MappedSink sink) {
  constexpr int64_t kPiece = 64 << 20;
  counters().bytes_downloaded += bytes;
  const int64_t end = round_up(offset + bytes, 4);
  int64_t first = offset / 4 * 4;
  const BufferPtr staging = device.create_buffer(
      std::clamp(round_up(end - first, kBufferGranule), kBufferGranule, kPiece),
      Buffer::Usage::readback, "download");
  for (int64_t done = 0; done < bytes; first += kPiece) {
    const int64_t size = std::min(end - first, kPiece);
    device.record({CopyCommand{{buffer, first, size}, staging, 0}})->submit();
    const int64_t skipped = std::max<int64_t>(offset - first, 0);
    const int64_t taken = std::min(size - skipped, bytes - done);
    co_await Wait(staging->request_map());
    sink(*staging, skipped, done, taken);
    staging->unmap();
    done += taken;
  }
}

}  // namespace

Task read_buffer(Device& device, BufferPtr buffer, int64_t offset, std::span<std::byte> data) {
  return read_pieces(device, std::move(buffer), offset, std::ssize(data), sink_into(data));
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
      counters().bytes_uploaded += data.size();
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
  counters().bytes_uploaded += data.size();
  replace(std::move(copy));
}

Task Allocation::download(int64_t offset, std::span<std::byte> data) {
  return fetch(offset, std::ssize(data), sink_into(data), data);
}

Task Allocation::download(int64_t offset, int64_t bytes, MappedSink sink) {
  return fetch(offset, bytes, std::move(sink), {});
}

Task Allocation::fetch(int64_t offset, int64_t bytes, MappedSink sink, std::span<std::byte> data) {
  const std::shared_ptr<Device> home = device();
  home->check();
  const Shortcut known = shortcut(offset, bytes);
  if (known.host && std::ssize(data) == bytes) {
    std::ranges::copy(*known.host, data.begin());
    co_return;
  }
  const Ticket& ticket = known.ticket;
  const auto readback = ticket.readback.lock();
  // Whoever holds the mutex may be waiting for the device.
  if (readback && readback->mutex.try_lock()) {
    const std::lock_guard lock(readback->mutex, std::adopt_lock);
    readback->fetched[ticket.output] = true;
    if (readback->run == ticket.run && ticket.offset >= 0) {
      counters().bytes_downloaded += bytes;
      co_await Wait(readback->buffer->request_map());
      sink(*readback->buffer, ticket.offset, 0, bytes);
      co_return;
    }
  }
  const Task reading = read_pieces(*home, buffer_on(home), offset, bytes, std::move(sink));
  co_await reading;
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
