// Which nodes the device takes.
#pragma once

#include "engine/engine.h"
#include "provider/ort.h"
#include "provider/workarounds.h"

namespace reprise {

struct Placement {
  struct Node {
    std::string name;
    std::string op;
    std::optional<std::string> why_on_cpu;
  };

  std::string graph;
  std::vector<Node> nodes;
  /// As few and as large as they can be without a cycle through the CPU's nodes.
  std::vector<std::vector<const OrtNode*>> partitions;
  /// The EPContext nodes, each of which is a partition already.
  std::vector<const OrtNode*> compiled;
  /// Set if the device could have run nodes that it does not, which a user would not expect.
  std::string warning;

  /// The record for `explainFile`: one line of JSON.
  std::string explain() const;
};

/// `provider` is the name that Reprise answers to. `saves` says that the partitions become those of
/// a compiled model.
Placement place_nodes(const OrtGraph* graph, std::string_view provider, const Engine& engine,
                      SharedWeights& shared, bool saves);

}  // namespace reprise
