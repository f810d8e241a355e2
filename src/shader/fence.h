// Shader compilers treat floats as real numbers: they cancel (x + c) - c, and under fast-math they
// drop whatever only an infinity or a NaN would reach. WGSL cannot ask them not to. A fence adds to
// a float's bits a zero that no compiler can know, which hides where the float came from.
#pragma once

#include "base/scalar_op.h"
#include "shader/builder.h"

namespace reprise::shader {

/// `x`, behind a fence if arithmetic made it.
Value fenced(Value x);

/// The u32 literal `bits`, hidden from the compiler of the kernel that `beside` belongs to.
Value hidden(uint32_t bits, Value beside);

/// Fences the float operands of one of the model's operations, so that it is done as written. A
/// product may still fuse into a sum. A unary operation has `b` equal to `a`.
void fence_operands(Builder& k, ScalarOp op, Value& a, Value& b);

}  // namespace reprise::shader
