// Chunked prefill: a long prompt runs a few thousand tokens at a time, which bounds its scratch.
#pragma once

#include "engine/stages.h"

namespace reprise {

/// Chunks start at multiples of this, so that they start at a word in any type. None is shorter, so
/// that the last one holds a whole window of states.
constexpr int64_t kChunkGranule = 8;

/// The stage that runs `subgraph` in chunks where it can and the prompt is long, and otherwise goes
/// on to `whole`. It may add a value to `table`.
StagePtr with_chunked_prompts(StagePtr whole, const Subgraph& subgraph, ValueTable& table,
                              const std::shared_ptr<const Compilation>& compilation);

}  // namespace reprise
