// A compiled stage as bytes (CBOR). They hold no pointer, and nothing of the process that wrote
// them: a weight is a position among the model's values, with a recipe for packing it.
#pragma once

#include "onnx/subgraph.h"
#include "plan/program.h"

namespace reprise {

struct CompiledStage {
  Program program;
  std::vector<ValueId> outputs;
  std::optional<Subgraph> rest;  ///< what the later stages are to run
};

using Serialized = std::vector<uint8_t>;

Serialized serialize(const Subgraph& stage);
Serialized serialize(const CompiledStage& compiled, const ValueTable& values);
/// `values` are those of the same model. The bytes are trusted: this same build wrote them.
CompiledStage deserialize(const Serialized& bytes, const std::shared_ptr<const ValueTable>& values);

}  // namespace reprise
