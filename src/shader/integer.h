// Integers of every width, on 32-bit words.
#pragma once

#include "shader/number.h"

namespace reprise::shader {

Number on_integers(Builder& k, ScalarOp op, const Number& a, const Number& b);
Number integer_to_integer(const Number& x, DType type);
Number float_to_integer(Value x, DType type);
Value integer_to_float(const Number& x);

}  // namespace reprise::shader
