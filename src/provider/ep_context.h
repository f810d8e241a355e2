// ONNX Runtime's convention for compiled models: each partition becomes an EPContext node, which
// holds the provider's data or names a file beside the model.
#pragma once

#include "base/files.h"
#include "engine/saved_model.h"
#include "provider/ort.h"

namespace reprise {

/// The session's entries `ep.context_*`.
struct ContextOptions {
  explicit ContextOptions(const OrtSessionOptions* session);

  bool writes = false;
  bool embeds = false;
  std::filesystem::path model;  ///< the compiled one. May be empty.
};

/// Whether it is one that Reprise wrote.
bool is_ep_context(const OrtNode* node);
SavedModel read_ep_context(const OrtNode* node, const OrtGraph* graph,
                           const ContextOptions& options);

/// Writes the partitions of one call of Compile.
class ContextWriter {
 public:
  ContextWriter(const ContextOptions& options, const OrtGraph* graph);

  /// Before `subgraph` is loaded.
  void begin(const Subgraph& subgraph);
  /// The node that takes the place of `fused`.
  Owned<OrtNode> end(const OrtNode* fused, const std::vector<std::string>& inputs,
                     const std::vector<std::string>& outputs, const Engine::Programs& programs);
  void commit();

  /// The indexes so far, which identify what has been written.
  const std::string& indexes() const { return indexes_; }

 private:
  void embed(std::span<const std::byte> bytes);

  std::string context_;  ///< the name of the file, or else the partition's data
  std::optional<DraftFile> file_;
  std::optional<SavedModelWriter> writer_;
  int64_t embedded_ = 0;
  std::string indexes_;
};

}  // namespace reprise
