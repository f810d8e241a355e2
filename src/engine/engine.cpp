#include "engine/engine.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/platform.h"
#include "device/keep_warm.h"
#include "device/open_devices.h"
#include "engine/tuning_file.h"
#include "ops/foreign/foreign.h"
#include "ops/support.h"

namespace reprise {
namespace {

RuntimeOptions runtime_options(const Options& options, const Engine::Warn& warn) {
  RuntimeOptions runtime = options.runtime;
  runtime.names_tensors = options.frames.needs() != Debugging::none;
  runtime.trace = {kIsWeb ? Verbose() : Verbose::from_environment(), !options.limits, warn};
  return runtime;
}

/// Fails if the file cannot be opened. Later a failure only warns, and ends the file: a host may
/// answer an error by running the model on the CPU.
std::function<void(const std::string&)> explainer(const std::string& path,
                                                  const Engine::Warn& warn) {
  append_to_file(path, "");
  return [path, warn, failed = std::make_shared<bool>()](const std::string& record) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    try {
      if (!*failed) append_to_file(path, record);
    } catch (const Error& error) {
      *failed = true;
      warn(cat("explainFile is incomplete: ", error.what()));
    }
  };
}

std::optional<std::string> why_too_large(const OnnxNode& node, const ValueTable& values,
                                         const Limits& limits) {
  std::vector<ValueId> ids = reads_of(node);
  std::ranges::copy_if(node.outputs, std::back_inserter(ids),
                       [](ValueId id) { return id != kAbsent; });
  for (const ValueId id : ids) {
    const OnnxValue& value = values[id];
    const int64_t count = value.type && value.shape ? element_count(*value.shape) : 0;
    if (count > kMaxElements ||
        (count > 0 && byte_size(*value.type, count) > limits.buffer_bytes)) {
      return cat("'", value.name, "' of shape ", *value.shape,
                 " is larger than a buffer of this device");
    }
  }
  return std::nullopt;
}

/// Under `auto`, what was measured on WebGPU holds for the same GPU on Vulkan, after its own.
std::vector<Winner> winners_for(const Options& options, const Adapter& adapter,
                                const Engine::Warn& warn) {
  std::vector<Winner> winners = read_winners(adapter, warn);
  const Adapter* webgpu = options.backend == kAutoBackend ? displaced_by(adapter) : nullptr;
  if (webgpu == nullptr) return winners;
  for (Winner winner : read_winners(*webgpu, warn)) {
    winner.met_matrices = false;
    winners.push_back(winner);
  }
  return winners;
}

bool is_forced(const OnnxNode& node, const Options& options) {
  return options.cpu_nodes.contains(node.name) ||
         std::ranges::any_of(node.bodies, [&](const auto& body) {
           return std::ranges::any_of(body.second.nodes, [&](const OnnxNodePtr& inner) {
             return is_forced(*inner, options);
           });
         });
}

std::optional<std::string> why_unable(const OnnxNode& node,
                                      const std::shared_ptr<const ValueTable>& values,
                                      const Limits& limits) {
  const auto size = why_too_large(node, *values, limits);
  return size ? size : why_unsupported(node, values);
}

/// The option becomes an attribute of each GroupQueryAttention.
void add_second_rotary_table(Subgraph& subgraph, int64_t row) {
  if (row == 0) return;
  for (OnnxNodePtr& node : subgraph.nodes) {
    const auto copy = std::make_shared<OnnxNode>(*node);
    if (copy->type == "GroupQueryAttention") copy->attributes["second_rotary_table"] = row;
    for (auto& [name, body] : copy->bodies) add_second_rotary_table(body, row);
    node = copy;
  }
}

}  // namespace

