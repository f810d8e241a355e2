#include "device/device.h"

#include "base/counters.h"

namespace reprise {

Buffer::Buffer(int64_t size) : size_(size) {
  ++counters().buffers_created;
  counters().device_bytes += size;
}

Buffer::~Buffer() { counters().device_bytes -= size_; }

}  // namespace reprise
