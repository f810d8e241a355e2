// Listing the devices of every OpenCL platform.
#include "device/opencl/backend.h"

#include <algorithm>
#include <array>

#include "base/platform.h"
#include "device/advice.h"
#include "device/opencl/resources.h"

namespace reprise::opencl {
namespace {

std::string text_property(cl_device_id device, cl_device_info name) {
  return query_text(api().GetDeviceInfo, device, name);
}

/// The answer of clGetPlatformIDs or clGetDeviceIDs, which fail where there is none.
template <class Id>
std::vector<Id> query_ids(auto query, auto... subject) {
  cl_uint count = 0;
  if (query(subject..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Id> ids(count);
  return query(subject..., count, ids.data(), nullptr) == CL_SUCCESS ? ids : std::vector<Id>();
}

/// Such as "OpenCL 1.2". The specification fixes the form of the text that this is cut from.
std::string version_of(cl_device_id device) {
  const std::string text = text_property(device, CL_DEVICE_VERSION);
  return text.substr(0, text.find(' ', sizeof("OpenCL")));
}

bool is_usable(cl_device_id device) {
  const auto has = [&](cl_device_info name) { return property<cl_bool>(device, name) != CL_FALSE; };
  return has(CL_DEVICE_AVAILABLE) && has(CL_DEVICE_COMPILER_AVAILABLE) &&
         has(CL_DEVICE_ENDIAN_LITTLE) && version_of(device) >= "OpenCL 1.2";
}

AdapterKind kind_of(cl_device_id device) {
  const auto type = property<cl_device_type>(device, CL_DEVICE_TYPE);
  if ((type & CL_DEVICE_TYPE_CPU) != 0) return AdapterKind::software;
  if ((type & CL_DEVICE_TYPE_GPU) == 0) return AdapterKind::other;
  return property<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != CL_FALSE
             ? AdapterKind::integrated
             : AdapterKind::discrete;
}

Limits limits_of(cl_device_id device) {
  const auto at_most = [](uint64_t value, int64_t most) {
    return static_cast<int64_t>(std::min<uint64_t>(value, most));
  };
  Limits limits;
  // A kernel takes each offset as a uint that counts granules.
  limits.buffer_bytes = at_most(property<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                                kBufferGranule * UINT32_MAX) /
                        256 * 256;
  limits.binding_bytes = at_most(limits.buffer_bytes, INT32_MAX) / 256 * 256;
  limits.offset_alignment = kBufferGranule;
  // A binding is a pointer and an offset, and the parameters take one.
  limits.storage_bindings = static_cast<int>(
      at_most(property<size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE) / 16, 25) - 1);
  // A driver may keep a few bytes for itself, of what it offers beyond the standard's least.
  const int64_t shared = at_most(property<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE), 48 << 10);
  limits.workgroup_bytes = static_cast<int>(shared > (32 << 10) ? shared - 256 : shared);
  // Whatever the device says, drivers promise a kernel that needs many registers no more than 256.
  const auto extents = property<std::array<size_t, 8>>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
  limits.workgroup_threads = static_cast<int>(
      at_most(std::min(property<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), extents[0]), 256));
  limits.groups_per_axis = INT32_MAX;
  limits.f16 = true;  // It is only stored, which needs no extension.
  limits.rounds_halves = true;
  limits.timestamps = true;
  return limits;
}

Adapter describe(cl_platform_id platform, cl_device_id device) {
  const auto vendor_id = property<cl_uint>(device, CL_DEVICE_VENDOR_ID);
  Capabilities capabilities = capabilities_of(text_property(device, CL_DEVICE_NAME),
                                              kind_of(device), vendor_id, limits_of(device));
  capabilities.emulates_dots = true;
  return {.backend = "opencl",
          .api = version_of(device),
          .driver = cat(text_property(device, CL_DEVICE_VENDOR), ' ',
                        text_property(device, CL_DRIVER_VERSION)),
          .vendor_id = vendor_id,
          .capabilities = capabilities,
          .has_frames = false,
          .open = [=](Debugging) {
            return open(std::make_shared<Context>(platform, device, capabilities));
          }};
}

}  // namespace

bool is_loaded() { return SharedLibrary::if_loaded("libOpenCL.so.1").has_value(); }

std::vector<Adapter> list_adapters() {
  std::vector<Adapter> list;
  for (cl_platform_id platform : query_ids<cl_platform_id>(api().GetPlatformIDs)) {
    for (cl_device_id device :
         query_ids<cl_device_id>(api().GetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
      if (is_usable(device)) list.push_back(describe(platform, device));
    }
  }
  if (list.empty()) {
    fail(Fault::device,
         "no OpenCL adapter was found: no driver offers OpenCL 1.2 with a compiler. ",
         advice::kOpenClDriver);
  }
  return list;
}

}  // namespace reprise::opencl