Engine::Engine(Options options, const Adapter& adapter, const Warn& warn)
    : options_(std::move(options)),
      session_(open_device(adapter, options_.frames.needs()), runtime_options(options_, warn)),
      frame_capture_(session_.id, session_.memory->device(), options_.frames, warn),
      compilation_(std::make_shared<Compilation>()) {
  if (const auto obstacle = !kIsWeb && options_.keeps_warm ? keep_warm(adapter) : std::nullopt)
    warn(cat("keepWarm has no effect: ", *obstacle));
  if (!kIsWeb && options_.program_cache) cache_ = ProgramCache::from_environment();
  if (!kIsWeb && options_.tuning_file) options_.winners = winners_for(options_, adapter, warn);
  compilation_->options = {target_for(options_, device()), options_.fuse,
                           !options_.explain_file.empty(), options_.narrows};
  compilation_->chunk_tokens = options_.chunk_tokens;
  support_only(!kIsWeb || options_.explain_file.empty(), "explainFile needs a file system");
  if (!kIsWeb && !options_.explain_file.empty())
    compilation_->explain = explainer(options_.explain_file, warn);
  for (const std::string& name : options_.without_effect)
    warn(cat("The option ", name, " has no effect in Reprise."));
}

std::optional<std::string> Engine::why_declined(
    const OnnxNode& node, const std::shared_ptr<const ValueTable>& values) const {
  if (is_forced(node, options_)) return "forceCpuNodeNames names it";
  return why_unable(node, values, compilation_->options.target.limits);
}

std::optional<std::string> Engine::why_declined(Subgraph group, ValueTable& values) const {
  for (const OnnxNodePtr& node : group.nodes) {
    if (is_forced(*node, options_)) return cat("forceCpuNodeNames names '", node->name, "'");
  }
  try {
    sort_nodes(group.nodes);
    replace_foreign_values(group, values);
  } catch (const Error& error) {
    return error.what();
  }
  for (const OnnxNodePtr& node : group.nodes) {
    if (const auto reason = why_unable(*node, group.values, compilation_->options.target.limits))
      return cat("node '", node->name, "': ", *reason);
  }
  return std::nullopt;
}

void Engine::require_supported(const Subgraph& subgraph) const {
  for (const OnnxNodePtr& node : subgraph.nodes) {
    const auto reason = why_unable(*node, subgraph.values, compilation_->options.target.limits);
    support_only(!reason, "its node '", node->name, "' (", node->type,
                 ") cannot run on this device: ", reason.value_or(""));
  }
}

Engine::Programs Engine::programs_of(const Subgraph& subgraph) const {
  Subgraph given = subgraph;
  add_second_rotary_table(given, options_.second_rotary_table);
  Programs programs{program_key(given, compilation_->options), std::make_shared<ProgramArchive>()};
  if (cache_) cache_->read(programs.key, *programs.archive);
  return programs;
}

Model Engine::load(Subgraph subgraph, ValueTable& table, std::optional<Programs> programs) {
  const auto own = std::make_shared<Compilation>(*compilation_);
  if (!kIsWeb && !programs && cache_) programs = programs_of(subgraph);
  if (programs) own->archive = programs->archive;
  if (!kIsWeb && programs && cache_) {
    own->keep = [cache = *cache_, key = programs->key](ProgramArchive& archive) {
      cache.write(key, archive);
    };
  }
  add_second_rotary_table(subgraph, options_.second_rotary_table);
  return {std::move(subgraph), table, session_, own};
}

void Engine::release_graph(int id) {
  if (session_.graphs->release(id)) session_.memory->trim();
}

std::optional<size_t> requested_device(const Options& options) {
  if (options.device_id || !options.low_power) return options.device_id;
  const std::vector<Routes>& list = devices_of(options.backend).list;
  const auto integrated = std::ranges::find(
      list, AdapterKind::integrated, [](const Routes& r) { return r.first().capabilities.kind; });
  return integrated == list.end() ? std::nullopt : std::optional<size_t>(integrated - list.begin());
}

const Adapter& choose_adapter(const Options& options, size_t device, const Engine::Warn& warn) {
  const Routes& routes = find_device(options.backend, device);
  const bool for_pix = kIsWindows && options.frames.present &&
                       (options.backend == kAutoBackend || options.backend == "webgpu");
  return first_working(for_pix ? through_d3d12(routes, warn) : routes, options.frames.needs(),
                       warn);
}

}  // namespace reprise
