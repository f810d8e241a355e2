// Dequantising 4-bit weights in f16 arithmetic, two at a time, for the matrix units.
#pragma once

#include "kernels/gemm/gemm.h"

namespace reprise {

/// Whether `dequantized_octet` can read `factor`. It gives the same bits as rounding f32 products.
bool dequantizes_in_halves(const Job& job, const Factor& factor);

/// Eight weights of the column `outer`, from `k`, which is a multiple of eight.
shader::Vec4 dequantized_octet(Emitter& e, const Factor& factor, const Index& batch,
                               const MaskedIndex& outer, const MaskedIndex& k);

}  // namespace reprise
