#include "base/scalar_op.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/threefry.h"

namespace reprise {
namespace {

struct Traits {
  const char* name;
  int cost;
};

constexpr auto kTraits = std::to_array<Traits>({
    {"cast", 1},        {"bitcast", 1},    {"negate", 1},     {"abs", 1},         {"exp", 3},
    {"expm1", 8},       {"log", 3},        {"log1p", 8},      {"sqrt", 3},        {"sin", 8},
    {"cos", 8},         {"atan", 8},       {"tanh", 8},       {"erf", 8},         {"gelu", 8},
    {"sigmoid", 7},     {"floor", 1},      {"ceil", 1},       {"round", 1},       {"check_half", 1},
    {"fit_half", 1},    {"split_bf16", 8}, {"join_bf16", 0},  {"is_nan", 1},      {"invert", 1},
    {"add", 1},         {"subtract", 1},   {"multiply", 1},   {"divide", 2},      {"remainder", 8},
    {"count_steps", 8}, {"pow", 8},        {"min", 1},        {"max", 1},         {"and", 1},
    {"or", 1},          {"xor", 1},        {"shift_left", 1}, {"shift_right", 1}, {"random", 32},
    {"equal", 1},       {"less", 1},       {"less_equal", 1}, {"select", 1},
});
static_assert(kTraits.size() == static_cast<size_t>(ScalarOp::select) + 1);

double on_reals(ScalarOp op, double a, double b) {
  using enum ScalarOp;
  switch (op) {
    case cast:
      return a;
    case negate:
      return -a;
    case abs:
      return std::abs(a);
    case exp:
      return std::exp(a);
    case expm1:
      return std::expm1(a);
    case log1p:
      return std::log1p(a);
    case log:
      return std::log(a);
    case sqrt:
      return std::sqrt(a);
    case sin:
      return std::sin(a);
    case cos:
      return std::cos(a);
    case atan:
      return std::atan(a);
    case tanh:
      return std::tanh(a);
    case erf:
      return std::erf(a);
    case sigmoid:
      return 1 / (1 + std::exp(-a));
    case gelu:
      return 0.5 * a * std::erfc(-a / std::numbers::sqrt2);
    case floor:
      return std::floor(a);
    case ceil:
      return std::ceil(a);
    case round:
      return std::nearbyint(a);
    case is_nan:
      return std::isnan(a) ? 1 : 0;
    case add:
      return a + b;
    case subtract:
      return a - b;
    case multiply:
      return a * b;
    case divide:
      return a / b;
    case remainder:
      return std::fmod(a, b);
    case count_steps: {
      const double steps = std::nearbyint(static_cast<float>(a / b));
      return std::isnan(steps) ? -kMostSteps : std::clamp(steps, -kMostSteps, kMostSteps);
    }
    case pow:
      return std::pow(a, b);
    case min:
      return std::isnan(a) || a < b ? a : b;
    case max:
      return std::isnan(a) || a > b ? a : b;
    case equal:
      return a == b ? 1 : 0;
    case less:
      return a < b ? 1 : 0;
    case less_equal:
      return a <= b ? 1 : 0;
    default:
      fail(Fault::internal, op, " is not defined on floats");
  }
}

int64_t integer_power(int64_t base, int64_t exponent, bool is_signed) {
  if (is_signed && exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (auto left = static_cast<uint64_t>(exponent); left != 0; left >>= 1U) {
    if ((left & 1U) != 0) result = wrapping_multiply(result, base);
    base = wrapping_multiply(base, base);
  }
  return result;
}

int64_t random_bits(uint64_t counter, uint64_t key) {
  const auto words = [](uint64_t value) {
    return std::array{static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32U)};
  };
  const auto [low, high] = threefry(words(counter), words(key));
  return static_cast<int64_t>(uint64_t{high} << 32U | low);
}

int64_t on_integers(ScalarOp op, DType type, int64_t a, int64_t b) {
  using enum ScalarOp;
  const bool is_signed = is_signed_integer(type);
  const auto ua = static_cast<uint64_t>(a);
  const auto ub = static_cast<uint64_t>(b);
  const bool below = is_signed ? a < b : ua < ub;
  const bool shifted_out = ub >= static_cast<uint64_t>(bits(type));
  switch (op) {
    case cast:
      return a;
    case negate:
      return wrapping_multiply(a, -1);
    case abs:
      return is_signed && a < 0 ? wrapping_multiply(a, -1) : a;
    case invert:
      return type == DType::boolean ? 1 - a : ~a;
    case add:
      return wrapping_add(a, b);
    case subtract:
      return static_cast<int64_t>(ua - ub);
    case multiply:
      return wrapping_multiply(a, b);
    case divide:
      if (b == 0 || (is_signed && b == -1)) return wrapping_multiply(a, b);
      return is_signed ? a / b : static_cast<int64_t>(ua / ub);
    case remainder:
      if (b == 0 || (is_signed && b == -1)) return 0;
      return is_signed ? a % b : static_cast<int64_t>(ua % ub);
    case pow:
      return integer_power(a, b, is_signed);
    case min:
      return below ? a : b;
    case max:
      return below ? b : a;
    case bit_and:
      return a & b;
    case bit_or:
      return a | b;
    case bit_xor:
      return a ^ b;
    case shift_left:
      return shifted_out ? 0 : static_cast<int64_t>(ua << ub);
    case shift_right:
      return shifted_out ? 0 : static_cast<int64_t>(ua >> ub);
    case random:
      return random_bits(ua, ub);
    case equal:
      return a == b ? 1 : 0;
    case less:
      return below ? 1 : 0;
    case less_equal:
      return below || a == b ? 1 : 0;
    default:
      fail(Fault::internal, op, " is not defined on integers");
  }
}

}  // namespace

std::string to_string(ScalarOp op) { return kTraits[static_cast<size_t>(op)].name; }
int cost(ScalarOp op) { return kTraits[static_cast<size_t>(op)].cost; }

bool yields_bool(ScalarOp op) {
  using enum ScalarOp;
  return op == is_nan || op == equal || op == less || op == less_equal;
}

Scalar evaluate(ScalarOp op, DType from, DType to, std::span<const Scalar> arguments) {
  const Scalar a = arguments.front();
  const Scalar b = arguments.back();
  if (op == ScalarOp::select) return a.integer != 0 ? arguments[1] : b;
  if (op == ScalarOp::bitcast) {
    std::array<std::byte, 8> bytes{};
    write_scalar(from, bytes.data(), 0, a);
    return read_scalar(to, bytes.data(), 0);
  }
  if (is_float(from)) {
    // As on the device, only a cast rounds below f32.
    const bool widened = is_float(to) && op != ScalarOp::cast;
    return make_real(widened ? DType::f32 : to, on_reals(op, a.real, b.real));
  }
  if (from == DType::u64 && is_float(to)) {
    return make_real(to, static_cast<double>(static_cast<uint64_t>(a.integer)));
  }
  return make_integer(to, on_integers(op, from, a.integer, b.integer));
}

}  // namespace reprise
