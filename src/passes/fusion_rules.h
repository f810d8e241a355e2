// The fusions that repeat a little work to save a dispatch, which pays where tensors are small, as
// in decoding. Each function says what is legal and pays; `bindings_to_spare` says what fits.
#pragma once

#include "base/capabilities.h"
#include "passes/fusion.h"

namespace reprise {

using Consumers = std::vector<std::vector<Tensor>>;

/// Whether `x` is a product that can take a prologue and siblings.
bool is_gemv(Tensor x);

/// Whether `x` is whole matrices of a weight, chosen by data, as a token's experts are. A product
/// reads those where they lie: storing them would cost more than the product.
bool chooses_matrices(Tensor x);

/// How many siblings a product takes.
constexpr size_t kMostSiblings = 2;

/// What a kernel keeps free for a prologue and for siblings. 0 if the device has too few, and then
/// none of these fusions is made.
int bindings_to_spare(const Limits& limits);

/// If `norm` serves only as the left operand of GEMVs: it, and the nodes on the way there, which
/// each of their kernels can compute for itself.
std::vector<Tensor> prologue_of_products(Tensor norm, const Consumers& consumers);

/// Whether `norm` has a few short rows, as the norms of Q and K have, and serves only decoding
/// attention and what writes its cache.
bool is_prologue_of_attention(Tensor norm, const Consumers& consumers);

/// Whether one kernel can compute the two products side by side.
bool are_siblings(Tensor a, Tensor b);

/// The concats of a past and a token that decoding attention reads. It can read their pieces, and
/// then the output need not be written first.
std::vector<Tensor> caches_joined_in_decoding(const Graph& graph, const Limits& limits);

/// Moves each update of a cache, and each copy of a joined one, into the group of the decoding
/// attention that reads that cache.
void attach_side_outputs(std::vector<Group>& groups, const Consumers& consumers,
                         const std::function<bool(const Group&)>& has_spare_binding);

/// The f32 tensor of which `x` is the form for a matrix unit, if it is one. See
/// passes/precision.cpp.
Tensor converted_from(Tensor x);

/// Such a form is stored by the kernel that stores its source.
void attach_conversions(std::vector<Group>& groups, const Limits& limits,
                        const std::function<bool(const Group&)>& has_spare_binding);

}  // namespace reprise
