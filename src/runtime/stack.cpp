#include "runtime/stack.h"

#include "base/error.h"

namespace reprise {

void Stack::push(DeviceTensor step) {
  constexpr int64_t kJoinedAtOnce = 64;
  constexpr int64_t kLargestJoined = 128 << 10;
  if (steps_++ == 0) each_ = {step.type, step.shape};
  require(step.shape == each_.shape, "node '", loop_, "' (Loop): cannot stack the shapes ",
          each_.shape, " and ", step.shape);
  const int64_t bytes = step.bytes();
  if (bytes == 0) return;
  const int64_t most = memory_->device()->capabilities().limits.buffer_bytes;
  if (steps_ * bytes > most) {
    fail(Fault::unsupported, "node '", loop_, "' (Loop): ", steps_, " steps give ", steps_ * bytes,
         " bytes, and the device holds at most ", most, " in one tensor");
  }
  pieces_.push_back(std::move(step));
  // The pieces are like the digits of `steps_`, in which a carry joins the last ones.
  for (int64_t size = 1; steps_ % (size * kJoinedAtOnce) == 0 && size * bytes <= kLargestJoined;
       size *= kJoinedAtOnce) {
    const size_t first = pieces_.size() - kJoinedAtOnce;
    pieces_[first] = join(first, size * kJoinedAtOnce);
    pieces_.resize(first + 1);
  }
}

DeviceTensor Stack::joined() const { return join(0, steps_); }

DeviceTensor Stack::join(size_t first, int64_t steps) const {
  std::vector<int64_t> shape = each_.shape;
  shape.insert(shape.begin(), steps);
  DeviceTensor all = DeviceTensor::allocate(memory_, each_.type, shape);
  const std::shared_ptr<Device>& device = memory_->device();
  std::vector<Command> copies;
  int64_t offset = 0;
  for (const DeviceTensor& piece : std::span(pieces_).subspan(first)) {
    copies.emplace_back(
        CopyCommand{{piece.allocation->buffer_on(device), piece.offset, piece.bytes()},
                    all.allocation->buffer_on(device),
                    offset});
    offset += piece.bytes();
  }
  if (!copies.empty()) device->record(std::move(copies))->submit();
  return all;
}

}  // namespace reprise
