// Arithmetic, logic, activations and casts.
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// An operator that is one scalar operation, folded over all of its inputs.
Lowering direct(ScalarOp op) {
  return [op](Context& c) {
    const size_t operands = op < ScalarOp::add ? 1 : 2;
    support_only(c.inputs().size() == operands || op == ScalarOp::min || op == ScalarOp::max,
                 "it takes ", operands, " inputs, not ", c.inputs().size());
    if (operands == 1) return apply(op, {c[0]});
    Tensor result = c[0];
    for (size_t i = 1; i < c.inputs().size(); ++i) result = apply(op, {result, c[i]});
    return result;
  };
}

/// The same for operations that only floats have. Integers go through f32.
Lowering on_floats(ScalarOp op) {
  return [op](Context& c) {
    return is_float(c[0]->type) ? apply(op, {c[0]})
                                : cast(apply(op, {cast(c[0], DType::f32)}), c[0]->type);
  };
}

Tensor sigmoid(Tensor x) { return apply(ScalarOp::sigmoid, {x}); }
Tensor softplus(Tensor x) { return maximum(x, 0) + apply(ScalarOp::log1p, {exp(-abs(x))}); }
Tensor expm1(Tensor x) { return apply(ScalarOp::expm1, {x}); }

/// In f32, because a long sum is stored on the way.
Tensor total(Context& c) {
  Tensor sum = widen(c[0]);
  for (size_t i = 1; i < c.inputs().size(); ++i) sum = sum + widen(c[i]);
  return sum;
}

Tensor clip(Context& c) {
  Tensor x = c[0];
  if (c.has("min")) x = maximum(x, c.real("min", 0));
  if (c.has(1)) x = maximum(x, reshape(c[1], {}));
  if (c.has("max")) x = minimum(x, c.real("max", 0));
  return c.has(2) ? minimum(x, reshape(c[2], {})) : x;
}

/// Only to 4 bits does the CPU provider round a float, and then halves go away from zero.
Tensor converted(Tensor x, DType type) {
  if (bits(type) != 4 || !is_float(x->type)) return cast(x, type);
  const Tensor whole = cast(cast(widen(x), DType::i32), DType::f32);
  return cast(cast(whole, DType::i32) + cast((widen(x) - whole) * 2, DType::i32), type);
}

Tensor power(Context& c) {
  const DType type = c[0]->type;
  if (is_float(type) == is_float(c[1]->type) && bits(type) >= bits(c[1]->type)) {
    return apply(ScalarOp::pow, c[0], cast(c[1], type));
  }
  if (is_float(type)) return cast(apply(ScalarOp::pow, widen(c[0]), cast(c[1], DType::f32)), type);
  if (!is_float(c[1]->type))
    return cast(apply(ScalarOp::pow, cast(c[0], DType::i64), cast(c[1], DType::i64)), type);
  // Whole exponents stay in integers, where the result is exact.
  const Tensor exponent = widen(c[1]);
  return where(equal(apply(ScalarOp::floor, {exponent}), exponent),
               apply(ScalarOp::pow, c[0], cast(exponent, type)),
               cast(apply(ScalarOp::pow, cast(c[0], DType::f32), exponent), type));
}

Tensor modulo(Context& c) {
  const Tensor rest = apply(ScalarOp::remainder, c[0], c[1]);
  if (c.flag("fmod")) return rest;
  const Tensor signs_differ = apply(ScalarOp::bit_xor, less(rest, 0), less(c[1], 0));
  return where(signs_differ & ~equal(rest, 0), rest + c[1], rest);
}

Tensor gelu(Context& c) {
  const Tensor x = c[0];
  if (c.choice("approximate", "none", {"none", "tanh"}) == "none")
    return apply(ScalarOp::gelu, {x});
  return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

Tensor is_infinite(Context& c) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Tensor found = fill(c.graph(), DType::boolean, c[0]->shape, {});
  if (c.flag("detect_positive", true)) found = found | equal(c[0], kInfinity);
  return c.flag("detect_negative", true) ? found | equal(c[0], -kInfinity) : found;
}

