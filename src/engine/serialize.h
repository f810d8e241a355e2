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

/// A digest of all that a Program of `model` depends on: this build, the options, the nodes, the
/// values, and the bytes of the small weights. A Program refers to a large one, and holds nothing
/// of its bytes.
std::string program_key(const Subgraph& model, const CompileOptions& options);
/// A digest that tells the stages of one model apart.
std::string stage_key(const Subgraph& stage);
/// A digest of this build and of what the device tells the compiler.
std::string device_key(const Capabilities& device);

Serialized serialize(const CompiledStage& compiled, const ValueTable& values);
/// `values` are those of the same model. The bytes are trusted: this same build wrote them.
CompiledStage deserialize(const Serialized& bytes, const std::shared_ptr<const ValueTable>& values);

}  // namespace reprise
