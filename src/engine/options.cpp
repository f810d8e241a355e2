#include "engine/options.h"

#include <algorithm>
#include <numeric>
#include <sstream>

#include "base/contains.h"
#include "base/error.h"
#include "base/parse.h"
#include "base/platform.h"
#include "device/routes.h"
#include "engine/chunked_prompts.h"

namespace reprise {
namespace {

/// One option as it was given.
struct Given {
  const std::string& name;
  const std::string& value;

  [[noreturn]] void reject(std::string_view allowed) const {
    fail(Fault::invalid, "the option ", name, " cannot be '", value, "': the allowed values are ",
         allowed);
  }

  const std::string& one_of(std::initializer_list<std::string_view> allowed) const {
    if (!contains(allowed, value)) reject(join(allowed, ", "));
    return value;
  }

  /// Python turns its booleans into "True" and "False".
  bool flag() const {
    if (value == "True" || value == "true" || value == "False" || value == "false")
      return value.size() == 4;
    return one_of({"0", "1"}) == "1";
  }

  int64_t number(int64_t least) const {
    const std::optional<int64_t> parsed = parse_integer<int64_t>(value);
    if (!parsed || *parsed < least) reject(cat("whole numbers from ", least));
    return *parsed;
  }

  double seconds() const {
    std::istringstream text(value);
    text.imbue(std::locale::classic());
    double parsed = 0;
    if (!(text >> parsed) || !text.eof() || parsed < 0) reject("numbers from 0");
    return parsed;
  }
};

using Parser = void (*)(const Given&, Options&);

void ignore(const Given& given, Options& options) { options.without_effect.push_back(given.name); }

void ignore_cache_mode(const Given& given, Options& options) {
  given.one_of({"disabled", "lazyRelease", "simple", "bucket"});
  ignore(given, options);
}

void ignore_flag(const Given& given, Options& options) {
  given.flag();
  ignore(given, options);
}

void ignore_number(const Given& given, Options& options) {
  given.number(0);
  ignore(given, options);
}

void parse_backend(const Given& given, Options& options) {
  if (!contains(backend_choices(), given.value)) given.reject(join(backend_choices(), ", "));
  options.backend = given.value;
}

void parse_cpu_nodes(const Given& given, Options& options) {
  for (std::string_view rest = given.value; !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty()) options.cpu_nodes.emplace(line);
  }
}

void parse_limits(const Given& given, Options& options) {
  if (given.one_of({"device", "baseline", "minimum"}) == "device") return;
  options.limits.emplace();
  // Vulkan guarantees fewer invocations than WebGPU does.
  if (given.value == "minimum") options.limits->workgroup_threads = 128;
}

void parse_binding_size(const Given& given, Options& options) {
  constexpr int64_t kAlignment = 256;
  if (given.value != "0")
    options.binding_bytes = given.number(kAlignment) / kAlignment * kAlignment;
}

/// Kernels are fused for no fewer than every device has.
void parse_bindings(const Given& given, Options& options) {
  if (const int64_t most = given.number(0); most > 0)
    options.storage_bindings =
        static_cast<int>(std::clamp<int64_t>(most, Limits().storage_bindings, INT32_MAX));
}

void parse_pending_dispatches(const Given& given, Options& options) {
  if (const int64_t most = given.number(0); most > 0) options.runtime.dispatches_per_submit = most;
}

void parse_precision(const Given& given, Options& options) {
  options.rounds_operands = given.one_of({"f32", "auto", "f16", "ieee"}) == "f16";
  options.narrows = given.value == "auto";
  options.ieee = given.value == "ieee";
}

void parse_tuning(const Given& given, Options& options) {
  options.tuning_file = given.value == "auto";
  options.tuned_as = named_gpu(given.value);
  options.tile = parse_tile(given.value);
  if (!options.tile && !options.tuning_file && options.tuned_as == nullptr &&
      given.value != "table")
    given.reject(
        "auto, table, gpu, amd, intel, apple, qualcomm, arm, or a tile such as 64x128x16/8x8/1/1");
}

const std::map<std::string, Parser>& parsers() {
  static const auto& table = *new std::map<std::string, Parser>{
      // Options are read in the order of their names, so this one wins over deviceId.
      {"adapterIndex", [](const Given& g, Options& o) { o.device_id = g.number(0); }},
      {"backend", parse_backend},
      {"captureFrameCount", [](const Given& g, Options& o) { o.frames.count = g.number(1); }},
      {"captureFrames", [](const Given& g, Options& o) { o.frames.folder = g.value; }},
      {"deviceId",
       [](const Given& g, Options& o) { o.device_id = o.device_id.value_or(g.number(0)); }},
      {"enableGraphCapture", [](const Given& g, Options& o) { o.graph_capture = g.flag(); }},
      // Sums are always f32, which both values allow.
      {"enableMatmulFp32Accumulation", [](const Given& g, Options&) { g.flag(); }},
      {"enablePIXCapture", [](const Given& g, Options& o) { o.frames.present = g.flag(); }},
      {"explainFile", [](const Given& g, Options& o) { o.explain_file = g.value; }},
      {"forceCpuNodeNames", parse_cpu_nodes},
      {"fusion", [](const Given& g, Options& o) { o.fuse = g.flag(); }},
      {"keepWarm", [](const Given& g, Options& o) { o.keeps_warm = g.flag(); }},
      {"limits", parse_limits},
      {"maxNumPendingDispatches", parse_pending_dispatches},
      {"maxRunSeconds", [](const Given& g, Options& o) { o.runtime.run_seconds = g.seconds(); }},
      {"maxStorageBufferBindingSize", parse_binding_size},
      {"maxStorageBuffersPerShaderStage", parse_bindings},
      {"memoryBudget", [](const Given& g, Options& o) { o.runtime.memory_budget = g.number(1); }},
      {"multiRotaryCacheConcatOffset",
       [](const Given& g, Options& o) { o.second_rotary_table = g.number(0); }},
      {"poisonScratch", [](const Given& g, Options& o) { o.runtime.poison_scratch = g.flag(); }},
      {"powerPreference",
       [](const Given& g, Options& o) {
         o.low_power = g.one_of({"high-performance", "low-power"}) == "low-power";
       }},
      {"precision", parse_precision},
      {"programCache", [](const Given& g, Options& o) { o.program_cache = g.flag(); }},
      {"promptChunk",
       [](const Given& g, Options& o) {
         o.chunk_tokens = g.value == "0" ? 0 : g.number(2 * kChunkGranule);
       }},
      {"tuning", parse_tuning},
      {"validationMode",
       [](const Given& g, Options& o) {
         o.runtime.checked_shaders = g.one_of({"disabled", "wgpuOnly", "basic", "full"}) == "full";
       }},

      // Options of Microsoft's provider that mean nothing here.
      {"dawnBackendType",
       [](const Given& g, Options& o) { g.one_of({"D3D12", "Vulkan"}), ignore(g, o); }},
      {"dawnProcTable", ignore},
      {"defaultBufferCacheMode", ignore_cache_mode},
      {"enableInt64", ignore_flag},
      {"enableRobustness", ignore_flag},
      {"enableUMAWeightLoading", ignore_flag},
      {"kvCacheQuantizationBits", ignore_number},
      {"preferredLayout",
       [](const Given& g, Options& o) { g.one_of({"NCHW", "NHWC"}), ignore(g, o); }},
      {"preserveDevice", ignore_flag},
      {"queryResolveBufferCacheMode", ignore_cache_mode},
      {"sessionBufferPoolGenerations", ignore_number},
      {"smallStorageBufferBindingSizeForTesting", ignore},
      {"storageBufferCacheMode", ignore_cache_mode},
      {"uniformBufferCacheMode", ignore_cache_mode},
      {"webgpuDevice", ignore},
      {"webgpuInstance", ignore},
      {"weightLoadAcceleration",
       [](const Given& g, Options& o) {
         g.one_of({"off", "preferred", "required"}), ignore(g, o);
       }},
  };
  return table;
}

/// Levenshtein's distance, ignoring case.
size_t distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char x : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + ((x | 0x20) == (b[j - 1] | 0x20) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

Options parse_options(const std::map<std::string, std::string>& given) {
  Options options;
  for (const auto& [name, value] : given) {
    // ONNX Runtime's Python interface reads this one itself, to choose among the adapters.
    if (name == "device_id") continue;
    auto found = parsers().find(name);
    if (found == parsers().end()) {
      found = std::ranges::min_element(parsers(), {}, [&unknown = name](const auto& entry) {
        return distance(unknown, entry.first);
      });
      fail(Fault::invalid, "Reprise has no option '", name, "'. The nearest is ", found->first);
    }
    found->second({name, value}, options);
  }
  if (options.backend.empty()) options.backend = default_backend();
  if (given.contains("captureFrameCount") && options.frames.folder.empty())
    options.without_effect.emplace_back("captureFrameCount, without captureFrames,");
  return options;
}

Target target_for(const Options& options, const Device& device) {
  const DeviceDescription& own = description_of(device.capabilities());
  Target target{options.limits.value_or(device.capabilities().limits),
                options.tuned_as != nullptr ? *options.tuned_as : own,
                device.printer(),
                options.rounds_operands,
                own.pace(),
                {options.tile, options.winners},
                device.listing_printer(),
                kIsWeb};
  target.limits.binding_bytes = std::min(target.limits.binding_bytes, options.binding_bytes);
  target.limits.storage_bindings =
      std::min(target.limits.storage_bindings, options.storage_bindings);
  // A software driver takes many minutes to compile one of a GPU's matrix tiles.
  if (options.tuned_as != nullptr && device.capabilities().kind == AdapterKind::software)
    target.limits.matrix = {};
  if (options.ieee) target.limits.matrix.bf16 = false;
  // Such a product has up to six tensors besides those of its epilogue.
  target.rounds_to_bytes = !options.ieee && !target.limits.matrix &&
                           target.device.core.dots_bytes &&
                           (options.tuned_as != nullptr || !device.capabilities().emulates_dots) &&
                           target.limits.storage_bindings >= 8;
  require(!options.tile || options.tile->fits(target.limits),
          "the tile of the option tuning does not fit this device");
  return target;
}

}  // namespace reprise
