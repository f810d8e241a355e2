#include "device/opencl/api.h"

#include "base/error.h"
#include "base/platform.h"
#include "device/advice.h"

namespace reprise::opencl {
namespace {

SharedLibrary load_library() {
  // The names on Linux, Android, Windows and macOS.
  for (const char* file : {"libOpenCL.so.1", "libOpenCL.so", "OpenCL.dll",
                           "/System/Library/Frameworks/OpenCL.framework/OpenCL"}) {
    if (const auto library = SharedLibrary::from_system(file)) return *library;
  }
  fail(Fault::device,
       "the backend opencl needs the OpenCL loader (libOpenCL.so.1 or OpenCL.dll), which was not "
       "found. ",
       advice::kOpenClLoader);
}

}  // namespace

const Api& api() {
  static const Api functions = [] {
    const SharedLibrary library = load_library();
    Api loaded{.process = process_id()};
#define REPRISE_LOAD(name) \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(library.symbol("cl" #name));
    REPRISE_OPENCL_FUNCTIONS(REPRISE_LOAD)
#undef REPRISE_LOAD
    return loaded;
  }();
  return functions;
}

bool is_forked() { return api().process != process_id(); }

std::string error_text(cl_int code) {
  switch (code) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
      return "out of memory (CL_MEM_OBJECT_ALLOCATION_FAILURE)";
    case CL_OUT_OF_HOST_MEMORY:
      return "out of memory (CL_OUT_OF_HOST_MEMORY)";
#define REPRISE_NAMED(name) \
  case name:                \
    return #name
      REPRISE_NAMED(CL_BUILD_PROGRAM_FAILURE);
      REPRISE_NAMED(CL_DEVICE_NOT_AVAILABLE);
      REPRISE_NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
      REPRISE_NAMED(CL_INVALID_BUFFER_SIZE);
      REPRISE_NAMED(CL_INVALID_COMMAND_QUEUE);
      REPRISE_NAMED(CL_INVALID_QUEUE_PROPERTIES);
      REPRISE_NAMED(CL_INVALID_WORK_GROUP_SIZE);
      REPRISE_NAMED(CL_OUT_OF_RESOURCES);
      REPRISE_NAMED(CL_PROFILING_INFO_NOT_AVAILABLE);
#undef REPRISE_NAMED
    default:
      return cat("OpenCL error ", code);
  }
}

cl_int status_of(cl_event event) {
  cl_int status = CL_COMPLETE;
  const cl_int code = api().GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(status),
                                         &status, nullptr);
  return code == CL_SUCCESS ? status : code;
}

}  // namespace reprise::opencl
