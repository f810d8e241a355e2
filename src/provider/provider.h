// The execution provider of one session.
#pragma once

#include "engine/engine.h"
#include "provider/loader.h"
#include "provider/ort.h"
#include "provider/workarounds.h"

namespace reprise {

/// `OrtEp` as version 27 of the API lays it out.
struct OrtEp27 : OrtEp {
  void* OnSessionInitializationEnd = nullptr;
  void* GetDefaultMemoryDevice = nullptr;
  OrtStatus*(ORT_API_CALL* ReleaseCapturedGraph)(OrtEp* self, int graph_id) = nullptr;
};
static_assert(ORT_API_VERSION == kHeaderVersion, "newer headers declare these members themselves");

class Provider : public OrtEp27 {
 public:
  /// `name`, `copy_kernels` and `logger` outlive the provider.
  Provider(const char* name, Options options, const Adapter& adapter,
           const OrtSessionOptions* session_options, const OrtKernelRegistry* copy_kernels,
           const OrtLogger* logger);

  uint64_t session_id() const { return engine_.session().id; }

 private:
  void install_graph_callbacks();
  void install_run_callbacks();
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support);
  void start_run(const OrtRunOptions* run_options);
  bool names_graphs() const;
  void warn_if_capture_is_limited() const;

  const char* name_;
  Engine engine_;
  SharedWeights shared_weights_;
  Loader loader_;
  const OrtKernelRegistry* copy_kernels_;
  const OrtLogger* logger_;
  std::vector<std::string> cpu_nodes_;
  std::string placement_warning_;
  mutable std::once_flag capture_warning_;
};

}  // namespace reprise
