// The ring operations on Dim, its ranges and its text. Division is in division.cpp.
#include "shape/dim.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "shape/symbols.h"

namespace reprise {
namespace {

const Formula* latest_formula = nullptr;

bool by_id(const Atom* a, const Atom* b) { return a->id < b->id; }

/// A monomial order, highest first, so the constant term is last.
bool comes_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, by_id);
}

Dim upper_bound(Dim dim);

Dim upper_bound(const Atom& atom) {
  if (atom.kind == Atom::Kind::index) return atom.a - 1;
  if (atom.kind == Atom::Kind::modulo) return atom.b - 1;
  if (!atom.has_index) return dim_of(atom);
  if (atom.kind == Atom::Kind::divide) return upper_bound(atom.a) / atom.b;
  // Arithmetic on a larger constant could wrap.
  return atom.range.high <= INT32_MAX ? Dim(atom.range.high) : dim_of(atom);
}

/// A bound in terms of sizes, which is tighter than the range: an index is below its own extent.
Dim upper_bound(Dim dim) {
  if (dim.is_constant()) return dim;
  std::optional<Dim>& known = dim.polynomial()->upper_bound;
  if (known) return *known;
  Dim total = 0;
  for (const Term& term : dim.polynomial()->terms) {
    const bool natural =
        std::ranges::all_of(term.factors, [](auto* f) { return f->range.low >= 0; });
    const Dim alone = sum_of({term});
    if (natural && term.coefficient > 0) {
      Dim product = term.coefficient;
      for (const Atom* factor : term.factors) product = product * upper_bound(*factor);
      total = total + product;
    } else {
      total = total + (natural && alone.has_index() ? Dim(0) : alone);
    }
  }
  known = total;
  return total;
}

Dim extremum(Atom::Kind kind, Dim a, Dim b) {
  const bool least = kind == Atom::Kind::min;
  if (provably_at_most(a, b)) return least ? a : b;
  if (provably_at_most(b, a)) return least ? b : a;
  if (a.is_constant()) std::swap(a, b);
  return a.polynomial()->owner->operation(kind, a, b);
}

Dim substitute(const Atom& atom, const std::function<Dim(const Atom&)>& leaf) {
  if (atom.kind == Atom::Kind::symbol || atom.kind == Atom::Kind::index) return leaf(atom);
  if (atom.kind == Atom::Kind::alias || atom.kind == Atom::Kind::computed) return dim_of(atom);
  const Dim a = substitute(atom.a, leaf);
  const Dim b = substitute(atom.b, leaf);
  if (a == atom.a && b == atom.b) return dim_of(atom);
  if (atom.kind == Atom::Kind::divide) return a / b;
  return atom.kind == Atom::Kind::modulo ? a % b : extremum(atom.kind, a, b);
}

}  // namespace

Formula::Formula(const char* name, Apply apply, Range (*range)(int64_t)) noexcept
    : name(name), apply(apply), range(range), earlier(std::exchange(latest_formula, this)) {}

const Formula& Formula::named(std::string_view name) {
  for (const Formula* formula = latest_formula; formula != nullptr; formula = formula->earlier) {
    if (formula->name == name) return *formula;
  }
  fail(Fault::invalid, "no formula is named '", name, "'");
}

Dim Dim::of(const Polynomial& polynomial) {
  Dim dim(polynomial.hint);
  dim.polynomial_ = &polynomial;
  return dim;
}

int64_t Dim::constant() const {
  ensure(is_constant(), "the size ", *this, " is not a constant");
  return value_;
}

Range Dim::range() const { return is_constant() ? Range{value_, value_} : polynomial_->range; }
bool Dim::has_index() const { return !is_constant() && polynomial_->has_index; }

std::vector<Term> Dim::terms() const {
  if (!is_constant()) return polynomial_->terms;
  return value_ == 0 ? std::vector<Term>{} : std::vector<Term>{{value_, {}}};
}

int Dim::weight() const { return is_constant() ? 0 : polynomial_->weight; }

uint64_t Dim::hash() const {
  return hash_combine(value_, reinterpret_cast<uintptr_t>(polynomial_));
}

Dim sum_of(std::vector<Term> terms) {
  std::ranges::sort(terms, comes_before);
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term& term : terms) {
    if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = wrapping_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  if (merged[0].factors.empty()) return merged[0].coefficient;
  Symbols* owner = merged[0].factors[0]->owner;
  return owner->intern(std::move(merged));
}

Dim dim_of(const Atom& atom) { return atom.owner->intern({{1, {&atom}}}); }

