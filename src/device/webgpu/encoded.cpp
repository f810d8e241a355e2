#include "device/webgpu/encoded.h"

#include <chrono>
#include <thread>
#include <utility>

#include "device/webgpu/resources.h"

namespace reprise::webgpu {

void discard(Context& context, IndirectCommands unwanted) noexcept {
  using namespace std::chrono_literals;
  if (context.is_lost() || context.is_forked()) return;
  try {
    const auto is_idle = [&] { return api().DevicePoll(context.device(), 0, nullptr) != 0; };
    const bool was_idle = is_idle();
    const std::vector<std::byte> zeros(unwanted.grid_bytes);
    api().QueueWriteBuffer(context.queue(), unwanted.grids.get(), 0, zeros.data(), zeros.size());
    context.submit(unwanted.commands.get());
    unwanted = {};
    // Only a poll frees the buffers. On a busy device, whoever waits for it makes one.
    const auto end = std::chrono::steady_clock::now() + 20ms;
    while (was_idle && !is_idle() && std::chrono::steady_clock::now() < end)
      std::this_thread::yield();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only memory is lost
  }
}

void ReadbackClaim::claim() {
  const std::lock_guard lock(mutex_);
  claimed_ = true;
}

void ReadbackClaim::release() {
  const std::lock_guard lock(mutex_);
  claimed_ = false;
  for (IndirectCommands& each : std::exchange(unwanted_, {})) {
    webgpu::discard(context_, std::move(each));
    context_.note_put_off(-1);
  }
}

void ReadbackClaim::discard(IndirectCommands unwanted) {
  const std::lock_guard lock(mutex_);
  if (!claimed_) return webgpu::discard(context_, std::move(unwanted));
  unwanted_.push_back(std::move(unwanted));
  context_.note_put_off(1);
}

Encoded::~Encoded() {
  if (!commands_.commands) return;
  if (readback_) {
    static_cast<WebBuffer&>(*readback_).claim().discard(std::move(commands_));
  } else {
    discard(context_, std::move(commands_));
  }
}

}  // namespace reprise::webgpu
