// Commands that are encoded ahead of a submit that may never come.
//
// wgpu-native (27 and 29) frees a command buffer only if it was submitted, and until then keeps
// every buffer that it names. So these can be submitted to no effect: their dispatches are
// indirect, and discarding them sets the grids to zero first. All that still happens then is the
// copy to a readback buffer, which has to wait until nobody needs what that buffer holds.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "device/device.h"
#include "device/webgpu/api.h"

namespace reprise::webgpu {

class Context;

struct IndirectCommands {
  CommandBufferHandle commands;
  BufferHandle grids;  ///< three words for each dispatch
  size_t grid_bytes = 0;
};

/// Submits `unwanted` with empty grids.
void discard(Context& context, IndirectCommands unwanted) noexcept;

/// Whether a readback buffer holds results: from a submit that writes it until it is unmapped.
class ReadbackClaim {
 public:
  explicit ReadbackClaim(Context& context) : context_(context) {}

  void claim();
  void release();
  /// For commands that write the buffer. It may be put off until `release`.
  void discard(IndirectCommands unwanted);

 private:
  Context& context_;
  std::mutex mutex_;
  bool claimed_ = false;
  std::vector<IndirectCommands> unwanted_;
};

/// Discards its commands, unless they are taken.
class Encoded : public Resource {
 public:
  /// `readback` is the one readback buffer that the commands write, if there is one.
  Encoded(Context& context, IndirectCommands commands, BufferPtr readback)
      : context_(context), commands_(std::move(commands)), readback_(std::move(readback)) {}
  ~Encoded() override;

  IndirectCommands& commands() { return commands_; }

 private:
  Context& context_;
  IndirectCommands commands_;
  BufferPtr readback_;
};

}  // namespace reprise::webgpu
