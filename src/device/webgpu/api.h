// The WebGPU functions, loaded from wgpu-native when they are first needed, and owners for its
// handles.
#pragma once

#include <webgpu.h>
#include <wgpu.h>

#include <memory>
#include <string>
#include <string_view>

namespace reprise::webgpu {

// clang-format off
#define REPRISE_WEBGPU_FUNCTIONS(X)                                                                \
  X(AdapterGetInfo) X(AdapterGetLimits) X(AdapterHasFeature) X(AdapterInfoFreeMembers)             \
  X(AdapterRequestDevice) X(BindGroupLayoutRelease) X(BindGroupRelease)                            \
  X(BufferGetConstMappedRange) X(BufferMapAsync) X(BufferRelease) X(BufferUnmap)                   \
  X(CommandBufferRelease) X(CommandEncoderBeginComputePass) X(CommandEncoderClearBuffer)           \
  X(CommandEncoderCopyBufferToBuffer) X(CommandEncoderFinish) X(CommandEncoderRelease)             \
  X(ComputePassEncoderDispatchWorkgroups) X(ComputePassEncoderEnd) X(ComputePassEncoderRelease)    \
  X(ComputePassEncoderSetBindGroup) X(ComputePassEncoderSetPipeline) X(ComputePipelineRelease)     \
  X(CreateInstance) X(DeviceCreateBindGroup) X(DeviceCreateBindGroupLayout) X(DeviceCreateBuffer)  \
  X(DeviceCreateCommandEncoder) X(DeviceCreateComputePipeline) X(DeviceCreatePipelineLayout)       \
  X(DeviceCreateShaderModule) X(DeviceCreateShaderModuleTrusted) X(DeviceGetQueue) X(DevicePoll)   \
  X(DeviceRelease) X(InstanceEnumerateAdapters) X(PipelineLayoutRelease)                           \
  X(QueueOnSubmittedWorkDone) X(QueueRelease) X(QueueSubmit) X(QueueWriteBuffer)                   \
  X(ComputePassEncoderDispatchWorkgroupsIndirect) X(ShaderModuleRelease)                           \
  X(CommandEncoderResolveQuerySet) X(ComputePassEncoderWriteTimestamp) X(DeviceCreateQuerySet)     \
  X(QuerySetRelease) X(QueueGetTimestampPeriod)                                                    \
  X(CommandEncoderBeginRenderPass) X(ComputePassEncoderPopDebugGroup)                              \
  X(ComputePassEncoderPushDebugGroup) X(InstanceCreateSurface) X(RenderPassEncoderEnd)             \
  X(RenderPassEncoderRelease) X(SurfaceCapabilitiesFreeMembers) X(SurfaceConfigure)                \
  X(SurfaceGetCapabilities) X(SurfaceGetCurrentTexture) X(SurfacePresent) X(SurfaceRelease)        \
  X(TextureCreateView) X(TextureRelease) X(TextureViewRelease) X(BufferGetMappedRange)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define REPRISE_DECLARE(name) decltype(&wgpu##name) name;
  REPRISE_WEBGPU_FUNCTIONS(REPRISE_DECLARE)
#undef REPRISE_DECLARE
};

const Api& api();

template <auto kRelease>
struct Releaser {
  template <class T>
  void operator()(T* handle) const {
    (api().*kRelease)(handle);
  }
};

#define REPRISE_OWNER(name) \
  using name##Handle = std::unique_ptr<WGPU##name##Impl, Releaser<&Api::name##Release>>
REPRISE_OWNER(BindGroup);
REPRISE_OWNER(BindGroupLayout);
REPRISE_OWNER(Buffer);
REPRISE_OWNER(CommandBuffer);
REPRISE_OWNER(CommandEncoder);
REPRISE_OWNER(ComputePassEncoder);
REPRISE_OWNER(ComputePipeline);
REPRISE_OWNER(Device);
REPRISE_OWNER(PipelineLayout);
REPRISE_OWNER(QuerySet);
REPRISE_OWNER(Queue);
REPRISE_OWNER(RenderPassEncoder);
REPRISE_OWNER(ShaderModule);
REPRISE_OWNER(Surface);
REPRISE_OWNER(Texture);
REPRISE_OWNER(TextureView);
#undef REPRISE_OWNER

inline WGPUStringView view_of(std::string_view text) { return {text.data(), text.size()}; }

inline std::string text_of(WGPUStringView view) {
  if (view.data == nullptr) return {};
  return view.length == WGPU_STRLEN ? std::string(view.data) : std::string(view.data, view.length);
}

}  // namespace reprise::webgpu
