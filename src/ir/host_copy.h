// The bytes of a large weight. The host gives them up once the device has them.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/task.h"

namespace reprise {

class HostCopy {
 public:
  using Bytes = std::shared_ptr<std::byte[]>;
  using Fetch = std::function<Task(Bytes&)>;

  explicit HostCopy(Bytes bytes) : owned_(std::move(bytes)), known_(owned_) {}

  /// Waits for the device unless the host, or an earlier caller, still holds the bytes.
  Task get(Bytes& into) {
    const std::lock_guard lock(mutex_);
    into = known_.lock();
    if (into) co_return;
    co_await fetch_(into);
    known_ = into;
  }

  /// From now on `get` calls `fetch`, which only a Program that needs another layout has to.
  void release(Fetch fetch) {
    const std::lock_guard lock(mutex_);
    fetch_ = std::move(fetch);
    owned_.reset();
  }

 private:
  std::mutex mutex_;
  Bytes owned_;
  std::weak_ptr<std::byte[]> known_;
  Fetch fetch_;
};

}  // namespace reprise
