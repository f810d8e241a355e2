// What the heuristics of every kernel family know of the device. `Limits` says what it allows, and
// this says what is fast on it.
#pragma once

#include <span>

#include "kernels/tile.h"

namespace reprise {

/// A compute unit, or streaming multiprocessor. The defaults are an H200's.
struct Core {
  int lanes = 128;  ///< invocations that issue an instruction together
  int registers = 65536;
  int shared_bytes = 228'000;
  int subgroup = 32;
  /// What an invocation may hold before it spills, in words. The default lets NVIDIA's kernels
  /// spill where that was measured to be faster.
  int thread_registers = INT32_MAX;
  /// How many times a subgroup holds each element of a matrix operand.
  int operand_copies = 1;
  bool dots_bytes = true;  ///< a packed dot product is one instruction
};

/// How much work fills the device, for each family. With less, a kernel splits its work further.
struct Saturation {
  int64_t streaming_threads;  ///< of a reduction or a GEMV
  int64_t dequantizing_threads;
  int64_t stencil_outputs;
  int64_t attention_queries;
  int64_t decoding_groups;
};

/// How fast a device is, roughly, for cutting work into submits.
struct Pace {
  int cores = 1;
  double flops = 1e9;  ///< in a second, which the slow devices of its kind keep up
};

struct DeviceDescription {
  int cores = 1;
  double flops = 1e9;  ///< see `Pace`
  /// Unrolled steps run faster on a GPU, and only take longer to compile on a CPU.
  bool unroll = true;
  std::span<const Tile> tiles;
  Core core;

  Saturation saturation() const;
  Pace pace() const { return {cores, flops}; }
};

const DeviceDescription& description_of(const Capabilities& device);
const DeviceDescription& large_gpu();
/// The one that the option `tuning` means by `name`, or null.
const DeviceDescription* named_gpu(std::string_view name);

}  // namespace reprise
