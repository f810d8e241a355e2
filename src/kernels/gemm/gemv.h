// What the products of a few vectors with a matrix share.
#pragma once

#include "kernels/gemm/gemm.h"

namespace reprise {

/// The job's anchor, and then its siblings.
std::vector<Tensor> products_of(const Job& job);

/// For a matrix that is dequantised from rows of whole vec4s. Nothing for any other. A workgroup
/// takes `vectors` of them, up to `kMostVectors`.
std::optional<Schedule> quantized_vector_product(const Job& job, int vectors);

}  // namespace reprise
