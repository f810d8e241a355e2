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
  /// Set if the device could have run nodes that it does not, which a user would not expect.
  std::string warning;

  /// The record for `explainFile`: one line of JSON.
  std::string explain() const;
};

Placement place_nodes(const OrtGraph* graph, const Engine& engine, SharedWeights& shared);

}  // namespace reprise
