#include "ir/contents.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "ir/build.h"

namespace reprise {
namespace {

/// Floats hold integers exactly up to here.
constexpr int64_t kExactInFloat = 1 << 24;

using Known = std::unordered_map<int, std::vector<Element>>;
using Maybe = std::optional<Element>;

bool is_small(const Node& node) {
  return is_static(node.shape) && element_count(hints(node.shape)) <= kSmallTensor;
}

bool is_literal(Tensor x) {
  return x->is(Primitive::fill) || x->is(Primitive::sizes) || x->is(Primitive::iota) ||
         (x->is(Primitive::constant) && x->weight()->is_at_hand());
}

Element fraction(DType type, Dim numerator, int64_t denominator = 1) {
  if (provably_multiple(numerator, denominator)) {
    numerator = numerator / denominator;
    if (numerator.is_constant()) return {make_integer(type, numerator.hint())};
    denominator = 1;
  }
  return {.symbolic = lightened(numerator), .denominator = denominator};
}

/// The element as a symbolic fraction, if it is one or is a constant with few binary digits.
Maybe as_fraction(DType type, const Element& element) {
  if (element.symbolic) return element.in_bits ? std::nullopt : Maybe(element);
  if (!is_float(type)) return Element{.symbolic = element.value.integer};
  for (int64_t denominator = 1; denominator <= 256; denominator *= 2) {
    const double scaled = element.value.real * static_cast<double>(denominator);
    if (std::abs(scaled) < kExactInFloat && scaled == std::floor(scaled)) {
      return Element{.symbolic = static_cast<int64_t>(scaled), .denominator = denominator};
    }
  }
  return std::nullopt;
}

/// A Formula's number holds an operation and two types, a byte each.
int64_t evaluate_encoded(int64_t a, int64_t b, int number) {
  const auto from = static_cast<DType>(number >> 8 & 0xFF);
  const auto to = static_cast<DType>(number & 0xFF);
  const std::array operands{Scalar{float_from_bits(a), a}, Scalar{float_from_bits(b), b}};
  const auto op = static_cast<ScalarOp>(number >> 16);
  const Scalar result =
      evaluate(op, from, to, std::span(operands).first(op < ScalarOp::add ? 1 : 2));
  return is_float(to) ? float_bits(result.real) : result.integer;
}

const Formula kToFloat{"float", evaluate_encoded, [](int64_t) { return kAnyFloat; }};
const Formula kToInteger{"integer", evaluate_encoded};
const Formula kToBool{"bool", evaluate_encoded, [](int64_t is) { return Range{is, is}; }};

/// Evaluates one node from the contents of its inputs. Only a forced evaluation adds guards.
class Evaluator {
 public:
  Evaluator(const Node& node, const Known* forced)
      : node_(node), symbols_(node.graph->symbols()), forced_(forced) {}

  std::optional<std::vector<Element>> all() {
    std::vector<Element> elements;
    for (int64_t i = 0; i < node_.count().hint(); ++i) {
      const Index index = unflatten(i, shape_of(hints(node_.shape)));
      const Maybe element =
          is_source(node_.primitive()) ? read(Tensor(&node_), index) : compute(index);
      if (!element) return std::nullopt;
      elements.push_back(*element);
    }
    return elements;
  }

 private:
  std::optional<int64_t> settle(Dim dim) {
    if (dim.is_constant() || forced_ != nullptr) return symbols_.fix(dim);
    return std::nullopt;
  }

  std::optional<bool> at_most(Dim a, Dim b) {
    if (forced_ != nullptr) return symbols_.at_most(a, b);
    if (provably_at_most(a, b)) return true;
    return provably_at_most(b + 1, a) ? std::optional(false) : std::nullopt;
  }

  Maybe read(Tensor x, const Index& index) {
    if (x->is(Primitive::fill)) return Element{x->fill_value()};
    if (x->is(Primitive::iota)) return fraction(x->type, at(x->as<prim::Iota>().expression, index));
    const auto offset = settle(flatten(index, x->shape));
    if (!offset) return std::nullopt;
    if (x->is(Primitive::sizes))
      return fraction(x->type, x->as<prim::Sizes>().elements.at(*offset));
    if (x->is(Primitive::constant))
      return Element{read_scalar(x->type, x->weight()->data.data(), *offset)};
    return forced_->at(x->id).at(*offset);
  }

