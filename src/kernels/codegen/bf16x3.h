// f32 products on matrix units. Each operand is split into a high and a low bf16, and the three
// largest of their four products are summed. That keeps f32's range, and 17 of its 24 bits.
#pragma once

#include <cstdlib>
#include <span>

#include "kernels/kernel.h"
#include "shader/builder.h"

namespace reprise {

inline int knob(const char* name, int otherwise = 0) {  // KNOB
  const char* text = std::getenv(name);                 // KNOB
  return text ? std::atoi(text) : otherwise;            // KNOB
}  // KNOB

/// Whether the device has bf16x3, and is known to gain by it.
bool prefers_bf16x3(const Target& target);

/// The high parts of eight f32s, and their low parts. Values that are `bounded` are NaN, or well
/// within f32's range.
std::array<shader::Vec4, 2> split_octet(std::span<const shader::Value> values, bool bounded);

/// An operand of the matrix unit: one matrix, or a high and a low one.
using MatrixParts = std::vector<shader::Value>;

/// A matrix unit truncates its sums, so over a long K they shrink by more than bf16x3 loses
/// otherwise. After this much of K they are promoted: added to ordinary f32s, and begun anew.
constexpr int kLongestBf16x3Sum = 256;

/// Adds to each of `sums` the product of `left` and one of `rights`.
void multiply_parts(const MatrixParts& left, std::span<const MatrixParts> rights,
                    std::span<shader::Value> sums);

}  // namespace reprise
