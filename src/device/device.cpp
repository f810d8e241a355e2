#include "device/device.h"

#include "base/arithmetic.h"
#include "base/copy.h"
#include "base/counters.h"

namespace reprise {
namespace {

int64_t next_serial() {
  static std::atomic<int64_t> last;
  return ++last;
}

}  // namespace

Grid grid_of(int64_t groups, const Limits& limits) {
  const int64_t rows = ceil_divide(groups, limits.groups_per_axis);
  return {static_cast<uint32_t>(ceil_divide(groups, rows)), static_cast<uint32_t>(rows), 1};
}

Buffer::Buffer(int64_t size) : size_(size), serial_(next_serial()) {
  ++counters().buffers_created;
  counters().device_bytes += size;
}

Buffer::~Buffer() { counters().device_bytes -= size_; }

void Buffer::read(int64_t offset, std::span<std::byte> data) {
  copy_from_mapped(map().subspan(offset, data.size()), data);
}

}  // namespace reprise
