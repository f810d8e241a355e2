// wgpu-native (27 and 29) frees a command buffer only if it was submitted. One that was encoded
// ahead and then not needed would stay for good, and with it every device buffer that it names.
// No call avoids that, so the flag that a submit sets in the handle is set here instead. The
// library is pinned, and the flag is touched only after a real submit was seen to set it.
#include <atomic>

#include "device/webgpu/api.h"

namespace reprise::webgpu {
namespace {

std::atomic<bool> flag_confirmed = false;

/// It follows the handle's pointer to its context and its 64-bit id.
unsigned char& submitted_flag(WGPUCommandBuffer commands) {
  return reinterpret_cast<unsigned char*>(commands)[sizeof(void*) + sizeof(uint64_t)];
}

}  // namespace

void probe_command_buffers(WGPUDevice device, WGPUQueue queue) {
  const CommandEncoderHandle encoder(api().DeviceCreateCommandEncoder(device, nullptr));
  const CommandBufferHandle empty(api().CommandEncoderFinish(encoder.get(), nullptr));
  WGPUCommandBuffer commands = empty.get();
  const unsigned char before = submitted_flag(commands);
  api().QueueSubmit(queue, 1, &commands);
  flag_confirmed = before == 0 && submitted_flag(commands) == 1;
}

void CommandBufferReleaser::operator()(WGPUCommandBuffer commands) const {
  if (flag_confirmed) submitted_flag(commands) = 1;
  api().CommandBufferRelease(commands);
}

}  // namespace reprise::webgpu
