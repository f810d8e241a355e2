// The imports of sessions, beside those of the device. `bytes` is the handle of an array.
#pragma once

#include "device/browser/imports.h"

namespace reprise::browser::js {

int REPRISE_IMPORT(read_bytes)(int bytes, double offset, std::byte* data, size_t size);
int REPRISE_IMPORT(write_bytes)(int bytes, const std::byte* data, size_t size);
// These two keep large tensors out of WebAssembly's memory.
int REPRISE_IMPORT(upload)(int bytes, int buffer);
int REPRISE_IMPORT(download)(int mapped, double from, int bytes, double to, double size);

/// Returns the bytes of an array that becomes this output of a run.
int REPRISE_IMPORT(host_output)(int run, size_t output, const double* shape, size_t rank);
/// JavaScript gives `tensor` back to `release_tensor`.
int REPRISE_IMPORT(device_output)(int run, size_t output, const double* shape, size_t rank,
                                  int buffer, void* tensor);
/// `report` is null, or JSON.
int REPRISE_IMPORT(end_run)(int run, const char* report);
int REPRISE_IMPORT(warn)(const char* text);

}  // namespace reprise::browser::js