Tensor bit_shift(Context& c) {
  if (c.choice("direction", "", {"LEFT", "RIGHT"}) == "LEFT")
    return apply(ScalarOp::shift_left, c[0], c[1]);
  const auto shifted = [&](Tensor x) { return apply(ScalarOp::shift_right, x, c[1]); };
  if (!is_signed_integer(c[0]->type)) return shifted(c[0]);
  return where(less(c[0], 0), ~shifted(~c[0]), shifted(c[0]));
}

Tensor bit_cast(Context& c) {
  const Tensor x = c[0];
  const DType type = c.type("to");
  support_only(bits(type) == bits(x->type), "the types ", x->type, " and ", type,
               " differ in width");
  if (type == x->type || (!is_float(type) && !is_float(x->type))) return cast(x, type);
  return c.graph().add({prim::Elementwise{ScalarOp::bitcast}, type, x->shape, {x}});
}

Tensor shrink(Context& c) {
  const Tensor x = cast(c[0], DType::f32);
  const double limit = c.real("lambd", 0.5);
  const double bias = c.real("bias", 0);
  // Integers keep their own arithmetic where they can, since f32 lacks digits for them.
  const Tensor base = is_integer(c[0]->type) && bias == std::floor(bias) ? c[0] : x;
  return cast(where(less(x, -limit), base + bias, where(less(limit, x), base - bias, 0)),
              c[0]->type);
}

Tensor swish(Context& c) { return c[0] * sigmoid(c[0] * c.real("alpha", 1)); }

void add_arithmetic(OperatorTable& table) {
  table.add("Abs", 6, direct(ScalarOp::abs));
  table.add("Neg", 6, direct(ScalarOp::negate));
  table.add("Exp", 6, on_floats(ScalarOp::exp));
  table.add("Log", 6, on_floats(ScalarOp::log));
  table.add("Sqrt", 6, on_floats(ScalarOp::sqrt));
  table.add("Sin", 7, on_floats(ScalarOp::sin));
  table.add("Cos", 7, on_floats(ScalarOp::cos));
  table.add("Tanh", 6, on_floats(ScalarOp::tanh));
  table.add("Erf", 9, on_floats(ScalarOp::erf));
  table.add("Floor", 6, on_floats(ScalarOp::floor));
  table.add("Ceil", 6, on_floats(ScalarOp::ceil));
  table.add("Round", 11, on_floats(ScalarOp::round));
  table.add("Reciprocal", 6, [](Context& c) { return 1 / c[0]; });
  table.add("Sign", 9,
            [](Context& c) { return where(less(0, c[0]), 1, where(less(c[0], 0), -1, c[0])); });
  table.add("Add", 7, direct(ScalarOp::add));
  table.add("Sub", 7, direct(ScalarOp::subtract));
  table.add("Mul", 7, direct(ScalarOp::multiply));
  table.add("Div", 7, direct(ScalarOp::divide));
  table.add("Min", 6, direct(ScalarOp::min));
  table.add("Max", 6, direct(ScalarOp::max));
  table.add("Sum", 6, [](Context& c) {
    return c.inputs().size() == 2 ? c[0] + c[1] : cast(total(c), c[0]->type);
  });
  table.add("Mean", 6, [](Context& c) { return cast(total(c) / c.inputs().size(), c[0]->type); });
  table.add("Pow", 7, power);
  table.add("Mod", 10, modulo).flags("fmod");
  table.add("Clip", 6, clip).reads("max min");
}

