#include "shader/fence.h"

#include "base/contains.h"

namespace reprise::shader {
namespace {

const Instruction& source_of(Value x) { return x.builder()->module().instructions[x.id()]; }

bool are_same(Value a, Value b) { return !a.is_literal() && !b.is_literal() && a.id() == b.id(); }

/// Whether `x` is a product that a compiler could do nothing with, beside `term`, but fuse.
bool only_fuses(Value x, Value term) {
  if (x.is_literal() || source_of(x).op != Op::multiply) return false;
  return term.is_literal() || !contains(source_of(x).operands, term.id());
}

/// Its product with an infinity or a NaN is not zero.
Value fenced_or_hidden_zero(Builder& k, Value x) {
  return x.is_literal() && x.bits() << 1U == 0 ? k.fence(x) : fenced(x);
}

}  // namespace

Value fenced(Value x) {
  if (x.is_literal() || x.type() != Type::f32) return x;
  constexpr std::array kMadeElsewhere{Op::load, Op::component, Op::from_half, Op::convert,
                                      Op::bitcast};
  return contains(kMadeElsewhere, source_of(x).op) ? x : x.builder()->fence(x);
}

Value hidden(uint32_t bits, Value beside) {
  return beside.is_literal() ? Value(bits) : beside.builder()->unknown_zero() + bits;
}

void fence_operands(Builder& k, ScalarOp op, Value& a, Value& b) {
  using enum ScalarOp;
  if (op == negate || op == abs || op == is_nan || (a.is_literal() && b.is_literal())) return;
  const bool sums = op == add || op == subtract;
  if (are_same(a, b)) {
    a = fenced(a);
    b = op == subtract || op == divide ? k.fence(a) : a;
  } else if (sums && only_fuses(a, b)) {
    b = fenced(b);
  } else if (sums && only_fuses(b, a)) {
    a = fenced(a);
  } else {
    const bool scales = op == multiply || op == divide;
    for (Value* x : {&a, &b}) *x = scales ? fenced_or_hidden_zero(k, *x) : fenced(*x);
  }
}

}  // namespace reprise::shader
