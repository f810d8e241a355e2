/* Reprise's C interface. Models run through ONNX Runtime's own API. */
#ifndef REPRISE_REPRISE_H
#define REPRISE_REPRISE_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(REPRISE_BUILDING)
#define REPRISE_API __declspec(dllexport)
#elif defined(_WIN32)
#define REPRISE_API __declspec(dllimport)
#else
#define REPRISE_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The process's counters: totals so far, unless they say "now". Fields are only ever appended. */
typedef struct RepriseStats {
  uint64_t shader_compilations; /* pipelines built */
  uint64_t captures;            /* recordings made: first runs, new sizes, other buffers */
  uint64_t replays;             /* recordings submitted again unchanged */
  uint64_t dispatches;
  uint64_t submits;
  uint64_t buffers_created;
  uint64_t device_bytes; /* held now */
  uint64_t waits;        /* times that a thread waited for the device */
  uint64_t bytes_staged; /* sent to the device through a second copy, which unified memory saves */
  uint64_t background_compilations; /* pipelines that were put off; not in shader_compilations */
  uint64_t pending_compilations;    /* of those, the ones that are still to be built now */
  uint64_t programs_compiled;
  uint64_t programs_loaded; /* from the program cache or a compiled model */
  uint64_t bytes_uploaded;  /* of tensors and weights */
  uint64_t bytes_downloaded;
} RepriseStats;

/* A captured graph that is alive. */
typedef struct RepriseGraph {
  uint64_t session;
  int64_t id; /* its gpu_graph_id, or -1 where no id was given */
  uint64_t bytes;
  uint64_t dispatches;
} RepriseGraph;

/* Fills the first `size` bytes of `stats`. Pass sizeof(RepriseStats). */
REPRISE_API void RepriseGetStats(RepriseStats* stats, size_t size);

/* Writes up to `capacity` graphs and returns how many there are. */
REPRISE_API size_t RepriseGetGraphs(RepriseGraph* graphs, size_t capacity);

/* The rest write zero-terminated JSON, cut to `capacity` bytes, and return the bytes that the
 * whole text needs, its terminator included. */

/* {"devices": [{"id", "backend", "api", "name", "driver", "kind", "f16", "timestamps",
 * "max_binding_bytes", "max_buffer_bytes", "workgroup_bytes", "tiles", "matrix", "subgroup",
 * "runs_on", "reason"}], "problem": text or null}, of the default backend. `kind` is "discrete",
 * "integrated", "software" or "other", and `matrix` the rows, columns and depth of a matrix unit,
 * or null. `runs_on` is the backend that is used, and `reason` why "auto" chooses it. `backend` is
 * the same, unless that backend has another id for the device: then it is "auto". The default
 * device comes first. */
REPRISE_API size_t RepriseDescribeDevices(char* text, size_t capacity);
/* The same for a value of the option `backend`. */
REPRISE_API size_t RepriseDescribeDevicesOf(const char* backend, char* text, size_t capacity);

/* {"backends": [{"name", "devices", "problem"}]}: the same of every backend, each of which it
 * loads. */
REPRISE_API size_t RepriseDescribeBackends(char* text, size_t capacity);

/* [{"domain", "name", "since"}]: the operators that can run on the device. */
REPRISE_API size_t RepriseDescribeOperators(char* text, size_t capacity);

/* Adds to a device's tuning file, as `reprise tune` does. Each line of `winners` is like
 * "f32 1x128x768x768 32x32x64/4x4/4/1"; see docs/tuning.md. Gives {"file"} or {"problem"}. */
REPRISE_API size_t RepriseKeepTuning(size_t device, const char* winners, char* text,
                                     size_t capacity);
/* The same for a device of another backend than the default one. */
REPRISE_API size_t RepriseKeepTuningOf(const char* backend, size_t device, const char* winners,
                                       char* text, size_t capacity);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
