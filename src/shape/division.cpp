// Division and remainder of Dims. These rules are what folds a chain of views into one offset.
#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>

#include "base/arithmetic.h"
#include "base/contains.h"
#include "shape/dim.h"
#include "shape/symbols.h"

namespace reprise {
namespace {

std::optional<Term> divide_exactly(const Term& a, const Term& b) {
  const auto by_id = [](const Atom* x, const Atom* y) { return x->id < y->id; };
  if (floor_modulo(a.coefficient, b.coefficient) != 0 ||
      !std::ranges::includes(a.factors, b.factors, by_id)) {
    return std::nullopt;
  }
  Term quotient{floor_divide(a.coefficient, b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), by_id);
  return quotient;
}

/// Takes the evident multiples of `b` out of `a`: a = quotient * b + remainder.
Division take_multiples(Dim a, Dim b) {
  const std::vector<Term> divisor = b.terms();
  Division result{0, a};
  for (bool again = true; again;) {
    std::vector<Term> found;
    for (const Term& term : result.remainder.terms()) {
      if (term.factors.empty() && b.is_constant()) {
        found.push_back({floor_divide(term.coefficient, b.hint()), {}});
      } else if (auto part = divide_exactly(term, divisor[0])) {
        found.push_back(std::move(*part));
      }
    }
    const Dim part = sum_of(std::move(found));
    result = {result.quotient + part, result.remainder - part * b};
    again = divisor.size() > 1 && part != 0;
  }
  return result;
}

Division divide(Dim a, Dim b);

/// (g * x + small) / (g * y) is x / y when `small` is below g. This keeps the lanes of a vector,
/// and the steps within a tile, out of the division.
std::optional<Division> cancel_common_factor(Dim a, Dim b) {
  int64_t shared = 0;
  for (const Term& term : b.terms()) shared = std::gcd(shared, term.coefficient);
  std::vector<int64_t> factors;
  for (const Term& term : a.terms()) {
    if (!term.factors.empty()) factors.push_back(std::gcd(shared, term.coefficient));
  }
  std::ranges::sort(factors, std::greater());
  for (const int64_t factor : factors) {
    if (factor <= 1) break;
    const Division split = take_multiples(a, factor);
    const Range small = split.remainder.range();
    if (small.low < 0 || small.high >= factor) continue;
    const Division inner = divide(split.quotient, take_multiples(b, factor).quotient);
    return Division{inner.quotient, inner.remainder * factor + split.remainder};
  }
  return std::nullopt;
}

Division divide_anew(Dim a, Dim b) {
  Division split = take_multiples(a, b);
  if (split.remainder == 0) return split;
  bool natural = provably_at_most(0, split.remainder);
  if (!natural && a.has_index()) {
    // The device divides unsigned words, and only the whole dividend is known not to be negative.
    split = {0, a};
    natural = true;
  }
  const Dim rest = split.remainder;
  if (natural && provably_at_most(rest, b - 1)) return split;
  if (!natural && provably_at_most(rest, -1) && provably_at_most(-b, rest)) {
    return {split.quotient - 1, rest + b};
  }
  if (const auto reduced = cancel_common_factor(rest, b)) {
    return {split.quotient + reduced->quotient, reduced->remainder};
  }
  Symbols& symbols = *(rest.is_constant() ? b : rest).polynomial()->owner;
  return {split.quotient + symbols.operation(Atom::Kind::divide, rest, b),
          symbols.operation(Atom::Kind::modulo, rest, b)};
}

Division divide(Dim a, Dim b) {
  if (b == 0 || (a.is_constant() && b.is_constant())) {
    return {floor_divide(a.hint(), b.hint()), floor_modulo(a.hint(), b.hint())};
  }
  if (b == 1) return {a, 0};
  Symbols::Divisions& known = (a.is_constant() ? b : a).polynomial()->owner->divisions;
  if (const auto found = known.find({a, b}); found != known.end()) return found->second;
  const Division result = divide_anew(a, b);
  known.emplace(std::pair(a, b), result);
  return result;
}

std::optional<Dim> recombine_once(Dim dim) {
  const std::vector<Term> terms = dim.terms();
  for (const Term& term : terms) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& atom = *term.factors[i];
      if (atom.kind != Atom::Kind::modulo || !atom.has_index) continue;
      Term others = term;
      others.factors.erase(others.factors.begin() + static_cast<ptrdiff_t>(i));
      const Dim scale = sum_of({others});
      const Dim partner = scale * atom.b * (atom.a / atom.b);
      const auto present = [&](const Term& t) { return contains(terms, t); };
      if (std::ranges::all_of(partner.terms(), present)) {
        return dim - partner - sum_of({term}) + scale * atom.a;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Dim operator/(Dim a, Dim b) { return divide(a, b).quotient; }
Dim operator%(Dim a, Dim b) { return divide(a, b).remainder; }

Dim recombine(Dim dim) {
  while (const auto simpler = recombine_once(dim)) dim = *simpler;
  return dim;
}

}  // namespace reprise
