// The bytes of a large weight. The host gives them up once the device has them.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>

namespace reprise {

class HostCopy {
 public:
  using Bytes = std::shared_ptr<std::byte[]>;

  explicit HostCopy(Bytes bytes) : bytes_(std::move(bytes)) {}

  Bytes get() {
    const std::lock_guard lock(mutex_);
    return bytes_ ? bytes_ : fetch_();
  }

  /// From now on `get` calls `fetch`, which only a Program that needs another layout has to.
  void release(std::function<Bytes()> fetch) {
    const std::lock_guard lock(mutex_);
    fetch_ = std::move(fetch);
    bytes_.reset();
  }

 private:
  std::mutex mutex_;
  Bytes bytes_;
  std::function<Bytes()> fetch_;
};

}  // namespace reprise
