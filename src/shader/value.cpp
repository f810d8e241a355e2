// Operations on Values. None reaches a printer with literals for all its operands: shader compilers
// evaluate those themselves, and reject the ones that overflow.
#include <algorithm>
#include <cmath>
#include <optional>

#include "base/dtype.h"
#include "base/error.h"
#include "shader/builder.h"

namespace reprise::shader {
namespace {

float real(Value value) { return std::bit_cast<float>(value.bits()); }
bool is(Value value, uint32_t bits) { return value.is_literal() && value.bits() == bits; }

void unify(Value& a, Value& b) {
  if (a.type() == b.type()) return;
  Value& flexible = a.is_literal() && a.type() == Type::u32 ? a : b;
  ensure(flexible.is_literal() && flexible.type() == Type::u32, "a kernel mixes types");
  const Type type = &flexible == &a ? b.type() : a.type();
  flexible = convert(bitcast(flexible, Type::i32), type);
}

Value fold_real(Op op, float a, float b) {
  switch (op) {
    case Op::add:
      return a + b;
    case Op::subtract:
      return a - b;
    case Op::multiply:
      return a * b;
    case Op::divide:
      return a / b;
    case Op::equal:
      return a == b;
    case Op::less:
      return a < b;
    case Op::less_equal:
      return a <= b;
    case Op::negate:
      return -a;
    case Op::min:
      return std::fmin(a, b);
    case Op::max:
      return std::fmax(a, b);
    case Op::abs:
      return std::abs(a);
    case Op::exp:
      return std::exp(a);
    case Op::exp2:
      return std::exp2(a);
    case Op::log:
      return std::log(a);
    case Op::log2:
      return std::log2(a);
    case Op::sqrt:
      return std::sqrt(a);
    case Op::floor:
      return std::floor(a);
    case Op::ceil:
      return std::ceil(a);
    case Op::round:
      return std::nearbyint(a);
    case Op::trunc:
      return std::trunc(a);
    default:
      fail(Fault::internal, "a kernel applies operation ", static_cast<int>(op), " to floats");
  }
}

Value fold_integer(Op op, Type type, uint32_t x, uint32_t y) {
  const int64_t a = type == Type::i32 ? int64_t{static_cast<int32_t>(x)} : int64_t{x};
  const int64_t b = type == Type::i32 ? int64_t{static_cast<int32_t>(y)} : int64_t{y};
  const auto typed = [&](int64_t value) {
    return Value::literal(type, static_cast<uint32_t>(value));
  };
  switch (op) {
    case Op::add:
      return typed(a + b);
    case Op::subtract:
      return typed(a - b);
    case Op::multiply:
      return typed(x * y);
    case Op::divide:
      return typed(b == 0 ? a : a / b);
    case Op::remainder:
      return typed(b == 0 ? 0 : a % b);
    case Op::bit_and:
      return typed(a & b);
    case Op::bit_or:
      return typed(a | b);
    case Op::bit_xor:
      return typed(a ^ b);
    case Op::shift_left:
      return typed(x << (y & 31U));
    case Op::shift_right:
      return typed(a >> (y & 31U));
    case Op::equal:
      return a == b;
    case Op::less:
      return a < b;
    case Op::less_equal:
      return a <= b;
    case Op::invert:
      return typed(type == Type::boolean ? 1 - a : ~a);
    case Op::min:
      return typed(std::min(a, b));
    case Op::max:
      return typed(std::max(a, b));
    case Op::dot_bytes: {
      int64_t sum = 0;
      for (uint32_t shift = 0; shift < 32; shift += 8)
        sum += int64_t{static_cast<int8_t>(x >> shift)} * static_cast<int8_t>(y >> shift);
      return typed(sum);
    }
    default:
      fail(Fault::internal, "a kernel applies operation ", static_cast<int>(op), " to integers");
  }
}

Value fold(Op op, Value a, Value b) {
  return a.type() == Type::f32 ? fold_real(op, real(a), real(b))
                               : fold_integer(op, a.type(), a.bits(), b.bits());
}

/// `a op b` for integers and bools, where the literal `b` makes the operation needless.
std::optional<Value> shortcut(Op op, Value a, Value b) {
  const uint32_t ones = a.type() == Type::boolean ? 1 : ~0U;
  switch (op) {
    case Op::multiply:
      return is(b, 0) ? b : is(b, 1) ? std::optional(a) : std::nullopt;
    case Op::divide:
      return is(b, 0) || is(b, 1) ? std::optional(a) : std::nullopt;
    case Op::remainder:
      return is(b, 0) || is(b, 1) ? std::optional(Value::literal(a.type(), 0)) : std::nullopt;
    case Op::bit_and:
      return is(b, 0) ? b : is(b, ones) ? std::optional(a) : std::nullopt;
    case Op::bit_or:
      return is(b, ones) ? b : is(b, 0) ? std::optional(a) : std::nullopt;
    case Op::add:
    case Op::subtract:
    case Op::bit_xor:
    case Op::shift_left:
    case Op::shift_right:
      return is(b, 0) ? std::optional(a) : std::nullopt;
    default:
      return std::nullopt;
  }
}

/// Operand `n` of the instruction that made `value`, if that is an `op`.
std::optional<Value> operand_of(Value value, Op op, size_t n) {
  if (value.is_literal()) return std::nullopt;
  const std::vector<Instruction>& code = value.builder()->module().instructions;
  if (code[value.id()].op != op) return std::nullopt;
  const int id = code[value.id()].operands[n];
  return code[id].op == Op::literal ? Value::literal(code[id].type, code[id].number)
                                    : Value(value.builder(), id, code[id].type);
}

bool are_same(std::optional<Value> a, std::optional<Value> b) {
  return a && b && a->builder() == b->builder() && a->id() == b->id();
}

}  // namespace

Value compute(Op op, Value a) {
  const Type type = op == Op::from_half ? Type::f32 : op == Op::to_half ? Type::u32 : a.type();
  if (a.is_literal() && op == Op::to_half) {
    uint32_t half = 0;
    write_scalar(DType::f16, reinterpret_cast<std::byte*>(&half), 0, {.real = real(a)});
    return half;
  }
  return a.is_literal() ? fold(op, a, a) : a.builder()->emit(op, type, {a});
}

Value compute(Op op, Value a, Value b) {
  const bool shifts = op == Op::shift_left || op == Op::shift_right;
  if (!shifts) unify(a, b);
  if (a.is_literal() && b.is_literal()) return fold(op, a, b);
  if (shifts && b.is_literal()) b = b.bits() & 31U;
  const bool commutes =
      op == Op::add || op == Op::multiply || (op >= Op::bit_and && op <= Op::bit_xor);
  if (commutes && a.is_literal()) std::swap(a, b);
  if (a.type() != Type::f32) {
    if (const auto simple = shortcut(op, a, b)) return *simple;
  }
  const bool compares = op == Op::equal || op == Op::less || op == Op::less_equal;
  return (a.is_literal() ? b : a).builder()->emit(op, compares ? Type::boolean : a.type(), {a, b});
}

Value fma(Value a, Value b, Value c) {
  if (a.is_literal() && b.is_literal()) return a * b + c;
  unify(a, b);
  unify(a, c);
  return (a.is_literal() ? b : a).builder()->emit(Op::fma, Type::f32, {a, b, c});
}

Value select(Value condition, Value if_true, Value if_false) {
  unify(if_true, if_false);
  if (condition.is_literal()) return condition.bits() != 0 ? if_true : if_false;
  if (are_same(if_true, if_false)) return if_true;
  return condition.builder()->emit(Op::select, if_true.type(), {condition, if_true, if_false});
}

Value pack_halves(Value low, Value high) {
  if (low.is_literal() && high.is_literal())
    return compute(Op::to_half, low) | compute(Op::to_half, high) << 16;
  const auto word = operand_of(low, Op::from_half, 0);
  if (word && are_same(operand_of(high, Op::from_half, 0), *word >> 16)) return *word;
  const auto condition = operand_of(low, Op::select, 0);
  if (condition && are_same(condition, operand_of(high, Op::select, 0))) {
    const auto packed = [&](size_t n) {
      return pack_halves(operand_of(low, Op::select, n).value_or(low),
                         operand_of(high, Op::select, n).value_or(high));
    };
    const Value if_true = packed(1);
    return select(*condition, if_true, packed(2));
  }
  return (low.is_literal() ? high : low).builder()->emit(Op::pack_halves, Type::u32, {low, high});
}

Value multiply_matrices(Value left, Value right, Value sums) {
  return sums.builder()->emit(Op::multiply_matrices, sums.type(), {left, right, sums});
}

Value convert(Value value, Type type) {
  if (value.type() == type) return value;
  if (!value.is_literal()) return value.builder()->emit(Op::convert, type, {value});
  const double number = value.type() == Type::f32 ? double{real(value)}
                        : value.type() == Type::i32
                            ? static_cast<double>(static_cast<int32_t>(value.bits()))
                            : static_cast<double>(value.bits());
  if (type == Type::f32) return number;
  if (type == Type::boolean) return number != 0;
  return Value::literal(type, static_cast<uint32_t>(make_real(DType::i64, number).integer));
}

Value bitcast(Value value, Type type) {
  if (value.type() == type) return value;
  if (value.is_literal()) return Value::literal(type, value.bits());
  return value.builder()->emit(Op::bitcast, type, {value});
}

}  // namespace reprise::shader
