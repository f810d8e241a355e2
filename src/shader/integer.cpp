#include "shader/integer.h"

#include "base/error.h"
#include "base/threefry.h"

namespace reprise::shader {
namespace {

bool is_wide(const Number& x) { return bits(x.type) == 64; }
Value as_signed(Value word) { return bitcast(word, Type::i32); }
Value as_word(Value value) { return bitcast(value, Type::u32); }
Value one_if(Value condition) { return select(condition, 1, 0); }

/// Drops the bits that `type` lacks.
Number wrapped(DType type, Value low, Value high = {}) {
  const int spare = 32 - bits(type);
  if (spare <= 0) return {type, low, spare < 0 ? high : Value()};
  return {type, is_signed_integer(type) ? as_word(as_signed(low << spare) >> spare)
                                        : low & (~0U >> spare)};
}

Value is_negative(const Number& x) {
  return is_signed_integer(x.type) ? (is_wide(x) ? x.high : x.low) >= 0x80000000U : Value(false);
}

Value is_equal(const Number& a, const Number& b) {
  return is_wide(a) ? equal(a.low, b.low) & equal(a.high, b.high) : equal(a.low, b.low);
}

Value is_less(const Number& a, const Number& b) {
  const auto top_less = [&](Value x, Value y) {
    return is_signed_integer(a.type) ? as_signed(x) < as_signed(y) : x < y;
  };
  if (!is_wide(a)) return top_less(a.low, b.low);
  return top_less(a.high, b.high) | (equal(a.high, b.high) & (a.low < b.low));
}

Number sum(const Number& a, const Number& b) {
  const Value low = a.low + b.low;
  return wrapped(a.type, low, is_wide(a) ? a.high + b.high + one_if(low < a.low) : Value());
}

Number difference(const Number& a, const Number& b) {
  return wrapped(a.type, a.low - b.low,
                 is_wide(a) ? a.high - b.high - one_if(a.low < b.low) : Value());
}

Number negated(const Number& x) { return difference({x.type}, x); }

/// As the unsigned type of a whole word or two, which also holds the size of the lowest value.
Number magnitude(const Number& x) {
  const Number word{is_wide(x) ? DType::u64 : DType::u32, x.low, x.high};
  return select(is_negative(x), negated(word), word);
}

Number product(const Number& a, const Number& b) {
  if (!is_wide(a)) return wrapped(a.type, a.low * b.low);
  const Value a0 = a.low & 0xFFFF;
  const Value a1 = a.low >> 16;
  const Value b0 = b.low & 0xFFFF;
  const Value b1 = b.low >> 16;
  const Value middle = a1 * b0 + ((a0 * b0) >> 16);
  const Value carry = a1 * b1 + (middle >> 16) + ((a0 * b1 + (middle & 0xFFFF)) >> 16);
  return {a.type, a.low * b.low, carry + a.low * b.high + a.high * b.low};
}

Number shifted(const Number& x, Value amount, bool left) {
  if (!is_wide(x)) return wrapped(x.type, left ? x.low << (amount & 31) : x.low >> (amount & 31));
  const Value near = amount & 31;
  const Value far = amount >= 32;
  // The bits that cross between the words, in two steps so that no shift is by 32.
  if (left)
    return {x.type, select(far, 0, x.low << near),
            select(far, x.low << near, x.high << near | (x.low >> 1) >> (31 - near))};
  return {x.type, select(far, x.high >> near, x.low >> near | (x.high << 1) << (31 - near)),
          select(far, 0, x.high >> near)};
}

/// Unsigned, by a divisor that is not zero.
Number divided(Builder& k, const Number& a, const Number& b, bool want_remainder) {
  const Value word_divisor = max(b.low, 1);
  if (!is_wide(a)) return {a.type, want_remainder ? a.low % word_divisor : a.low / word_divisor};
  const NumberVariable quotient(k, "quotient", {a.type, a.low / word_divisor});
  const NumberVariable rest(k, "rest", {a.type, a.low % word_divisor});
  k.when(~equal(a.high | b.high, 0), [&] {
    // Long division. The dividend leaves `quotient` at the top as the result enters at the bottom.
    quotient.set(a);
    rest.set({a.type});
    k.loop("bit", 0, 64, 1, [&](Value) {
      const Number before = rest.get();
      const Number digits = quotient.get();
      Number next = shifted(before, 1, true);
      next.low = next.low | digits.high >> 31;
      const Value fits = (before.high >= 0x80000000U) | ~is_less(next, b);
      rest.set(select(fits, difference(next, b), next));
      quotient.set(sum(shifted(digits, 1, true), {a.type, one_if(fits)}));
    });
  });
  return want_remainder ? rest.get() : quotient.get();
}

Number signed_divided(Builder& k, const Number& a, const Number& b, bool want_remainder) {
  const Number size = divided(k, magnitude(a), magnitude(b), want_remainder);
  const Value negative = want_remainder ? is_negative(a) : is_negative(a) ^ is_negative(b);
  const Number result = select(negative, negated(size), size);
  return select(is_equal(b, {b.type}), {a.type}, wrapped(a.type, result.low, result.high));
}

Number power(Builder& k, const Number& base, const Number& exponent) {
  const Number one{base.type, 1};
  const NumberVariable result(k, "power", one);
  const NumberVariable square(k, "square", base);
  const NumberVariable left(k, "left", magnitude(exponent));
  k.loop("bit", 0, bits(base.type), 1, [&](Value) {
    const Number rest = left.get();
    k.when(is_equal(rest, {rest.type}), [&] { k.leave_loop(); });
    const Number factor = square.get();
    const Number so_far = result.get();
    result.set(select(equal(rest.low & 1, 1), product(so_far, factor), so_far));
    square.set(product(factor, factor));
    left.set(shifted(rest, 1, false));
  });
  const Number size = magnitude(base);
  return select(is_negative(exponent) & ~is_equal(size, {size.type, 1}), {base.type}, result.get());
}

}  // namespace

Number on_integers(Builder& k, ScalarOp op, const Number& a, const Number& b) {
  using enum ScalarOp;
  const DType type = a.type;
  switch (op) {
    case negate:
      return negated(a);
    case abs:
      return shader::select(is_negative(a), negated(a), a);
    case invert:
      return wrapped(type, ~a.low, ~a.high);
    case add:
      return sum(a, b);
    case subtract:
      return difference(a, b);
    case multiply:
      return product(a, b);
    case divide:
    case remainder:
      return signed_divided(k, a, b, op == remainder);
    case pow:
      return power(k, a, b);
    case min:
      return shader::select(is_less(a, b), a, b);
    case max:
      return shader::select(is_less(a, b), b, a);
    case bit_and:
      return wrapped(type, a.low & b.low, a.high & b.high);
    case bit_or:
      return wrapped(type, a.low | b.low, a.high | b.high);
    case bit_xor:
      return wrapped(type, a.low ^ b.low, a.high ^ b.high);
    case shift_left:
    case shift_right: {
      const Value inside =
          (b.low < bits(type)) & (is_wide(b) ? shader::equal(b.high, 0) : Value(true));
      return shader::select(inside, shifted(a, b.low, op == shift_left), {type});
    }
    case random: {
      const auto [low, high] = threefry<Value>({a.low, a.high}, {b.low, b.high});
      return {type, low, high};
    }
    case equal:
      return {DType::boolean, is_equal(a, b)};
    case less:
      return {DType::boolean, is_less(a, b)};
    case less_equal:
      return {DType::boolean, ~is_less(b, a)};
    default:
      fail(Fault::internal, op, " is not defined on integers");
  }
}

Number integer_to_integer(const Number& x, DType type) {
  return wrapped(type, x.low, is_wide(x) ? x.high : select(is_negative(x), ~0U, 0));
}

Number float_to_integer(Value x, DType type) {
  if (bits(type) < 32) return wrapped(type, as_word(convert(x, Type::i32)));
  const Value size = compute(Op::trunc, min(abs(x), 0x1.fffffep63));
  const Value high = compute(Op::floor, size * 0x1p-32);
  const Number whole{DType::u64, convert(size - high * 0x1p32, Type::u32),
                     convert(high, Type::u32)};
  return integer_to_integer(select(x < 0.0, negated(whole), whole), type);
}

Value integer_to_float(const Number& x) {
  if (!is_wide(x)) return convert(is_signed_integer(x.type) ? as_signed(x.low) : x.low, Type::f32);
  const Number size = magnitude(x);
  const Value real = fma(convert(size.high, Type::f32), 0x1p32, convert(size.low, Type::f32));
  return select(is_negative(x), -real, real);
}

}  // namespace reprise::shader
