// Follows the tokens of a prompt through a graph, to prove that no token depends on another, on its
// position or on their number.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace reprise {

struct TokenFlow {
  enum class Kind : uint8_t {
    none,    ///< it is the same for every chunk of the prompt
    tokens,  ///< a chunk gives its own part of `axis`
    last,    ///< the last chunk gives all of it
  };
  Kind kind = Kind::none;
  int axis = 0;
  /// How many neighbours on `axis` belong to one token. Zero if all tokens hold the same.
  Dim width = 0;

  /// Whether `axis` has one place for each token of each row of the batch.
  bool is_along(int wanted) const {
    return kind == Kind::tokens && axis == wanted && (width == 0 || width == 1);
  }
};

bool depends_on(Dim dim, Dim symbol);

/// Of `x`, given those of its operands, and the symbol `tokens`. An input's tokens are side by
/// side. Nothing if chunks may give another result.
std::optional<TokenFlow> token_flow(Tensor x, std::span<const TokenFlow> operands, Dim tokens);

}  // namespace reprise
