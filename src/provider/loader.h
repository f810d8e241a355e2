// ONNX Runtime's call of Compile. It loads each partition, from ONNX nodes or from a compiled
// model, and saves it as one if the session asks.
#pragma once

#include "provider/ep_context.h"
#include "provider/fused_node.h"
#include "provider/workarounds.h"

namespace reprise {

class Loader {
 public:
  Loader(Engine& engine, const Adapter& adapter, const OrtSessionOptions* session,
         SharedWeights& shared)
      : engine_(engine), adapter_(adapter), options_(session), shared_(shared) {}

  /// Sets `infos`, and `contexts` if it saves. If it fails, it has set none.
  void load(std::span<const OrtGraph* const> graphs, const OrtNode* const* fused,
            OrtNodeComputeInfo** infos, OrtNode** contexts);
  bool saves() const { return options_.writes; }
  /// Of what has been saved. Empty if nothing has.
  const std::string& compatibility() const { return compatibility_; }

 private:
  struct Partition {
    std::shared_ptr<ValueTable> values;
    Subgraph subgraph;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::optional<Engine::Programs> programs;
  };
  struct Loaded {
    std::unique_ptr<FusedNode> node;
    Owned<OrtNode> context{nullptr, ort().ReleaseNode};
  };

  Partition read(const OrtGraph* graph, const OrtNode* context) const;
  static Partition imported(const OrtGraph* graph, const OrtNode* fused);
  Loaded load_one(Partition partition, const OrtNode* fused, std::optional<ContextWriter>& writer);

  Engine& engine_;
  const Adapter& adapter_;
  ContextOptions options_;
  SharedWeights& shared_;
  bool all_have_programs_ = true;
  std::string compatibility_;
};

}  // namespace reprise
