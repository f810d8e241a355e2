// From one fused group of nodes to the shaders that compute it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/fused.h"
#include "ir/strides.h"
#include "kernels/tuning.h"
#include "shader/storage.h"

namespace reprise {

struct Target {
  Limits limits;
  DeviceDescription device;
  shader::Printer print = nullptr;
  bool rounds_operands = false;  ///< f32 operands may be rounded to f16, for the matrix units
  Pace pace;                     ///< of the real device, also where `device` describes another
  Tuning tuning;
  shader::Printer list = nullptr;  ///< for readers, where `print` gives no text
  /// A browser translates each shader before the first result, in a time that follows its length.
  bool short_shaders = false;
  bool rounds_to_bytes = false;  ///< activations are, where the model allows it

  /// The invocations of a workgroup that gains from having many. Every device allows 128.
  int wide_group() const { return limits.workgroup_threads >= 256 ? 256 : 128; }
};

struct Job {
  const Target& target;
  Tensor root;    ///< what the kernel stores
  Tensor anchor;  ///< null for a map
  /// How a tensor is stored. Nothing for one that has to be computed where it is read.
  std::function<std::optional<shader::Format>(Tensor)> format_of;
  Fused fused;

  /// Tells the tensors that the kernel loads from those that it computes.
  IsStored reads() const {
    return [this](Tensor x) { return x != root && format_of(x); };
  }
};

struct KernelBinding {
  enum class Kind : uint8_t { tensor, scratch, counters, error_record };
  Kind kind;
  Tensor tensor;
  int segment = 0;
};

/// What a kernel writes when an index is out of range. All zero otherwise.
struct ErrorRecord {
  /// As the `node`, with nothing else: a value that f16 cannot hold. See `checks_range`.
  static constexpr uint32_t kOutOfRange = UINT32_MAX;

  uint32_t node;  ///< the gather's id, plus one
  uint32_t axis;
  int64_t position;
};

/// What a launch takes, in the time of one operation on registers.
struct Cost {
  double of_flop = 0;  ///< for each of the kernel's `flops`; zero if another launch does them
  double of_thread = 0;
  int threads = 1;        ///< in a workgroup
  bool may_skip = false;  ///< depending on the data, it does far fewer than `flops`
};

struct Launch {
  std::string kernel;
  std::string variant;
  shader::Module module;
  Dim groups;
  std::vector<Dim> parameters;
  std::vector<KernelBinding> bindings;
  Cost cost;
  /// See `Emitter::rounds`: how many there are, and the first of its two parameters.
  std::optional<std::pair<Dim, int>> rounds;
  Dim repeats = 1;        ///< how often it is dispatched
  bool prepares = false;  ///< for the next launch, which does the work
};

/// One way to compute the job. Unless the first launch `prepares`, a second sums what that left in
/// the scratch tensor.
struct Schedule {
  std::vector<Launch> launches;
  Dim scratch_floats = 0;
};

struct Choice {
  int64_t up_to;
  size_t schedule;
};

struct Kernel {
  std::vector<Schedule> schedules;
  /// Bind takes the first choice whose `up_to` is at least `measure`.
  Dim measure = 0;
  std::vector<Choice> choices{{INT64_MAX, 0}};
  Dim flops = 0;
};

Kernel make_kernel(const Job& job);

// The families.
Kernel map_kernel(const Job& job);
Kernel update_kernel(const Job& job);
Kernel reduce_kernel(const Job& job);
Kernel row_kernel(const Job& job);
Kernel gemm_kernel(const Job& job);
Kernel stencil_kernel(const Job& job);
Kernel attention_kernel(const Job& job);
Kernel scan_kernel(const Job& job);
Kernel merge_kernel(const Job& job);
Kernel search_kernel(const Job& job);
Kernel suppress_kernel(const Job& job);
Kernel recurrence_kernel(const Job& job);
Kernel linear_attention_kernel(const Job& job);

/// Whether the kernel of `anchor` stores four neighbours at a time, at every size.
bool stores_vec4s(const Node& anchor);

/// Finishes split-K: adds up the `splits` partial results in the scratch tensor, and applies the
/// epilogue.
Launch sum_splits(const Job& job, int splits);

/// Whether neighbours along `first` lie closer in memory than neighbours along `second`.
bool runs_along(const Job& job, Tensor x, int first, int second);

}  // namespace reprise
