// Tensor elements inside a kernel. This is where types that shaders lack are emulated.
#pragma once

#include <span>

#include "base/scalar_op.h"
#include "shader/builder.h"

namespace reprise::shader {

/// Every float is an f32, and a bool is a bool. An integer is a u32, extended by its sign if it is
/// narrower; a 64-bit one is two, so it is exact on every device.
struct Number {
  DType type = DType::f32;
  Value low;
  Value high;
};

Number number(DType type, Scalar value);
/// A u32 that is not negative, as `type`.
Number from_index(DType type, Value index);
Number select(Value condition, const Number& if_true, const Number& if_false);

/// The bits of an element of at most 32, at the bottom of a word.
Value encode(const Number& x);
Number decode(DType type, Value word);

/// `op` as `evaluate` defines it, with a result of `type`.
Number apply(Builder& k, ScalarOp op, DType type, std::span<const Number> arguments);
Number apply(Builder& k, ScalarOp op, const Number& a, const Number& b);

/// A Variable for each word of a Number.
class NumberVariable {
 public:
  NumberVariable(Builder& k, const char* name, const Number& initial);
  Number get() const;
  void set(const Number& value) const;

 private:
  DType type_;
  std::vector<Variable> words_;
};

}  // namespace reprise::shader
