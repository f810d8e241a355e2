// What the products of a few vectors with a matrix share.
#pragma once

#include "kernels/gemm/gemm.h"

namespace reprise {

/// The job's anchor, and then its sibling matmul if it has one.
std::vector<Tensor> products_of(const Job& job);

/// Gives `e` the statistics of the job's norm, if it has one. Every invocation must get here.
void measure_norm(Emitter& e, const Job& job);

/// For a matrix that is dequantised from rows of whole vec4s. Nothing for any other.
std::optional<Schedule> quantized_vector_product(const Job& job);

}  // namespace reprise
