#include "shader/number.h"

#include <algorithm>

#include "base/error.h"
#include "shader/integer.h"
#include "shader/math.h"

namespace reprise::shader {
namespace {

/// False for a NaN, which a driver's own comparison need not be.
Value compare(Op op, Value a, Value b) { return compute(op, a, b) & ~is_nan(a) & ~is_nan(b); }

Value on_floats(Builder& k, ScalarOp op, Value a, Value b) {
  using enum ScalarOp;
  switch (op) {
    case negate:
      return -a;
    case abs:
      return shader::abs(a);
    case exp:
      // SwiftShader makes infinity of a NaN.
      return shader::select(shader::is_nan(a), a, shader::exp(a));
    case expm1:
      return shader::expm1(a);
    case log1p:
      return shader::log1p(a);
    case log:
      return shader::log(a);
    case sqrt:
      return shader::sqrt(a);
    case sin:
      return shader::sin(k, a);
    case cos:
      return shader::cos(k, a);
    case atan:
      return shader::atan(a);
    case tanh:
      return shader::tanh(a);
    case erf:
      return shader::erf(a);
    case sigmoid:
      return shader::sigmoid(a);
    case gelu:
      return shader::gelu(a);
    case floor:
      return compute(Op::floor, a);
    case ceil:
      return compute(Op::ceil, a);
    case round:
      return compute(Op::round, a);
    case is_nan:
      return shader::is_nan(a);
    case add:
      return a + b;
    case subtract:
      return a - b;
    case multiply:
      return a * b;
    case divide:
      return exact_divide(a, b);
    case remainder:
      return float_remainder(k, a, b);
    case count_steps:
      return shader::count_steps(a, b);
    case pow:
      return shader::pow(a, b);
    case min:
    case max:
      return shader::select(
          shader::is_nan(a), a,
          shader::select(shader::is_nan(b), b, compute(op == min ? Op::min : Op::max, a, b)));
    case equal:
      return compare(Op::equal, a, b);
    case less:
      return compare(Op::less, a, b);
    case less_equal:
      return compare(Op::less_equal, a, b);
    default:
      fail(Fault::internal, op, " is not defined on floats");
  }
}

Value on_bools(ScalarOp op, Value a, Value b) {
  switch (op) {
    case ScalarOp::invert:
      return ~a;
    case ScalarOp::min:
    case ScalarOp::bit_and:
      return a & b;
    case ScalarOp::max:
    case ScalarOp::bit_or:
      return a | b;
    case ScalarOp::bit_xor:
      return a ^ b;
    case ScalarOp::equal:
      return ~(a ^ b);
    case ScalarOp::less:
      return ~a & b;
    default:
      fail(Fault::internal, op, " is not defined on bools");
  }
}

Number cast(const Number& x, DType type) {
  if (x.type == DType::boolean) {
    return select(x.low, number(type, make_integer(type, 1)), number(type, {}));
  }
  if (type == DType::boolean) {
    const Value word = is_float(x.type)     ? bitcast(x.low, Type::u32) << 1
                       : bits(x.type) == 64 ? x.low | x.high
                                            : x.low;
    return {type, ~equal(word, 0)};
  }
  if (!is_float(type))
    return is_float(x.type) ? float_to_integer(x.low, type) : integer_to_integer(x, type);
  const Value real = is_float(x.type) ? x.low : integer_to_float(x);
  return {type, type == DType::f32 ? real : round_to(type, real)};
}

}  // namespace

Number number(DType type, Scalar value) {
  if (is_float(type)) return {type, value.real};
  if (type == DType::boolean) return {type, value.integer != 0};
  return {type, value.integer, value.integer >> 32};
}

Number from_index(DType type, Value index) { return cast({DType::u32, index}, type); }

Number select(Value condition, const Number& if_true, const Number& if_false) {
  return {if_true.type, select(condition, if_true.low, if_false.low),
          bits(if_true.type) == 64 ? select(condition, if_true.high, if_false.high) : Value()};
}

Value encode(const Number& x) {
  if (x.type == DType::boolean) return select(x.low, 1, 0);
  if (x.type == DType::f16) return half_bits(x.low);
  if (x.type == DType::bf16) return bitcast(round_to(x.type, x.low), Type::u32) >> 16;
  return bits(x.type) < 32 ? x.low & ((1U << bits(x.type)) - 1) : x.low;
}

Number decode(DType type, Value word) {
  if (type == DType::boolean) return {type, ~equal(word & 0xFF, 0)};
  if (type == DType::f16) return {type, compute(Op::from_half, word)};
  if (type == DType::bf16) return {type, bitcast(word << 16, Type::f32)};
  return integer_to_integer({DType::u32, word}, type);
}

Number apply(Builder& k, ScalarOp op, DType type, std::span<const Number> arguments) {
  const Number& a = arguments.front();
  const Number& b = arguments.back();
  if (op == ScalarOp::select) return select(a.low, arguments[1], b);
  if (op == ScalarOp::cast) return cast(a, type);
  if (op == ScalarOp::bitcast) {
    if (type == DType::f32) return {type, bitcast(a.low, Type::f32)};
    return decode(type, a.type == DType::f32 ? bitcast(a.low, Type::u32) : encode(a));
  }
  if (is_float(b.type)) return {type, on_floats(k, op, a.low, b.low)};
  if (b.type == DType::boolean) return {type, on_bools(op, a.low, b.low)};
  return on_integers(k, op, a, b);
}

Number apply(Builder& k, ScalarOp op, const Number& a, const Number& b) {
  const std::array arguments{a, b};
  return apply(k, op, yields_bool(op) ? DType::boolean : a.type, arguments);
}

NumberVariable::NumberVariable(Builder& k, const char* name, const Number& initial)
    : type_(initial.type), words_{k.variable(name, initial.low)} {
  if (bits(type_) == 64) words_.push_back(k.variable(name, initial.high));
}

Number NumberVariable::get() const {
  return {type_, words_[0].get(), words_.size() > 1 ? words_[1].get() : Value()};
}

void NumberVariable::set(const Number& value) const {
  words_[0].set(value.low);
  if (words_.size() > 1) words_[1].set(value.high);
}

}  // namespace reprise::shader
