#include "provider/provider.h"

#include <climits>
#include <utility>

#include "base/parse.h"
#include "base/platform.h"
#include "provider/coexistence.h"
#include "provider/current_run.h"
#include "provider/fused_node.h"
#include "provider/partition.h"
#include "provider/profiler.h"
#include "provider/transfer.h"

namespace reprise {
namespace {

Provider& self(OrtEp* ep) { return *static_cast<Provider*>(ep); }
const Provider& self(const OrtEp* ep) { return *static_cast<const Provider*>(ep); }

const char* run_option(const OrtRunOptions* options, const char* key) {
  return options == nullptr ? nullptr : ort().GetRunConfigEntry(options, key);
}

bool is_set(const OrtRunOptions* options, const char* key) {
  const char* value = run_option(options, key);
  return value != nullptr && std::string_view(value) == "1";
}

RuntimeOptions runtime_options(const Options& options, const OrtLogger* logger) {
  RuntimeOptions runtime = options.runtime;
  runtime.names_tensors = options.frames.needs() != Debugging::none;
  runtime.trace = {Verbose::from_environment(), !options.limits, [logger](const std::string& text) {
                     log(logger, ORT_LOGGING_LEVEL_WARNING, text);
                   }};
  return runtime;
}

/// Fails if the file cannot be opened. Later a failure only warns, and ends the file: ONNX Runtime
/// would answer an error by running the model on the CPU.
std::function<void(const std::string&)> explainer(const std::string& path,
                                                  const OrtLogger* logger) {
  append_to_file(path, "");
  return [path, logger, failed = std::make_shared<bool>()](const std::string& record) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    try {
      if (!*failed) append_to_file(path, record);
    } catch (const Error& error) {
      *failed = true;
      log(logger, ORT_LOGGING_LEVEL_WARNING, cat("explainFile is incomplete: ", error.what()));
    }
  };
}

int graph_id_of(const OrtRunOptions* options) {
  const char* given = run_option(options, "gpu_graph_id");
  const std::string_view text = given == nullptr || *given == '\0' ? "0" : given;
  const int id = parse_integer<int>(text).value_or(INT_MIN);
  require(id >= Run::kNoGraph, "gpu_graph_id cannot be '", text,
          "': the allowed values are whole numbers from -1");
  return id;
}

}  // namespace

Provider::Provider(Options options, const std::shared_ptr<Device>& device,
                   const OrtSessionOptions* session_options, const OrtKernelRegistry* copy_kernels,
                   const OrtLogger* logger)
    : OrtEp27{{kProviderVersion}},
      options_(std::move(options)),
      shared_weights_(session_options),
      session_(device, runtime_options(options_, logger)),
      frames_(session_.id, device, options_.frames, session_.options.trace.warn),
      compilation_(std::make_shared<Compilation>()),
      copy_kernels_(copy_kernels),
      logger_(logger) {
  compilation_->options = {target_for(options_, *device), options_.fuse,
                           !options_.explain_file.empty()};
  compilation_->second_rotary_table = options_.second_rotary_table;
  if (!options_.explain_file.empty())
    compilation_->explain = explainer(options_.explain_file, logger);
  for (const std::string& name : options_.without_effect) {
    log(logger_, ORT_LOGGING_LEVEL_WARNING, cat("The option ", name, " has no effect in Reprise."));
  }
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  install_graph_callbacks();
  install_run_callbacks();
}

