// Values of a type that the device lacks, where tensors that it has can stand for them: float64,
// 8-bit floats, sequences and optionals. Nothing outside a partition ever sees such a stand-in, so
// the nodes that these values link go to the device together or not at all.
#pragma once

#include "onnx/subgraph.h"

namespace reprise {

/// The domain of the operators on stand-ins. Compiled models hold them.
inline const std::string kForeignDomain = "reprise.foreign";

inline bool has_kind(const ValueTable& values, ValueId id, Foreign::Kind kind) {
  return id != kAbsent && values[id].foreign.kind == kind;
}

/// Those that `node` itself reads or makes.
std::vector<ValueId> foreign_values_of(const OnnxNode& node, const ValueTable& values);

/// The nodes that have foreign values, as positions in `nodes`, grouped by those that they share.
std::vector<std::vector<size_t>> foreign_groups(const std::vector<OnnxNodePtr>& nodes,
                                                const ValueTable& values);

/// Rewrites the sorted nodes of `subgraph`, and its optional inputs, so that no foreign value is
/// left. Fails as unsupported where one has no stand-in.
void replace_foreign_values(Subgraph& subgraph, ValueTable& values);

/// The shape of the tensor that stands for an optional input which was left out.
inline std::vector<int64_t> shape_of_no_element() { return std::vector<int64_t>(12, 0); }

}  // namespace reprise