void add_logic(OperatorTable& table) {
  table.add("Equal", 7, direct(ScalarOp::equal));
  table.add("Less", 7, direct(ScalarOp::less));
  table.add("LessOrEqual", 12, direct(ScalarOp::less_equal));
  table.add("Greater", 7, [](Context& c) { return less(c[1], c[0]); });
  table.add("GreaterOrEqual", 12, [](Context& c) { return less_equal(c[1], c[0]); });
  table.add("And", 7, direct(ScalarOp::bit_and));
  table.add("Or", 7, direct(ScalarOp::bit_or));
  table.add("Xor", 7, direct(ScalarOp::bit_xor));
  table.add("Not", 1, direct(ScalarOp::invert));
  table.add("BitwiseAnd", 18, direct(ScalarOp::bit_and));
  table.add("BitwiseOr", 18, direct(ScalarOp::bit_or));
  table.add("BitwiseXor", 18, direct(ScalarOp::bit_xor));
  table.add("BitwiseNot", 18, direct(ScalarOp::invert));
  table.add("BitShift", 11, bit_shift).reads("direction");
  table.add("IsNaN", 9, direct(ScalarOp::is_nan));
  table.add("IsInf", 10, is_infinite).flags("detect_negative detect_positive");
  table.add("Where", 9, [](Context& c) { return where(c[0], c[1], c[2]); });
}

void add_activations(OperatorTable& table) {
  table.add("Relu", 6, [](Context& c) { return maximum(c[0], 0); });
  table
      .add("LeakyRelu", 6,
           [](Context& c) { return where(less(c[0], 0), c[0] * c.real("alpha", 0.01), c[0]); })
      .reads("alpha");
  table.add("PRelu", 7, [](Context& c) { return where(less(c[0], 0), c[0] * c[1], c[0]); });
  table
      .add("Elu", 6,
           [](Context& c) { return where(less(c[0], 0), c.real("alpha", 1) * expm1(c[0]), c[0]); })
      .reads("alpha");
  table
      .add("Selu", 6,
           [](Context& c) {
             const Tensor negative = c.real("alpha", 1.67326319217681884765625) * expm1(c[0]);
             return c.real("gamma", 1.05070102214813232421875) *
                    where(less(c[0], 0), negative, c[0]);
           })
      .reads("alpha gamma");
  table.add("Sigmoid", 6, [](Context& c) { return sigmoid(c[0]); });
  table.add("Softplus", 1, [](Context& c) { return softplus(c[0]); });
  table
      .add(
          "HardSigmoid", 6,
          [](Context& c) { return clamp(c[0] * c.real("alpha", 0.2) + c.real("beta", 0.5), 0, 1); })
      .reads("alpha beta");
  table.add("HardSwish", 14, [](Context& c) { return c[0] * clamp(c[0] * (1.0 / 6) + 0.5, 0, 1); });
  table.add("Gelu", 20, gelu).reads("approximate");
  table
      .add("Celu", 12,
           [](Context& c) {
             const double alpha = c.real("alpha", 1);
             return maximum(c[0], 0) + minimum(alpha * expm1(c[0] / alpha), 0);
           })
      .reads("alpha");
  table
      .add("ThresholdedRelu", 10,
           [](Context& c) { return where(less(c.real("alpha", 1), c[0]), c[0], 0); })
      .reads("alpha");
  table.add("Softsign", 1, [](Context& c) { return c[0] / (1 + abs(c[0])); });
  table.add("Mish", 18, [](Context& c) { return c[0] * tanh(softplus(c[0])); });
  table.add("Swish", 24, swish).reads("alpha");
  table.add("SwiGLU", 28, [](Context& c) { return swish(c) * c[1]; }).reads("alpha");
  table.add("Shrink", 9, shrink).reads("bias lambd");
}

}  // namespace

void add_elementwise_operators(OperatorTable& table) {
  add_arithmetic(table);
  add_logic(table);
  add_activations(table);
  table.add("Cast", 6, [](Context& c) { return converted(c[0], c.type("to")); })
      .reads("to")
      .ignores("round_mode saturate");
  table.add("CastLike", 15, [](Context& c) { return converted(c[0], c[1]->type); })
      .ignores("round_mode saturate");
  table.add("Identity", 1, [](Context& c) { return c[0]; });
  table.add("BitCast", 26, bit_cast).reads("to");
  // These two also take plain tensors. For optional values, see ops/foreign.
  table.add("OptionalGetElement", 18, [](Context& c) { return c[0]; });
  table.add("OptionalHasElement", 18, [](Context& c) {
    return fill(c.graph(), DType::boolean, {}, {.integer = c.has(0) ? 1 : 0});
  });
}

}  // namespace reprise
