#include "device/device.h"

#include "base/copy.h"
#include "base/counters.h"

namespace reprise {
namespace {

int64_t next_serial() {
  static std::atomic<int64_t> last;
  return ++last;
}

}  // namespace

Buffer::Buffer(int64_t size) : size_(size), serial_(next_serial()) {
  ++counters().buffers_created;
  counters().device_bytes += size;
}

Buffer::~Buffer() { counters().device_bytes -= size_; }

void Buffer::read(int64_t offset, std::span<std::byte> data) {
  copy_from_mapped(map().subspan(offset, data.size()), data);
}

}  // namespace reprise
