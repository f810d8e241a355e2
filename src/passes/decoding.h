// What fusion does only for one token, where a dispatch costs more than repeating a little work.
#pragma once

#include "base/capabilities.h"
#include "passes/fusion.h"

namespace reprise {

/// Bindings that a product of one row keeps free for a norm and a sibling matmul. 0 if the device
/// has too few.
int spare_bindings(Tensor anchor, const Limits& limits);

/// If `norm` has one row and serves only as the vector of products: it, and the nodes on the way
/// there, which each of their kernels can compute for itself.
std::vector<Tensor> prologue_from(Tensor norm, const std::vector<std::vector<Tensor>>& consumers,
                                  const Limits& limits);

/// Whether one kernel can compute the two products side by side.
bool are_siblings(Tensor a, Tensor b, const Limits& limits);

/// The concats of a past and a token that decoding attention reads. It can read their pieces, and
/// then the output need not be written first.
std::vector<Tensor> caches_joined_in_decoding(const Graph& graph, const Limits& limits);

/// Moves each update of a cache, and each copy of a joined one, into the group of the decoding
/// attention that reads that cache.
void attach_updates(std::vector<Group>& groups, const std::vector<std::vector<Tensor>>& consumers,
                    const std::function<bool(const Group&)>& has_spare_binding);

}  // namespace reprise
