#include "ir/host_copy.h"

#include <algorithm>

#include "base/parallel.h"

namespace reprise {

HostCopy::Bytes HostCopy::read() const {
  // Not a vector, which would first fill it with zeros on one thread.
  const std::shared_ptr<std::byte[]> bytes(new std::byte[size_]);
  const size_t pieces = (size_ + kPiece - 1) / kPiece;
  parallel_for(
      pieces,
      [&](size_t i) {
        read_(i * kPiece, {bytes.get() + i * kPiece, std::min(kPiece, size_ - i * kPiece)});
      },
      std::clamp<size_t>(pieces / 2, 1, 8));
  return bytes;
}

Task HostCopy::get(Bytes& into) {
  const std::lock_guard lock(mutex_);
  into = lent_ != nullptr ? Bytes(Bytes(), lent_) : known_.lock();
  if (into) co_return;
  if (read_) {
    into = read();
  } else {
    co_await fetch_(into);
  }
  known_ = into;
}

bool HostCopy::is_on_host() {
  const std::lock_guard lock(mutex_);
  return !fetch_;
}

void HostCopy::with_piece(size_t offset,
                          const std::function<void(std::span<const std::byte>)>& use) const {
  const size_t size = std::min(kPiece, size_ - offset);
  if (const std::byte* whole = lent_ != nullptr ? lent_ : owned_.get())
    return use({whole + offset, size});
  const std::unique_ptr<std::byte[]> piece(new std::byte[size]);
  read_(offset, {piece.get(), size});
  use({piece.get(), size});
}

void HostCopy::end_loan() {
  const std::lock_guard lock(mutex_);
  if (read_) known_ = owned_ = read();
  read_ = nullptr;
  lent_ = nullptr;
}

void HostCopy::release(Fetch fetch) {
  const std::lock_guard lock(mutex_);
  if (!fetch_) fetch_ = std::move(fetch);
  read_ = nullptr;
  lent_ = nullptr;
  owned_.reset();
}

}  // namespace reprise
