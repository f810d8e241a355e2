// f32 products on matrix units. Each operand is split into a high and a low bf16, and the three
// largest of their four products are summed. That keeps f32's range, and 17 of its 24 bits.
#pragma once

#include <span>

#include "kernels/kernel.h"
#include "shader/builder.h"

namespace reprise {

/// Whether the device has bf16x3, and is known to gain by it.
bool prefers_bf16x3(const Target& target);

/// The words of `x`, if it has been split ahead.
Tensor split_or_whole(const Job& job, Tensor x);
/// See `ScalarOp::split_bf16`.
shader::Value split_bf16(shader::Value x);
shader::Value join_bf16(shader::Value word);

/// The high parts of eight f32s or such words, and their low parts. Values that are `bounded` are
/// NaN, or well within f32's range.
std::array<shader::Vec4, 2> split_octet(std::span<const shader::Value> values, bool bounded);

/// An operand of the matrix unit: one matrix, or a high and a low one.
using MatrixParts = std::vector<shader::Value>;

/// A matrix unit truncates its sums, so over a long K they shrink by more than bf16x3 loses
/// otherwise. After this much of K they are promoted: added to ordinary f32s, and begun anew.
constexpr int kLongestBf16x3Sum = 256;

/// `sums` plus the product.
shader::Value multiply_parts(const MatrixParts& left, const MatrixParts& right, shader::Value sums);

}  // namespace reprise