  Maybe compute(Index index) {
    if (node_.is(Primitive::elementwise)) return elementwise(index);
    if (node_.is(Primitive::dequantize) || node_.is(Primitive::pack)) return std::nullopt;
    if (node_.is(Primitive::concat)) {
      const int axis = node_.as<prim::Concat>().axis;
      Dim& position = index[axis];
      for (const Tensor piece : node_.inputs) {
        const int64_t size = piece->shape[axis].hint();
        if (!settle(piece->shape[axis])) break;
        if (position.hint() < size) return read(piece, index);
        position = position - size;
      }
      return std::nullopt;
    }
    const Tensor data = node_.inputs[0];
    Index source = source_index(node_, index);
    const auto* gather = node_.as_if<prim::Gather>();
    for (size_t i = 0; gather != nullptr && i < gather->axes.size(); ++i) {
      const Maybe given = read(node_[prim::Gather::positions(i)], index);
      const auto position =
          given ? settle(given->symbolic.value_or(given->value.integer)) : std::nullopt;
      if (!position) return std::nullopt;
      source[gather->axes[i]] = *position < 0 && gather->bounds == Bounds::check
                                    ? data->shape[gather->axes[i]] + *position
                                    : *position;
    }
    for (size_t axis = 0; axis < source.size(); ++axis) {
      const auto from_start = at_most(0, source[axis]);
      const auto to_end = at_most(source[axis], data->shape[axis] - 1);
      if (!from_start || !to_end) return std::nullopt;
      // A bad position is left for the device to report.
      if (!*from_start || !*to_end)
        return node_.is(Primitive::pad) ? Maybe(Element{node_.as<prim::Pad>().filler.value})
                                        : std::nullopt;
    }
    return read(data, source);
  }

  Maybe elementwise(const Index& index) {
    std::vector<Element> arguments;
    for (const Tensor input : node_.inputs) {
      const Maybe argument = read(input, index);
      if (!argument) return std::nullopt;
      arguments.push_back(*argument);
    }
    if (node_.is(ScalarOp::select)) return arguments[arguments[0].value.integer != 0 ? 1 : 2];
    const DType from = node_.inputs.back()->type;
    if (std::ranges::any_of(arguments, [](const Element& e) { return e.symbolic.has_value(); })) {
      const Maybe a = as_fraction(from, arguments.front());
      const Maybe b = as_fraction(from, arguments.back());
      if (a && b) {
        if (const Maybe result = symbolic(from, *a, *b); result && representable(*result))
          return result;
      }
      // Random numbers are the device's to make.
      if (forced_ == nullptr || node_.is(ScalarOp::random)) return std::nullopt;
      const Dim result = evaluated(node_.op(), from, node_.type, encoded(from, arguments.front()),
                                   arguments.size() > 1 ? encoded(from, arguments.back()) : 0);
      if (!is_float(node_.type)) return fraction(node_.type, result);
      return Element{.symbolic = result, .in_bits = true};
    }
    std::vector<Scalar> values(arguments.size());
    std::ranges::transform(arguments, values.begin(), &Element::value);
    return Element{evaluate(node_.op(), from, node_.type, values)};
  }

  /// Whether the node's type holds the result without wrapping or rounding its integer part.
  bool representable(const Element& result) {
    if (!result.symbolic) return true;
    if (node_.type == DType::i64) return !is_huge(*result.symbolic);
    if (node_.type != DType::i32 && node_.type != DType::f32) return false;
    const int64_t limit = node_.type == DType::i32 ? INT32_MAX : kExactInFloat;
    return at_most(*result.symbolic, limit).value_or(false) &&
           at_most(-limit, *result.symbolic).value_or(false);
  }

  Maybe truth(std::optional<bool> answer) const {
    return answer ? Maybe(Element{{.integer = *answer ? 1 : 0}}) : std::nullopt;
  }

