// What the TypeScript in web/src gives the engine. Sizes cross as doubles, and objects as handles.
// No import throws: one that fails returns -1, and `take_failure` tells why.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __wasm__
#define REPRISE_IMPORT(name) __attribute__((import_module("reprise"), import_name(#name))) name
#else
#define REPRISE_IMPORT(name) name
#endif

namespace reprise::browser::js {

/// Text that the caller frees.
char* REPRISE_IMPORT(take_failure)();
void REPRISE_IMPORT(release)(int handle);

// `signal` is given to `settle` on a later turn. If the work failed, the next use of it says so.
int REPRISE_IMPORT(create_buffer)(int device, double size, int usage);
int REPRISE_IMPORT(create_pipeline)(int device, const char* code, const char* bindings);
int REPRISE_IMPORT(is_compiled)(int pipeline);
int REPRISE_IMPORT(request_pipeline)(int pipeline, int signal);
/// Each range is a buffer, an offset and a size.
int REPRISE_IMPORT(create_bindings)(int pipeline, const double* ranges, size_t count);
/// See `words_of` in recording.cpp.
int REPRISE_IMPORT(create_recording)(int device, const double* words, size_t count);
int REPRISE_IMPORT(submit)(int recording);
/// Returns the handle of its times.
int REPRISE_IMPORT(submit_timed)(int recording, int signal);
/// The nanoseconds at which each dispatch began and ended.
int REPRISE_IMPORT(read_times)(int times, uint64_t* ticks);
int REPRISE_IMPORT(encode_ahead)(int recording);
int REPRISE_IMPORT(request_finish)(int device, int signal);
int REPRISE_IMPORT(write_buffer)(int buffer, double offset, const std::byte* data, size_t size);
int REPRISE_IMPORT(request_map)(int buffer, int signal);
int REPRISE_IMPORT(read_buffer)(int buffer, double offset, std::byte* data, size_t size);
int REPRISE_IMPORT(unmap)(int buffer);

}  // namespace reprise::browser::js