void Provider::install_graph_callbacks() {
  GetCapability = [](OrtEp* ep, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { self(ep).claim(graph, support); });
  };
  Compile = [](OrtEp* ep, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** infos, OrtNode**) noexcept {
    return guarded([&] {
      const Turn turn;
      std::vector<std::unique_ptr<FusedNode>> nodes(count);
      for (size_t i = 0; i < count; ++i) {
        nodes[i] = std::make_unique<FusedNode>(graphs[i], fused[i], self(ep).session_,
                                               self(ep).compilation_);
      }
      for (size_t i = 0; i < count; ++i) infos[i] = nodes[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** infos, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(infos[i]);
  };
  GetKernelRegistry = [](OrtEp* ep, const OrtKernelRegistry** registry) noexcept {
    return guarded([&] { *registry = self(ep).copy_kernels_; });
  };
  CreateAllocator = [](OrtEp* ep, const OrtMemoryInfo* info, OrtAllocator** allocator) noexcept {
    return guarded([&] {
      // No `info` asks for host memory, and no allocator leaves that to ONNX Runtime.
      *allocator =
          info == nullptr
              ? nullptr
              : make_allocator(info, [memory = self(ep).session_.memory] { return memory; });
    });
  };
}

void Provider::install_run_callbacks() {
  OnRunStart = [](OrtEp* ep, const OrtRunOptions* options) noexcept {
    return guarded([&] { self(ep).start_run(options); });
  };
  OnRunEnd = [](OrtEp* ep, const OrtRunOptions*, bool) noexcept {
    return guarded([&] {
      end_run(self(ep).session_);
      self(ep).frames_.end_run();
      require_none_escaped();
    });
  };
  CreateProfiler = [](OrtEp* ep, OrtEpProfilerImpl** profiler) noexcept {
    return guarded([&] { *profiler = make_profiler(self(ep).session_.id); });
  };
  IsGraphCaptureEnabled = [](const OrtEp* ep) noexcept {
    note_capture_query(self(ep).session_);
    // First asked once all the nodes are placed.
    ort().ReleaseStatus(guarded([&] { self(ep).warn_if_capture_is_limited(); }));
    return self(ep).names_graphs();
  };
  IsGraphCaptured = [](const OrtEp* ep, int) noexcept { return just_ran(self(ep).session_); };
  ReplayGraph = [](OrtEp*, int) noexcept {
    // Reached only if ONNX Runtime changes the order of questions that `just_ran` relies on.
    return ort().CreateStatus(ORT_FAIL,
                              "ONNX Runtime asked for a replay that would ignore this run's "
                              "inputs: turn enableGraphCapture off");
  };
  ReleaseCapturedGraph = [](OrtEp* ep, int id) {
    Session& session = self(ep).session_;
    // A release is also preceded by the query, and must not leave a yes.
    just_ran(session);
    return guarded([&] {
      if (session.graphs->release(id)) session.memory->trim();
    });
  };
  Sync = [](OrtEp* ep) noexcept {
    return guarded([&] {
      const Turn turn(self(ep).session_.id);
      self(ep).session_.memory->device()->finish();
    });
  };
}

void Provider::claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  // The body of an If or a Loop is offered before its parent. It is taken with the parent, or not
  // at all.
  if (get<const OrtNode*>(ort().Graph_GetParentNode, graph) != nullptr) return;
  const Placement placement =
      place_nodes(graph, options_, compilation_->options.target.limits, shared_weights_);
  if (!placement.warning.empty() &&
      std::exchange(placement_warning_, placement.warning) != placement.warning)
    log(logger_, ORT_LOGGING_LEVEL_WARNING, placement.warning);
  const OrtNodeFusionOptions fusion{kHeaderVersion, true};
  for (const auto& nodes : placement.partitions) {
    check(ort_ep().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &fusion));
  }
  const std::set<std::string> told(cpu_nodes_.begin(), cpu_nodes_.end());
  cpu_nodes_.clear();
  for (const Placement::Node& node : placement.nodes) {
    if (!node.why_on_cpu) continue;
    cpu_nodes_.push_back(node.name);
    if (!told.contains(node.name)) {
      session_.tracer.explain(
          cat("node '", node.name, "' (", node.op, ") runs on the CPU: ", *node.why_on_cpu));
    }
    log(logger_, ORT_LOGGING_LEVEL_INFO,
        cat("Node '", node.name, "' (", node.op, ") stays off the device: ", *node.why_on_cpu));
  }
  if (compilation_->explain) compilation_->explain(placement.explain());
}

/// ONNX Runtime refuses to create a capturing session that has nodes on the CPU.
bool Provider::names_graphs() const { return options_.graph_capture && cpu_nodes_.empty(); }

void Provider::warn_if_capture_is_limited() const {
  if (!options_.graph_capture || cpu_nodes_.empty()) return;
  std::call_once(capture_warning_, [&] {
    log(logger_, ORT_LOGGING_LEVEL_WARNING,
        cat("Graphs replay from a bounded cache, and gpu_graph_id and release have no effect, "
            "because these nodes run on the CPU: ",
            join(cpu_nodes_, ", ")));
  });
}

void Provider::start_run(const OrtRunOptions* run_options) {
  if (is_set(run_options, "reprise.inject_device_loss"))
    session_.memory->device()->lose("injected by a run option");
  session_.memory->device()->check();
  Run& run =
      begin_run(session_, names_graphs() ? std::optional(graph_id_of(run_options)) : std::nullopt);
  run.trace().inject_failure = is_set(run_options, "reprise.inject_timing_failure");
  frames_.begin_run();
  watch_allocations();
}

}  // namespace reprise
