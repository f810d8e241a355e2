#include "provider/transfer.h"

#include <cstring>

#include "provider/addresses.h"
#include "provider/coexistence.h"
#include "provider/provider.h"

namespace reprise {
namespace {

struct Allocator : OrtAllocator {
  const OrtMemoryInfo* info;
  std::function<std::shared_ptr<Memory>()> memory;
};

/// An allocator can only answer null, so the reason is given by the copy that follows.
thread_local std::exception_ptr why_null;

void* ORT_API_CALL allocate(OrtAllocator* self, size_t size) {
  try {
    void* address = register_allocation(std::make_shared<Allocation>(
        static_cast<Allocator*>(self)->memory(), static_cast<int64_t>(size)));
    note_allocation(address);
    why_null = nullptr;
    return address;
  } catch (const std::exception&) {
    why_null = std::current_exception();
    return nullptr;
  }
}

bool is_gpu_of(uint32_t vendor, const OrtMemoryDevice* device) {
  return ort_ep().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
         ort_ep().MemoryDevice_GetVendorId(device) == vendor &&
         ort_ep().MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_DEFAULT;
}

bool is_ours(const OrtMemoryDevice* device) { return is_gpu_of(memory_vendor(), device); }

bool is_microsofts(const OrtMemoryDevice* device) {
  return !is_ours(device) && is_gpu_of(kWebGpuVendor, device);
}

Location place_of(const void* address, int64_t bytes) {
  if (address == nullptr && why_null) std::rethrow_exception(why_null);
  return locate(address, bytes);
}

bool is_host(const OrtMemoryDevice* device) {
  return ort_ep().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}

void copy_tensor(const OrtValue* source, OrtValue* target) {
  require(!is_microsofts(ort_ep().Value_GetMemoryDevice(source)) &&
              !is_microsofts(ort_ep().Value_GetMemoryDevice(target)),
          "\"webgpu\" tensors belong to Microsoft's provider in this process, and pass to or from "
          "Reprise only through the host. Reprise's own are on the device \"gpu\" with vendor_id ",
          memory_vendor());
  const size_t size = get<size_t>(ort().GetTensorSizeInBytes, source);
  require(size == get<size_t>(ort().GetTensorSizeInBytes, target), "cannot copy a tensor of shape ",
          info_of(source).shape, " to one of another size");
  if (size == 0) return;
  const auto bytes = static_cast<int64_t>(size);
  const auto* from = static_cast<const std::byte*>(get<const void*>(ort().GetTensorData, source));
  auto* to = static_cast<std::byte*>(get<void*>(ort().GetTensorMutableData, target));
  const bool from_device = is_ours(ort_ep().Value_GetMemoryDevice(source));
  const bool to_device = is_ours(ort_ep().Value_GetMemoryDevice(target));
  if (from_device && to_device) {
    copy_bytes(place_of(from, bytes), place_of(to, bytes), bytes);
  } else if (to_device) {
    const Location place = place_of(to, bytes);
    place.allocation->upload(place.offset, {from, size});
  } else if (from_device) {
    const Location place = place_of(from, bytes);
    place.allocation->download(place.offset, {to, size}).get();
  } else {
    std::memmove(to, from, size);
  }
}

struct CopyKernel : OrtKernelImpl {
  uint64_t session;
};

OrtStatus* ORT_API_CALL create_copy_kernel(void*, const OrtKernelInfo* info,
                                           OrtKernelImpl** kernel) {
  return guarded([&] {
    const auto* provider =
        static_cast<const Provider*>(get<const OrtEp*>(ort_ep().KernelInfo_GetEp, info));
    *kernel = new CopyKernel{{kHeaderVersion}, provider->session_id()};
    (*kernel)->Release = [](OrtKernelImpl* self) noexcept {
      delete static_cast<CopyKernel*>(self);
    };
    (*kernel)->Compute = [](OrtKernelImpl* self, OrtKernelContext* context) noexcept {
      return guarded([&] {
        const Turn turn(static_cast<CopyKernel*>(self)->session);
        const auto* source = get<const OrtValue*>(ort().KernelContext_GetInput, context, size_t{0});
        const std::vector<int64_t> shape = info_of(source).shape;
        copy_tensor(source, get<OrtValue*>(ort().KernelContext_GetOutput, context, size_t{0},
                                           shape.data(), shape.size()));
      });
    };
  });
}

}  // namespace

OrtAllocator* make_allocator(const OrtMemoryInfo* info,
                             std::function<std::shared_ptr<Memory>()> memory) {
  auto* allocator = new Allocator{{kHeaderVersion}, info, std::move(memory)};
  allocator->Alloc = allocate;
  allocator->Reserve = allocate;
  allocator->Free = [](OrtAllocator*, void* address) { unregister_allocation(address); };
  allocator->Info = [](const OrtAllocator* self) {
    return static_cast<const Allocator*>(self)->info;
  };
  return allocator;
}

OrtAllocator* make_shared_allocator(const OrtMemoryInfo* info,
                                    std::function<std::shared_ptr<Memory>()> memory) {
  OrtAllocator* allocator = make_allocator(info, std::move(memory));
  // An allocator cannot refuse: ONNX Runtime would make a tensor of a null, and Microsoft's
  // provider crashes on that as on an address of Reprise's. So it gets one of its own.
  allocator->Alloc = allocator->Reserve = [](OrtAllocator* self, size_t size) noexcept {
    OrtAllocator* theirs = contesting_allocator();
    return theirs != nullptr ? theirs->Alloc(theirs, size) : allocate(self, size);
  };
  allocator->Free = [](OrtAllocator*, void* address) noexcept {
    if (address == nullptr || is_allocated(address)) return unregister_allocation(address);
    if (OrtAllocator* theirs = contesting_allocator()) theirs->Free(theirs, address);
  };
  return allocator;
}

void release_allocator(OrtAllocator* allocator) {
  // A shared one is released when Microsoft's replaces it, which is while it is being called.
  if (allocator != nullptr && allocator->Alloc != allocate) return keep_for_ever(allocator);
  delete static_cast<Allocator*>(allocator);
}

OrtDataTransferImpl* make_data_transfer() {
  auto* transfer = new OrtDataTransferImpl{kHeaderVersion};
  transfer->Release = [](OrtDataTransferImpl* self) noexcept { delete self; };
  transfer->CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
                         const OrtMemoryDevice* to) noexcept {
    // Microsoft's memory is accepted so that the copy can say why it is refused.
    const auto is_known = [](auto* x) { return is_ours(x) || is_host(x) || is_microsofts(x); };
    return (is_ours(from) || is_ours(to)) && is_known(from) && is_known(to);
  };
  transfer->CopyTensors = [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to,
                             OrtSyncStream**, size_t count) noexcept {
    return guarded([&] {
      const Turn turn;
      for (size_t i = 0; i < count; ++i) copy_tensor(from[i], to[i]);
    });
  };
  return transfer;
}

