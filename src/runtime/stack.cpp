#include "runtime/stack.h"

#include "base/error.h"

namespace reprise {

void Stack::push(DeviceTensor step) {
  step.shape.insert(step.shape.begin(), 1);
  push_steps(std::move(step));
}

void Stack::push_steps(DeviceTensor steps) {
  const bool is_first = steps_ == 0;
  steps_ += steps.shape[0];
  if (!new_axis_) {
    require(steps.shape.size() > 1, "node '", loop_, "' (Loop): cannot join scalars");
    steps.shape[1] *= steps.shape[0];
    steps.shape.erase(steps.shape.begin());
  }
  const std::vector<int64_t> row(steps.shape.begin() + 1, steps.shape.end());
  const int64_t rows = steps.shape[0];
  if (is_first || (rows_ == 0 && rows > 0)) row_ = {steps.type, row};
  if (rows == 0) return;
  require(row == row_.shape, "node '", loop_, "' (Loop): cannot stack the shapes ", row_.shape,
          " and ", row);
  rows_ += rows;
  if (steps.bytes() == 0) return;
  const int64_t most = memory_->device()->capabilities().limits.buffer_bytes;
  if (const int64_t bytes = rows_ * row_.bytes(); bytes > most) {
    fail(Fault::unsupported, "node '", loop_, "' (Loop): ", steps_, " steps give ", bytes,
         " bytes, and the device holds at most ", most, " in one tensor");
  }
  pieces_.push_back({std::move(steps)});
  join_small_pieces();
}

/// The pieces are like the digits of a count, in which a carry joins the last ones.
void Stack::join_small_pieces() {
  constexpr size_t kJoinedAtOnce = 64;
  constexpr int64_t kLargestJoined = 8 << 20;
  while (pieces_.size() >= kJoinedAtOnce) {
    const auto last = std::span(pieces_).last(kJoinedAtOnce);
    int64_t rows = 0;
    for (const Piece& piece : last) {
      if (piece.joins != last[0].joins) return;
      rows += piece.tensor.shape[0];
    }
    if (rows * row_.bytes() > kLargestJoined) return;
    last[0] = {join(last, rows), last[0].joins + 1};
    pieces_.resize(pieces_.size() - kJoinedAtOnce + 1);
  }
}

DeviceTensor Stack::join(std::span<const Piece> pieces, int64_t rows) const {
  std::vector<int64_t> shape = row_.shape;
  shape.insert(shape.begin(), rows);
  DeviceTensor all = DeviceTensor::allocate(memory_, row_.type, shape);
  const std::shared_ptr<Device>& device = memory_->device();
  std::vector<Command> copies;
  int64_t offset = 0;
  for (const auto& [piece, joins] : pieces) {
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