  Maybe symbolic(DType from, const Element& first, const Element& second) {
    const DType type = node_.type;
    const Dim a = *first.symbolic;
    const Dim b = *second.symbolic;
    const int64_t scale = first.denominator;
    const bool natural = provably_at_most(0, a);
    const bool only_compares =
        yields_bool(node_.op()) || node_.op() == ScalarOp::min || node_.op() == ScalarOp::max;
    if (!only_compares && (is_huge(a) || is_huge(b))) return std::nullopt;
    // A quotient in floats has been rounded, but never across an integer: only these may follow it.
    if (node_.op() == ScalarOp::floor) return fraction(type, a / scale);
    if (node_.op() == ScalarOp::ceil) return fraction(type, ceil_divide(a, scale));
    if (node_.op() == ScalarOp::cast && is_integer(type) && (natural || scale == 1))
      return fraction(type, a / scale);
    if (node_.op() == ScalarOp::multiply && (scale & (scale - 1)) == 0 &&
        (second.denominator & (second.denominator - 1)) == 0 && scale * second.denominator <= 256) {
      return fraction(type, a * b, scale * second.denominator);
    }
    if (scale != 1 || second.denominator != 1) return std::nullopt;
    switch (node_.op()) {
      case ScalarOp::cast:
        return type == DType::boolean ? truth(unequal(a, 0)) : fraction(type, a);
      case ScalarOp::negate:
        return fraction(type, -a);
      case ScalarOp::abs:
        return fraction(type, max(a, -a));
      case ScalarOp::add:
        return fraction(type, a + b);
      case ScalarOp::subtract:
        return fraction(type, a - b);
      case ScalarOp::min:
        return fraction(type, min(a, b));
      case ScalarOp::max:
        return fraction(type, max(a, b));
      case ScalarOp::less: {
        const auto reaches = at_most(b, a);
        return reaches ? truth(!*reaches) : std::nullopt;
      }
      case ScalarOp::less_equal:
        return truth(at_most(a, b));
      case ScalarOp::equal: {
        const auto differ = unequal(a, b);
        return differ ? truth(!*differ) : std::nullopt;
      }
      case ScalarOp::divide:
      case ScalarOp::remainder:
        if (!at_most(0, a).value_or(false) || !at_most(1, b).value_or(false)) return std::nullopt;
        if (node_.op() == ScalarOp::remainder) return fraction(type, a % b);
        if (!is_float(from)) return fraction(type, a / b);
        return b.is_constant() ? Maybe(fraction(type, a, b.hint())) : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  std::optional<bool> unequal(Dim a, Dim b) {
    if (forced_ != nullptr || a == b) return !symbols_.equal(a, b);
    if (is_huge(a) || is_huge(b)) return std::nullopt;
    const Range gap = (a - b).range();
    return gap.low > 0 || gap.high < 0 ? std::optional(true) : std::nullopt;
  }

  const Node& node_;
  Symbols& symbols_;
  const Known* forced_;
};

}  // namespace

Dim evaluated(ScalarOp op, DType from, DType to, Dim a, Dim b) {
  const Formula& formula = is_float(to) ? kToFloat : to == DType::boolean ? kToBool : kToInteger;
  return computed(formula, a, b,
                  static_cast<int>(op) << 16 | static_cast<int>(from) << 8 | static_cast<int>(to));
}

Dim encoded(DType type, const Element& element) {
  if (!element.symbolic)
    return is_float(type) ? float_bits(element.value.real) : element.value.integer;
  if (element.in_bits || !is_float(type)) return *element.symbolic;
  const Dim whole = evaluated(ScalarOp::cast, DType::i64, DType::f32, *element.symbolic);
  if (element.denominator == 1) return whole;
  return evaluated(ScalarOp::divide, DType::f32, DType::f32, whole,
                   float_bits(static_cast<double>(element.denominator)));
}

Scalar fixed_value(Symbols& symbols, DType type, const Element& element) {
  if (!element.symbolic) return element.value;
  const int64_t numerator = symbols.fix(*element.symbolic);
  if (!is_float(type)) return make_integer(type, numerator);
  if (element.in_bits) return {.real = float_from_bits(numerator)};
  return make_real(type, static_cast<double>(numerator) / static_cast<double>(element.denominator));
}

Tensor fold(const Node& node) {
  const bool spreads_floats = node.is(Primitive::broadcast) && is_float(node.type);
  if (is_anchor(node.primitive()) || spreads_floats || !is_small(node) ||
      !std::ranges::all_of(node.inputs, is_literal)) {
    return {};
  }
  const auto elements = Evaluator(node, nullptr).all();
  if (!elements) return {};
  std::vector<Scalar> values;
  std::vector<Dim> dims;
  bool all_constant = true;
  for (const Element& element : *elements) {
    values.push_back(element.value);
    dims.push_back(element.symbolic.value_or(element.value.integer));
    all_constant &= !element.symbolic;
  }
  if (all_constant) return constant(*node.graph, weight_of(node.type, hints(node.shape), values));
  if (is_float(node.type)) return {};
  return node.graph->add({prim::Sizes{dims}, node.type, node.shape});
}

std::optional<std::vector<Element>> Contents::of(Tensor tensor) {
  // The ancestors still to evaluate, in the order of their ids.
  std::set<Tensor, ById> needed;
  for (std::vector<Tensor> pending{tensor}; !pending.empty();) {
    const Tensor x = pending.back();
    pending.pop_back();
    if (known_.contains(x->id) || (x != tensor && is_literal(x)) || !needed.insert(x).second)
      continue;
    if (x == tensor && is_source(x->primitive())) continue;
    // Floats are data, which the host should not have to fetch.
    const bool float_input = x->is(Primitive::input) && is_float(x->type);
    if (is_anchor(x->primitive()) || float_input || !is_small(*x)) return std::nullopt;
    pending.insert(pending.end(), x->inputs.begin(), x->inputs.end());
  }
  for (const Tensor x : needed) {
    for (const Dim size : x->shape) x->graph->symbols().fix(size);
    std::vector<Element> elements;
    if (x->is(Primitive::input)) {
      for (int64_t i = 0; i < x->count().hint(); ++i) elements.push_back(read_input_(*x, i));
    } else if (auto computed = Evaluator(*x, &known_).all()) {
      elements = std::move(*computed);
    } else {
      return std::nullopt;
    }
    known_.emplace(x->id, std::move(elements));
  }
  return known_.at(tensor->id);
}

}  // namespace reprise
