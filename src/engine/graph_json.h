// A Subgraph as JSON text, in the form that docs/start-up.md fixes. Include this in source files
// only.
#pragma once

#include "base/json.h"
#include "onnx/subgraph.h"

namespace reprise {

/// Unlike `Json`, it parses and frees any text in linear time and with no recursion.
using ForeignJson = nlohmann::json;

/// `place` stores a weight's bytes, and says where.
Json graph_to_json(const Subgraph& graph, const std::function<Json(const Weight&)>& place);

using WeightAt =
    std::function<WeightPtr(DType, std::vector<int64_t> shape, const ForeignJson& place)>;
/// The graph is well formed. Throws an Error or one of the library's exceptions if it is not.
Subgraph graph_from_json(const ForeignJson& json, const std::shared_ptr<ValueTable>& values,
                         const WeightAt& weight_at);

/// Fails unless `json` is a whole number in this range.
int64_t integer_in(const ForeignJson& json, int64_t least, int64_t most);

}  // namespace reprise
