// The part of OpenCL 1.2 that is used, as a table of functions, and owners for its handles.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>
#include <type_traits>

namespace reprise::opencl {

#define REPRISE_OPENCL_FUNCTIONS(X) \
  X(BuildProgram)                   \
  X(CreateBuffer)                   \
  X(CreateCommandQueue)             \
  X(CreateContext)                  \
  X(CreateKernel)                   \
  X(CreateProgramWithSource)        \
  X(EnqueueBarrierWithWaitList)     \
  X(EnqueueCopyBuffer)              \
  X(EnqueueFillBuffer)              \
  X(EnqueueMapBuffer)               \
  X(EnqueueMarkerWithWaitList)      \
  X(EnqueueNDRangeKernel)           \
  X(EnqueueReadBuffer)              \
  X(EnqueueUnmapMemObject)          \
  X(EnqueueWriteBuffer)             \
  X(Flush)                          \
  X(GetDeviceIDs)                   \
  X(GetDeviceInfo)                  \
  X(GetEventInfo)                   \
  X(GetEventProfilingInfo)          \
  X(GetKernelWorkGroupInfo)         \
  X(GetPlatformIDs)                 \
  X(GetProgramBuildInfo)            \
  X(ReleaseCommandQueue)            \
  X(ReleaseContext)                 \
  X(ReleaseEvent)                   \
  X(ReleaseKernel)                  \
  X(ReleaseMemObject)               \
  X(ReleaseProgram)                 \
  X(SetEventCallback)               \
  X(SetKernelArg)                   \
  X(WaitForEvents)

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a member's name
#define REPRISE_MEMBER(name) decltype(&cl##name) name;
  REPRISE_OPENCL_FUNCTIONS(REPRISE_MEMBER)
#undef REPRISE_MEMBER
  int64_t process;  ///< the one that loaded the library
};

/// Loads the system's library on the first call. Fails, saying what to install, if there is none.
const Api& api();

/// A forked process has none of the driver's threads, so any call might wait for ever.
bool is_forked();

/// The name of an error code.
std::string error_text(cl_int code);

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const {
    if (!is_forked()) (api().*Release)(handle);
  }
};

template <class Handle, auto Release>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

// The driver keeps an object for as long as queued work uses it.
using ContextHandle = Owner<cl_context, &Api::ReleaseContext>;
using EventHandle = Owner<cl_event, &Api::ReleaseEvent>;
using KernelHandle = Owner<cl_kernel, &Api::ReleaseKernel>;
using MemoryHandle = Owner<cl_mem, &Api::ReleaseMemObject>;
using ProgramHandle = Owner<cl_program, &Api::ReleaseProgram>;
using QueueHandle = Owner<cl_command_queue, &Api::ReleaseCommandQueue>;

/// The answer of a clGet...Info function that gives text. Empty if it fails.
std::string query_text(auto query, auto... subject) {
  size_t size = 0;
  if (query(subject..., 0, nullptr, &size) != CL_SUCCESS) return {};
  std::string text(size + 1, '\0');
  query(subject..., size, text.data(), nullptr);
  text.resize(text.find('\0'));
  return text;
}

/// Zero if the device does not know the property.
template <class T>
T property(cl_device_id device, cl_device_info name) {
  T value{};
  api().GetDeviceInfo(device, name, sizeof(value), &value, nullptr);
  return value;
}

/// CL_COMPLETE, more than that while the command is under way, or an error code.
cl_int status_of(cl_event event);

}  // namespace reprise::opencl
