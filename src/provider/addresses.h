// ONNX Runtime does arithmetic on device pointers, so each allocation has a range of addresses, in
// one table for the process. They point at nothing, and are used again only after 24 PiB of others.
#pragma once

#include "runtime/tensor.h"

namespace reprise {

void* register_allocation(std::shared_ptr<Allocation> allocation);
void unregister_allocation(void* address);
bool is_allocated(const void* address);
/// Fails unless `bytes` from `address` lie inside one allocation.
Location locate(const void* address, int64_t bytes);

}  // namespace reprise
