// Device memory as ONNX Runtime sees it: allocators, copies, and the nodes that copy.
#pragma once

#include <functional>

#include "provider/ort.h"
#include "runtime/memory.h"

namespace reprise {

/// `memory` is asked at each allocation, so that a device is opened only when it is needed.
OrtAllocator* make_allocator(const OrtMemoryInfo* info,
                             std::function<std::shared_ptr<Memory>()> memory);
/// For the tensors that a caller makes outside any session.
OrtAllocator* make_shared_allocator(const OrtMemoryInfo* info,
                                    std::function<std::shared_ptr<Memory>()> memory);
void release_allocator(OrtAllocator* allocator);

OrtDataTransferImpl* make_data_transfer();

/// MemcpyFromHost and MemcpyToHost. ONNX Runtime's own would leave the data on the host.
Owned<OrtKernelRegistry> make_copy_kernels(const char* provider);

}  // namespace reprise
