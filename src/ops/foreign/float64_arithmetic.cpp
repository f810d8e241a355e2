#include "ops/foreign/float64_arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ops/compose.h"
#include "ops/foreign/foreign.h"
#include "ops/table.h"

namespace reprise {
namespace {

double real(int64_t bits) { return std::bit_cast<double>(bits); }
int64_t bits_of(double value) { return std::bit_cast<int64_t>(value); }

struct Operation {
  std::string_view type;
  size_t operands;
  double (*apply)(double a, double b);
  bool compares = false;
};

constexpr auto kOperations = std::to_array<Operation>({
    {"Abs", 1, [](double a, double) { return std::abs(a); }},
    {"Ceil", 1, [](double a, double) { return std::ceil(a); }},
    {"Exp", 1, [](double a, double) { return std::exp(a); }},
    {"Floor", 1, [](double a, double) { return std::floor(a); }},
    {"Log", 1, [](double a, double) { return std::log(a); }},
    {"Neg", 1, [](double a, double) { return -a; }},
    {"Reciprocal", 1, [](double a, double) { return 1 / a; }},
    {"Round", 1, [](double a, double) { return std::nearbyint(a); }},
    {"Sqrt", 1, [](double a, double) { return std::sqrt(a); }},
    {"Add", 2, [](double a, double b) { return a + b; }},
    {"Div", 2, [](double a, double b) { return a / b; }},
    {"Max", 2, [](double a, double b) { return a < b || std::isnan(b) ? b : a; }},
    {"Min", 2, [](double a, double b) { return b < a || std::isnan(b) ? b : a; }},
    {"Mul", 2, [](double a, double b) { return a * b; }},
    {"Pow", 2, [](double a, double b) { return std::pow(a, b); }},
    {"Sub", 2, [](double a, double b) { return a - b; }},
    {"Equal", 2, [](double a, double b) { return a == b ? 1.0 : 0.0; }, true},
    {"Greater", 2, [](double a, double b) { return a > b ? 1.0 : 0.0; }, true},
    {"GreaterOrEqual", 2, [](double a, double b) { return a >= b ? 1.0 : 0.0; }, true},
    {"Less", 2, [](double a, double b) { return a < b ? 1.0 : 0.0; }, true},
    {"LessOrEqual", 2, [](double a, double b) { return a <= b ? 1.0 : 0.0; }, true},
});

const Operation* find_operation(std::string_view type, size_t operands) {
  for (const Operation& operation : kOperations) {
    if (operation.type == type && operation.operands == operands) return &operation;
  }
  return nullptr;
}

Range any_bits(int64_t) { return kAnyBits; }

const Formula kOperate{"float64",
                       [](int64_t a, int64_t b, int number) {
                         const Operation& operation =
                             kOperations.at(static_cast<size_t>(number) % kOperations.size());
                         return bits_of(operation.apply(real(a), real(b)));
                       },
                       any_bits};
const Formula kWiden{"to_float64",
                     [](int64_t a, int64_t, int from_float) {
                       return bits_of(from_float != 0 ? static_cast<double>(float_from_bits(a))
                                                      : static_cast<double>(a));
                     },
                     any_bits};
/// The bits of an f32, as an i32 holds them.
const Formula kToFloat{"float64_to_float", [](int64_t a, int64_t, int) -> int64_t {
                         return static_cast<int32_t>(float_bits(real(a)));
                       }};
const Formula kToInteger{"float64_to_integer", [](int64_t a, int64_t, int) {
                           return std::abs(real(a)) < 0x1p63 ? static_cast<int64_t>(real(a))
                                                             : INT64_MIN;
                         }};
const Formula kToBool{"float64_to_bool",
                      [](int64_t a, int64_t, int) -> int64_t { return real(a) != 0 ? 1 : 0; },
                      [](int64_t is) { return Range{is, is}; }};

Tensor bits_in(const Context& c, size_t input) {
  support_only(c[input]->type == DType::i64, "input ", input, " does not hold the bits of float64");
  return c[input];
}

/// Only a model that declares a wrong shape has more.
void require_few(int64_t count) {
  require(count <= kSmallTensor, "it has more than ", kSmallTensor, " float64 values");
}

/// `formula` of each of `values`, which are the elements of a tensor of `shape`.
Tensor each(const Context& c, const Shape& shape, const Formula& formula, std::vector<Dim> values,
            int number = 0) {
  require_few(std::ssize(values));
  for (Dim& value : values) value = computed(formula, value, 0, number);
  return sizes(c.graph(), shape_of(hints(shape)), std::move(values));
}

Tensor as_f32(Tensor word) {
  return word->graph->add({prim::Elementwise{ScalarOp::bitcast}, DType::f32, word->shape, {word}});
}

Tensor to_float64(Context& c) {
  support_only(c[0]->type != DType::u64, "the device does not make float64 of uint64");
  const bool from_float = is_float(c[0]->type);
  return each(c, c[0]->shape, kWiden, from_float ? c.floats(0) : c.dims(0), from_float ? 1 : 0);
}

Tensor from_float64(Context& c) {
  const DType to = c.type("to");
  support_only(to != DType::u64 && bits(to) != 4, "the device does not make ", to, " of float64");
  const Formula& formula = is_float(to) ? kToFloat : to == DType::boolean ? kToBool : kToInteger;
  const Shape shape = bits_in(c, 0)->shape;
  const Tensor result = each(c, shape, formula, c.dims(0));
  return cast(is_float(to) ? as_f32(cast(result, DType::i32)) : result, to);
}

Tensor in_float64(Context& c) {
  const Operation* operation = find_operation(c.text("operation", ""), c.inputs().size());
  support_only(operation != nullptr, "the device lacks this operation in float64");
  const size_t second = operation->operands - 1;
  const std::array shapes{bits_in(c, 0)->shape, bits_in(c, second)->shape};
  const std::array operands{c.dims(0), c.dims(second)};
  const Shape shape = shape_of(hints(broadcast_shapes(c.symbols(), shapes[0], shapes[1])));
  const int64_t count = element_count(hints(shape));
  require_few(count);
  const auto operand = [&](size_t which, int64_t position) {
    const Shape own = shape_of(hints(shapes.at(which)));
    Index index = part(unflatten(position, shape), static_cast<int>(shape.size() - own.size()));
    for (size_t axis = 0; axis < own.size(); ++axis) index[axis] = min(index[axis], own[axis] - 1);
    return operands.at(which).at(flatten(index, own).hint());
  };
  std::vector<Dim> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = computed(kOperate, operand(0, i), operand(1, i),
                         static_cast<int>(operation - kOperations.data()));
  }
  if (operation->compares) return cast(each(c, shape, kToBool, values), DType::boolean);
  return sizes(c.graph(), shape, values);
}

/// On the device, to the nearest f32 and ties to even.
Tensor narrow_float64(Context& c) {
  const auto down = [](Tensor x, Operand by) { return apply(ScalarOp::shift_right, x, by); };
  const auto up = [](Operand x, Operand by) { return apply(ScalarOp::shift_left, x, by); };
  const DType to = c.type("to");
  const Tensor wide = cast(bits_in(c, 0), DType::u64);
  const Tensor high = cast(down(wide, 32), DType::u32);
  const Tensor low = cast(wide, DType::u32);
  const Tensor exponent = down(high, 20) & 0x7FF;
  // The first 31 bits of the significand. The last of them also says whether any follow.
  const Tensor significand =
      up(high & 0xFFFFF, 10) | down(low, 22) | minimum(low & 0x3FFFFF, 1) | (1 << 30);
  constexpr int kLeastNormal = 1023 - 126;
  constexpr int kInfinity = 0x7F800000;
  const Tensor dropped = 7 + kLeastNormal - minimum(exponent, kLeastNormal);
  const Tensor shift = minimum(dropped, 31);
  const Tensor rounded =
      down(significand + up(1, shift - 1) - 1 + (down(significand, shift) & 1), shift);
  // The leading one, and any carry out of the rounding, add to the exponent.
  const Tensor scale = up(minimum(maximum(exponent, kLeastNormal) - kLeastNormal, 255), 23);
  const Tensor finite = where(less(31, dropped), 0, minimum(scale + rounded, kInfinity));
  const Tensor is_nan = equal(exponent, 0x7FF) & less(1 << 30, significand);
  return cast(as_f32(where(is_nan, kInfinity | 1 << 22, finite) | up(down(high, 31), 31)), to);
}

}  // namespace

bool is_float64_operation(std::string_view type, size_t operands) {
  return find_operation(type, operands) != nullptr;
}

void add_float64_operators(OperatorTable& table) {
  table.add("FromFloat64", 1, from_float64, kForeignDomain).reads("to");
  table.add("InFloat64", 1, in_float64, kForeignDomain).reads("operation");
  table.add("NarrowFloat64", 1, narrow_float64, kForeignDomain).reads("to");
  table.add("ToFloat64", 1, to_float64, kForeignDomain);
}

}  // namespace reprise
