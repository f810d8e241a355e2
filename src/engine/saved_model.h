// The data of a compiled model, whose format docs/start-up.md fixes. It holds subgraphs with their
// weights, from which any release can compile, and the Programs that the writer had for them.
#pragma once

#include "engine/engine.h"

namespace reprise {

constexpr int kSavedModelVersion = 1;

class SavedModelWriter {
 public:
  using Sink = std::function<void(std::span<const std::byte>)>;

  explicit SavedModelWriter(Sink sink);

  /// Begins a subgraph, before it is loaded. Its nodes are sorted.
  void write_graph(const Subgraph& subgraph);
  /// Ends it. Returns its index: the text by which `SavedModel` finds and checks its parts.
  std::string write_programs(const Engine::Programs& programs);

 private:
  Sink sink_;
  int64_t size_ = 0;
  std::string graph_place_;
};

/// One subgraph. Nothing in the data is trusted, and any fault in it is an Error.
struct SavedModel {
  struct Source {
    int64_t size;
    /// Safe from any thread, until the subgraph has been loaded.
    std::function<void(int64_t offset, std::span<std::byte>)> read;
  };

  SavedModel(std::string_view index, const Source& source);

  /// With the saved ones if this user sealed them, for this device and these options. If not, it
  /// fails unless the engine supports the subgraph.
  Engine::Programs programs_for(const Engine& engine) const;

  std::shared_ptr<ValueTable> values = std::make_shared<ValueTable>();
  Subgraph subgraph;

 private:
  Serialized programs_;
  std::string seal_;
};

}  // namespace reprise