Dim alias_of(Dim size) {
  if (size.weight() <= 2) return size;
  ensure(!size.has_index(), "an alias of an index");
  return size.polynomial()->owner->operation(Atom::Kind::alias, size, 0);
}

Dim lightened(Dim dim) {
  return dim.weight() > kHeaviestDim && !dim.has_index() ? alias_of(dim) : dim;
}

Dim operator+(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return wrapping_add(a.hint(), b.hint());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  std::vector<Term> terms = a.terms();
  std::ranges::move(b.terms(), std::back_inserter(terms));
  return sum_of(std::move(terms));
}

Dim operator-(Dim a) { return a * -1; }
Dim operator-(Dim a, Dim b) { return a == b ? 0 : a + -b; }

Dim operator*(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return wrapping_multiply(a.hint(), b.hint());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<Term> terms;
  const std::vector<Term> right = b.terms();
  for (const Term& x : a.terms()) {
    for (const Term& y : right) {
      Term& product = terms.emplace_back(Term{wrapping_multiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors), by_id);
    }
  }
  return sum_of(std::move(terms));
}

Dim min(Dim a, Dim b) { return extremum(Atom::Kind::min, a, b); }
Dim max(Dim a, Dim b) { return extremum(Atom::Kind::max, a, b); }

Dim ceil_divide(Dim a, Dim b) {
  return a.is_constant() && b.is_constant() ? ceil_divide(a.hint(), b.hint()) : (a + b - 1) / b;
}

Range class_of(int64_t value) {
  if (value > 0 && value <= INT32_MAX) return {1, INT32_MAX};
  if (value < -1 && value >= INT32_MIN) return {INT32_MIN, -2};
  return {value, value};
}

Dim computed(const Formula& formula, Dim a, Dim b, int number) {
  if (a.is_constant() && b.is_constant()) return formula.apply(a.hint(), b.hint(), number);
  return (a.is_constant() ? b : a).polynomial()->owner->computed(formula, a, b, number);
}

bool is_huge(Dim dim) {
  return std::ranges::any_of(dim.terms(), [](const Term& term) {
    return term.coefficient < INT32_MIN || term.coefficient > INT32_MAX;
  });
}

bool provably_at_most(Dim a, Dim b) {
  if (a == b || (a.is_constant() && b.is_constant())) return a.hint() <= b.hint();
  const Range x = a.range();
  const Range y = b.range();
  if (x.high <= y.low && x.high != INT64_MAX && y.low != INT64_MIN) return true;
  if (b == INT64_MAX || a == INT64_MIN) return true;
  // A constant this large would wrap in the difference.
  if (x.low > y.high || x.low > (INT64_MAX >> 1) || y.high < (INT64_MIN >> 1)) return false;
  const Dim excess = a - b;
  return excess.range().high <= 0 || upper_bound(excess).range().high <= 0;
}

Dim substitute(Dim dim, const std::function<Dim(const Atom&)>& leaf) {
  if (dim.is_constant()) return dim;
  Dim total = 0;
  for (const Term& term : dim.polynomial()->terms) {
    Dim product = term.coefficient;
    for (const Atom* factor : term.factors) product = product * substitute(*factor, leaf);
    total = total + product;
  }
  return total;
}

std::string to_string(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::symbol:
      return cat('s', atom.number);
    case Atom::Kind::index:
      return cat('i', atom.number);
    case Atom::Kind::alias:
      return cat('a', atom.id);
    case Atom::Kind::computed:
      return cat(atom.formula->name, '(', atom.a, ',', atom.b, ')');
    case Atom::Kind::divide:
      return cat("div(", atom.a, ',', atom.b, ')');
    case Atom::Kind::modulo:
      return cat("mod(", atom.a, ',', atom.b, ')');
    case Atom::Kind::min:
      return cat("min(", atom.a, ',', atom.b, ')');
    default:
      return cat("max(", atom.a, ',', atom.b, ')');
  }
}

std::string to_string(Dim dim) {
  if (dim.is_constant()) return cat(dim.hint());
  std::string out;
  for (const Term& term : dim.polynomial()->terms) {
    std::vector<std::string> parts;
    if (term.coefficient != 1 || term.factors.empty()) parts.push_back(cat(term.coefficient));
    for (const Atom* factor : term.factors) parts.push_back(to_string(*factor));
    out += cat(!out.empty() && term.coefficient > 0 ? "+" : "", join(parts, "*"));
  }
  return out;
}

}  // namespace reprise