Owned<OrtKernelRegistry> make_copy_kernels(const char* provider) {
  const OrtEpApi& api = ort_ep();
  Owned<OrtKernelRegistry> registry(get<OrtKernelRegistry*>(api.CreateKernelRegistry),
                                    api.ReleaseKernelRegistry);
  for (const bool from_host : {true, false}) {
    const Owned<OrtKernelDefBuilder> builder(get<OrtKernelDefBuilder*>(api.CreateKernelDefBuilder),
                                             api.ReleaseKernelDefBuilder);
    check(api.KernelDefBuilder_SetOperatorType(builder.get(),
                                               from_host ? "MemcpyFromHost" : "MemcpyToHost"));
    check(api.KernelDefBuilder_SetDomain(builder.get(), ""));
    check(api.KernelDefBuilder_SetSinceVersion(builder.get(), 1, 1));
    check(api.KernelDefBuilder_SetExecutionProvider(builder.get(), provider));
    check(from_host ? api.KernelDefBuilder_SetInputMemType(builder.get(), 0, OrtMemTypeCPUInput)
                    : api.KernelDefBuilder_SetOutputMemType(builder.get(), 0, OrtMemTypeCPUOutput));
    const Owned<OrtKernelDef> definition(
        get<OrtKernelDef*>(api.KernelDefBuilder_Build, builder.get()), api.ReleaseKernelDef);
    check(api.KernelRegistry_AddKernel(registry.get(), definition.get(), create_copy_kernel,
                                       nullptr));
  }
  return registry;
}

}  // namespace reprise
