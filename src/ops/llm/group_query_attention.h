// What chunked prefill needs of GroupQueryAttention.
#pragma once

#include "onnx/subgraph.h"

namespace reprise {

bool attends_in_chunks(const OnnxNode& node);
/// It takes the tokens of one chunk, and all else as the whole prompt has it. For `place`, see
/// `for_chunks`.
OnnxNode attention_of_chunk(OnnxNode node, ValueId place);

}  // namespace reprise
