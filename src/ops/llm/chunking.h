// Chunked prefill: whether a decoder gives the same for a prompt in chunks as for the whole.
#pragma once

#include <map>

#include "ops/lower.h"

namespace reprise {

/// The inputs of `subgraph` that have grown along their last dynamic axis if a prompt is long.
/// Empty if it is no decoder with a cache.
std::vector<ValueId> prompt_inputs(const Subgraph& subgraph);

/// `subgraph`, for one chunk. It has one more input, `place`, of two i32s: the number of the
/// chunk's first token, counted from 1, and the length of the prompt.
Subgraph for_chunks(Subgraph subgraph, ValueId place);

/// It holds for all the inputs that pass the guards of `info`.
struct Chunking {
  std::shared_ptr<const GraphInfo> info;
  std::string obstacle;  ///< why there can be no chunks, if so
  /// The inputs and outputs that are cut, each with its axis of tokens.
  std::map<ValueId, int> inputs;
  std::map<ValueId, int> outputs;
  std::map<ValueId, ValueId> past_of;  ///< for each present, which a chunk hands to the next

  /// A tensor that is cut has a run of all the tokens for each position on the axes before theirs.
  struct Runs {
    Dim count;
    Dim bits;
  };
  std::vector<Runs> runs;
  /// These must also hold with the length of each chunk for the symbols that count the tokens.
  std::vector<Guard> guards;
  std::vector<size_t> token_symbols;
};

/// Fails as `lower` does.
Chunking find_chunking(const Subgraph& subgraph, std::span<const Example> examples);

}  // namespace reprise
