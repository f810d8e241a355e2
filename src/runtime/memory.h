// The device memory of one owner: a session, or the tensors that callers make themselves.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "device/device.h"

namespace reprise {

class Memory : public std::enable_shared_from_this<Memory> {
 public:
  static constexpr int64_t kNoBudget = INT64_MAX;
  /// Fewer unneeded bytes than this are kept, since making buffers again takes time.
  static constexpr int64_t kWorthFreeing = 8 << 20;

  Memory(std::shared_ptr<Device> device, int64_t budget)
      : device_(std::move(device)), budget_(budget) {}

  const std::shared_ptr<Device>& device() const { return device_; }
  bool has_budget() const { return budget_ != kNoBudget; }

  /// A new buffer of at least `bytes`, which counts against the budget while it lives.
  BufferPtr allocate(int64_t bytes, Buffer::Usage usage, const std::string& label);

  /// A buffer for a tensor. A loop that takes and returns the same sizes gets the same buffers.
  BufferPtr take(int64_t bytes);
  void give_back(BufferPtr buffer);
  /// Frees the returned buffers that no recording is bound to.
  void trim();
  /// Frees those that nothing has taken since the last sweep, if that is worth it. Says whether it
  /// did.
  bool sweep();

  /// While the owner is set, returned buffers are kept, and `drop_something` is called to make room
  /// until it answers that nothing is left.
  void set_owner(std::function<bool()> drop_something);

 private:
  struct Spare {
    BufferPtr buffer;
    bool stale = false;  ///< the last sweep found it here already
  };

  bool make_room();

  std::shared_ptr<Device> device_;
  int64_t budget_;
  std::shared_ptr<std::atomic<int64_t>> held_ = std::make_shared<std::atomic<int64_t>>(0);

  std::mutex mutex_;
  std::function<bool()> drop_something_;
  /// By size and serial, so that a run takes its buffers in the order in which the first made them.
  std::map<std::pair<int64_t, int64_t>, Spare> spare_;
  int64_t spare_bytes_ = 0;
};

}  // namespace reprise
