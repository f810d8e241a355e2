// An OpenCL layer that counts waits, makes calls fail and holds callbacks back. test_opencl.py
// builds it, and sets and reads its variables.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_layer.h>
#include <string.h>

_Atomic int waits, callbacks_set, callbacks_held;
// Each is 1 for as long as that is to happen.
_Atomic int refuse_profiling, refuse_callbacks, refuse_times, refuse_memory, fail_work;
_Atomic int hold_callbacks, shrink_groups, hide_fma;

static cl_icd_dispatch real, ours;

static cl_int finish(cl_command_queue queue) {
  ++waits;
  return real.clFinish(queue);
}

static cl_int wait_for_events(cl_uint count, const cl_event* events) {
  ++waits;
  const cl_int code = real.clWaitForEvents(count, events);
  return fail_work ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST : code;
}

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     cl_command_queue_properties properties, cl_int* code) {
  if (!refuse_profiling || !(properties & CL_QUEUE_PROFILING_ENABLE))
    return real.clCreateCommandQueue(context, device, properties, code);
  *code = CL_INVALID_QUEUE_PROPERTIES;
  return NULL;
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void* host,
                            cl_int* code) {
  if (!refuse_memory) return real.clCreateBuffer(context, flags, size, host, code);
  *code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return NULL;
}

static cl_int profiling_info(cl_event event, cl_profiling_info name, size_t size, void* value,
                             size_t* needed) {
  if (refuse_times) return CL_PROFILING_INFO_NOT_AVAILABLE;
  return real.clGetEventProfilingInfo(event, name, size, value, needed);
}

static cl_int group_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name,
                         size_t size, void* value, size_t* needed) {
  const cl_int code = real.clGetKernelWorkGroupInfo(kernel, device, name, size, value, needed);
  if (shrink_groups && name == CL_KERNEL_WORK_GROUP_SIZE) *(size_t*)value = 16;
  return code;
}

static cl_int device_info(cl_device_id device, cl_device_info name, size_t size, void* value,
                          size_t* needed) {
  const cl_int code = real.clGetDeviceInfo(device, name, size, value, needed);
  if (hide_fma && name == CL_DEVICE_SINGLE_FP_CONFIG) *(cl_device_fp_config*)value &= ~CL_FP_FMA;
  return code;
}

typedef void (*Callback)(cl_event, cl_int, void*);
static struct Held {
  Callback function;
  void* data;
} held[256];
static _Atomic int held_count;

static void hold(cl_event event, cl_int status, void* data) { ++callbacks_held; }

static cl_int set_callback(cl_event event, cl_int type, Callback function, void* data) {
  if (refuse_callbacks) return CL_OUT_OF_RESOURCES;
  ++callbacks_set;
  if (!hold_callbacks) return real.clSetEventCallback(event, type, function, data);
  held[held_count++] = (struct Held){function, data};
  return real.clSetEventCallback(event, type, hold, NULL);
}

// Once all have been held: calls the one that was set last.
void call_latest(void) {
  const struct Held latest = held[--held_count];
  latest.function(NULL, CL_COMPLETE, latest.data);
}

cl_int clGetLayerInfo(cl_layer_info name, size_t size, void* value, size_t* needed) {
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  if (value != NULL) *(cl_layer_api_version*)value = CL_LAYER_API_VERSION_100;
  if (needed != NULL) *needed = sizeof(cl_layer_api_version);
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch* next, cl_uint* our_count,
                   const cl_icd_dispatch** our_table) {
  const cl_uint known = sizeof(real) / sizeof(void*);
  *our_count = count < known ? count : known;
  memcpy(&real, next, *our_count * sizeof(void*));
  ours = real;
  ours.clFinish = finish;
  ours.clWaitForEvents = wait_for_events;
  ours.clCreateCommandQueue = create_queue;
  ours.clCreateBuffer = create_buffer;
  ours.clGetEventProfilingInfo = profiling_info;
  ours.clGetKernelWorkGroupInfo = group_info;
  ours.clGetDeviceInfo = device_info;
  ours.clSetEventCallback = set_callback;
  *our_table = &ours;
  return CL_SUCCESS;
}
