#include "provider/provider.h"

#include <climits>
#include <utility>

#include "base/parse.h"
#include "provider/coexistence.h"
#include "provider/current_run.h"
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

int graph_id_of(const OrtRunOptions* options) {
  const char* given = run_option(options, "gpu_graph_id");
  const std::string_view text = given == nullptr || *given == '\0' ? "0" : given;
  const int id = parse_integer<int>(text).value_or(INT_MIN);
  require(id >= Run::kNoGraph, "gpu_graph_id cannot be '", text,
          "': the allowed values are whole numbers from -1");
  return id;
}

}  // namespace

Provider::Provider(const char* name, Options options, const Adapter& adapter,
                   const OrtSessionOptions* session_options, const OrtKernelRegistry* copy_kernels,
                   const OrtLogger* logger)
    : OrtEp27{{kProviderVersion}},
      name_(name),
      engine_(std::move(options), adapter,
              [logger](const std::string& text) { log(logger, ORT_LOGGING_LEVEL_WARNING, text); }),
      shared_weights_(session_options),
      loader_(engine_, adapter, session_options, shared_weights_),
      copy_kernels_(copy_kernels),
      logger_(logger) {
  GetName = [](const OrtEp* ep) noexcept { return self(ep).name_; };
  install_graph_callbacks();
  install_run_callbacks();
}

void Provider::install_graph_callbacks() {
  GetCapability = [](OrtEp* ep, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { self(ep).claim(graph, support); });
  };
  Compile = [](OrtEp* ep, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** infos, OrtNode** contexts) noexcept {
    return guarded([&] {
      const Turn turn;
      self(ep).loader_.load({graphs, count}, fused, infos, contexts);
    });
  };
  GetCompiledModelCompatibilityInfo = [](OrtEp* ep, const OrtGraph*) noexcept {
    return self(ep).loader_.compatibility().c_str();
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
      *allocator = info == nullptr
                       ? nullptr
                       : make_allocator(
                             info, [memory = self(ep).engine_.session().memory] { return memory; });
    });
  };
}

void Provider::install_run_callbacks() {
  OnRunStart = [](OrtEp* ep, const OrtRunOptions* options) noexcept {
    return guarded([&] { self(ep).start_run(options); });
  };
  OnRunEnd = [](OrtEp* ep, const OrtRunOptions*, bool) noexcept {
    return guarded([&] {
      end_run(self(ep).engine_.session());
      self(ep).engine_.frame_capture().end_run();
      require_none_escaped();
    });
  };
  CreateProfiler = [](OrtEp* ep, OrtEpProfilerImpl** profiler) noexcept {
    return guarded([&] { *profiler = make_profiler(self(ep).session_id()); });
  };
  IsGraphCaptureEnabled = [](const OrtEp* ep) noexcept {
    capture_query::note_asked_if_enabled(self(ep).session_id());
    // First asked once all the nodes are placed.
    ort().ReleaseStatus(guarded([&] { self(ep).warn_if_capture_is_limited(); }));
    return self(ep).names_graphs();
  };
  IsGraphCaptured = [](const OrtEp* ep, int) noexcept {
    return capture_query::answer(self(ep).session_id());
  };
  ReplayGraph = [](OrtEp*, int) noexcept {
    // Reached only if ONNX Runtime changes the order of questions that `capture_query` relies on.
    return ort().CreateStatus(ORT_FAIL,
                              "ONNX Runtime asked for a replay that would ignore this run's "
                              "inputs: turn enableGraphCapture off");
  };
  ReleaseCapturedGraph = [](OrtEp* ep, int id) {
    // A release is also preceded by the query, and must not leave a yes.
    capture_query::answer(self(ep).session_id());
    return guarded([&] { self(ep).engine_.release_graph(id); });
  };
  Sync = [](OrtEp* ep) noexcept {
    return guarded([&] {
      const Turn turn(self(ep).session_id());
      self(ep).engine_.device().finish();
    });
  };
}

void Provider::claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  // The body of an If or a Loop is offered before its parent. It is taken with the parent, or not
  // at all.
  if (get<const OrtNode*>(ort().Graph_GetParentNode, graph) != nullptr) return;
  const Placement placement = place_nodes(graph, name_, engine_, shared_weights_, loader_.saves());
  if (!placement.warning.empty() &&
      std::exchange(placement_warning_, placement.warning) != placement.warning)
    log(logger_, ORT_LOGGING_LEVEL_WARNING, placement.warning);
  const OrtNodeFusionOptions fusion{kHeaderVersion, true};
  for (const auto& nodes : placement.partitions) {
    check(ort_ep().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &fusion));
  }
  // The saved subgraph takes as an input even what ONNX Runtime has since found to be constant.
  const OrtNodeFusionOptions with_constants{kHeaderVersion, false};
  for (const OrtNode* node : placement.compiled)
    check(ort_ep().EpGraphSupportInfo_AddNodesToFuse(support, &node, 1, &with_constants));
  const std::set<std::string> told(cpu_nodes_.begin(), cpu_nodes_.end());
  cpu_nodes_.clear();
  for (const Placement::Node& node : placement.nodes) {
    if (!node.why_on_cpu) continue;
    cpu_nodes_.push_back(node.name);
    if (!told.contains(node.name)) {
      engine_.session().tracer.explain(
          cat("node '", node.name, "' (", node.op, ") runs on the CPU: ", *node.why_on_cpu));
    }
    log(logger_, ORT_LOGGING_LEVEL_INFO,
        cat("Node '", node.name, "' (", node.op, ") stays off the device: ", *node.why_on_cpu));
  }
  if (!engine_.options().explain_file.empty()) engine_.explain(placement.explain());
}

/// ONNX Runtime refuses to create a capturing session that has nodes on the CPU.
bool Provider::names_graphs() const {
  return engine_.options().graph_capture && cpu_nodes_.empty();
}

void Provider::warn_if_capture_is_limited() const {
  if (!engine_.options().graph_capture || cpu_nodes_.empty()) return;
  std::call_once(capture_warning_, [&] {
    log(logger_, ORT_LOGGING_LEVEL_WARNING,
        cat("Graphs replay from a bounded cache, and gpu_graph_id and release have no effect, "
            "because these nodes run on the CPU: ",
            join(cpu_nodes_, ", ")));
  });
}

void Provider::start_run(const OrtRunOptions* run_options) {
  if (is_set(run_options, "reprise.inject_device_loss"))
    engine_.device().lose("injected by a run option");
  engine_.device().check();
  Run& run = begin_run(engine_.session(),
                       names_graphs() ? std::optional(graph_id_of(run_options)) : std::nullopt);
  run.trace().inject_failure = is_set(run_options, "reprise.inject_timing_failure");
  engine_.frame_capture().begin_run();
  watch_allocations();
}

}  // namespace reprise
