// The bytes of a large weight. They are first lent by the model's reader, and the host gives them
// up once the device has them. It makes its own copy only if the loan ends before that.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include "base/task.h"

namespace reprise {

class HostCopy {
 public:
  using Bytes = std::shared_ptr<const std::byte[]>;
  using Fetch = std::function<Task(Bytes&)>;
  /// Gives one piece, from any thread: `kPiece` bytes at a multiple of that, or the rest.
  using Read = std::function<void(size_t offset, std::span<std::byte>)>;
  static constexpr size_t kPiece = 1 << 20;

  /// Until `end_loan`, `read` gives the bytes. They are used where they lie, if `lent` says where.
  HostCopy(size_t size, Read read, const std::byte* lent)
      : size_(size), read_(std::move(read)), lent_(lent) {}

  /// Waits for the device unless the host, or an earlier caller, still holds the bytes.
  Task get(Bytes& into);
  /// Whether it has not been released.
  bool is_on_host();
  /// If so, this needs no memory for the whole. It must return before `release` is called.
  void with_piece(size_t offset, const std::function<void(std::span<const std::byte>)>& use) const;
  void end_loan();
  /// From now on `get` calls `fetch`, which only a Program that needs another layout has to.
  /// Nothing changes after the first call.
  void release(Fetch fetch);

 private:
  Bytes read() const;

  std::mutex mutex_;
  size_t size_;
  Read read_;
  const std::byte* lent_;
  Bytes owned_;
  std::weak_ptr<const std::byte[]> known_;
  Fetch fetch_;
};

}  // namespace reprise
