// Sharing a process with Microsoft's WebGPU provider.
//
// ONNX Runtime tells device memories apart by their vendor, and Python's device string "webgpu"
// stands for vendor 0. Microsoft's provider takes any address of that vendor for a buffer of its
// own, and crashes on one of Reprise's. So once it is there, no such address may reach the caller.
#pragma once

#include <cstdint>

#include "provider/ort.h"

namespace reprise {

constexpr uint32_t kWebGpuVendor = 0;

/// What Reprise answers to, given the name that its library is registered under.
const char* provider_name(std::string_view registered);

/// Called at registration: leaves "webgpu" to Microsoft's provider if that came first.
void choose_memory_vendor();
uint32_t memory_vendor();

/// Fails if Reprise's memory is "webgpu" and Microsoft's provider has come since.
void require_uncontested_memory();

/// In that case, Microsoft's allocator, which from then on is the one that ONNX Runtime shares.
/// Otherwise null.
OrtAllocator* contesting_allocator() noexcept;

/// These three fail a run that hands such memory to the caller. All are called on the run's thread.
void watch_allocations();
void note_allocation(const void* address);
void require_none_escaped();

}  // namespace reprise
