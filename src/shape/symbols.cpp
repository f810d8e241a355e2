#include "shape/symbols.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reprise {
namespace {

bool unbounded(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

int64_t bound_product(int64_t a, int64_t b) {
  if (std::abs(static_cast<double>(a) * static_cast<double>(b)) < 0x1p62) return a * b;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

/// Gives up, in the direction `none`, where the sum might not fit.
int64_t bound_sum(int64_t a, int64_t b, int64_t none) {
  if (a == none || b == none) return none;
  const int64_t limit = INT64_MAX >> 1;
  const int64_t sum = std::clamp(a, -limit, limit) + std::clamp(b, -limit, limit);
  const bool clamped_inwards = none > 0 ? std::max(a, b) > limit : std::min(a, b) < -limit;
  return clamped_inwards ? none : sum;
}

Range product(Range a, Range b) {
  const auto [low, high] =
      std::minmax({bound_product(a.low, b.low), bound_product(a.low, b.high),
                   bound_product(a.high, b.low), bound_product(a.high, b.high)});
  return {low, high};
}

int64_t apply(Atom::Kind kind, int64_t a, int64_t b) {
  if (kind == Atom::Kind::alias) return a;
  if (kind == Atom::Kind::divide) return floor_divide(a, b);
  if (kind == Atom::Kind::modulo) return floor_modulo(a, b);
  return kind == Atom::Kind::min ? std::min(a, b) : std::max(a, b);
}

Range range_of(Atom::Kind kind, Range a, Range b) {
  if (kind == Atom::Kind::alias) return a;
  if (kind == Atom::Kind::min || kind == Atom::Kind::max) {
    return {apply(kind, a.low, b.low), apply(kind, a.high, b.high)};
  }
  if (kind == Atom::Kind::modulo) return {0, unbounded(b.high) ? b.high : b.high - 1};
  const int64_t least = std::max<int64_t>(b.low, 1);
  return {unbounded(a.low) && a.low < 0 ? a.low : floor_divide(a.low, a.low < 0 ? least : b.high),
          unbounded(a.high) ? a.high : floor_divide(a.high, a.high < 0 ? b.high : least)};
}

int weight_of(const std::vector<Term>& terms) {
  int64_t weight = std::ssize(terms);
  for (const Term& term : terms) {
    for (const Atom* factor : term.factors) {
      const bool is_leaf = factor->kind == Atom::Kind::alias || factor->kind == Atom::Kind::index;
      weight += 1 + (is_leaf ? 0 : int64_t{factor->a.weight()} + factor->b.weight());
    }
  }
  return static_cast<int>(std::min<int64_t>(weight, INT32_MAX));
}

uint64_t hash_of(const Guard& guard) { return hash_combine(guard.a.hash(), guard.b.hash()); }

bool mentions(Dim dim, const Atom* symbol) {
  return std::ranges::any_of(dim.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const Atom* atom) {
      if (atom->kind == Atom::Kind::alias) return false;
      return atom == symbol || mentions(atom->a, symbol) || mentions(atom->b, symbol);
    });
  });
}

}  // namespace

std::string to_string(const Guard& guard) {
  using enum Guard::Relation;
  return cat(guard.a,
             guard.relation == equal     ? " == "
             : guard.relation == unequal ? " != "
                                         : " <= ",
             guard.b);
}

Dim Symbols::symbol(int64_t hint, Range range) {
  const Dim dim = intern(
      Atom{.kind = Atom::Kind::symbol, .number = symbol_count_++, .range = range, .hint = hint});
  return range.low == range.high ? Dim(hint) : dim;
}

Dim Symbols::index(int number, Dim extent) {
  const int64_t most = extent.range().high;
  if (most <= 1) return 0;
  return intern(Atom{.kind = Atom::Kind::index,
                     .number = number,
                     .a = extent,
                     .range = {0, unbounded(most) ? most : most - 1},
                     .has_index = true});
}

Dim Symbols::operation(Atom::Kind kind, Dim a, Dim b) {
  Range left = a.range();
  if (kind == Atom::Kind::divide && a.has_index()) left.low = std::max<int64_t>(left.low, 0);
  return intern(Atom{.kind = kind,
                     .a = a,
                     .b = b,
                     .range = range_of(kind, left, b.range()),
                     .hint = apply(kind, a.hint(), b.hint()),
                     .has_index = a.has_index() || b.has_index()});
}

Dim Symbols::computed(const Formula& formula, Dim a, Dim b, int number) {
  ensure(!a.has_index() && !b.has_index(), "a formula of an index");
  const int64_t hint = formula.apply(a.hint(), b.hint(), number);
  const Range range = formula.range(hint);
  const Dim dim = intern(Atom{Atom::Kind::computed, number, &formula, a, b, range, hint});
  return range.low == range.high ? Dim(hint) : lightened(dim);
}

Dim Symbols::intern(Atom atom) {
  const uint64_t hash = hash_combine(hash_combine(atom.a.hash(), atom.number),
                                     hash_combine(atom.b.hash(), static_cast<int>(atom.kind)));
  for (auto [it, end] = atom_table_.equal_range(hash); it != end; ++it) {
    const Atom& known = *it->second;
    if (known.kind == atom.kind && known.number == atom.number && known.a == atom.a &&
        known.b == atom.b && known.formula == atom.formula) {
      return dim_of(known);
    }
  }
  atom.id = static_cast<int>(atoms_.size());
  atom.owner = this;
  if (!atom.has_index) atom.slot = static_cast<int>(size_atoms_.size());
  const Atom& stored = atoms_.emplace_back(atom);
  if (!atom.has_index) size_atoms_.push_back(&stored);
  atom_table_.emplace(hash, &stored);
  return dim_of(stored);
}

Dim Symbols::intern(std::vector<Term> terms) {
  uint64_t hash = 1;
  for (const Term& term : terms) {
    hash = hash_combine(hash, term.coefficient);
    for (const Atom* factor : term.factors) hash = hash_combine(hash, factor->id);
  }
  for (auto [it, end] = polynomial_table_.equal_range(hash); it != end; ++it) {
    if (it->second->terms == terms) return Dim::of(*it->second);
  }
  Polynomial& made =
      polynomials_.emplace_back(Polynomial{.terms = std::move(terms), .owner = this});
  for (const Term& term : made.terms) {
    Range range{term.coefficient, term.coefficient};
    int64_t hint = term.coefficient;
    for (const Atom* factor : term.factors) {
      range = product(range, factor->range);
      hint = wrapping_multiply(hint, factor->hint);
      made.has_index |= factor->has_index;
    }
    made.range = {bound_sum(made.range.low, range.low, INT64_MIN),
                  bound_sum(made.range.high, range.high, INT64_MAX)};
    made.hint = wrapping_add(made.hint, hint);
  }
  made.weight = weight_of(made.terms);
  polynomial_table_.emplace(hash, &made);
  return Dim::of(made);
}

bool Symbols::equal(Dim a, Dim b) {
  if (a == b) return true;
  // What follows from the equalities guarded so far needs no guard of its own.
  if (!replacements_.empty() && resolve(a - b) == 0) return true;
  const Range gap = (a - b).range();
  if (gap.low > 0 || gap.high < 0) return false;
  const bool holds = a.hint() == b.hint();
  guard({a, holds ? Guard::Relation::equal : Guard::Relation::unequal, b});
  if (holds) learn_equality(resolve(a - b));
  return holds;
}

bool Symbols::at_most(Dim a, Dim b) {
  if (provably_at_most(a, b)) return true;
  if (a.hint() <= b.hint()) {
    guard({a, Guard::Relation::at_most, b});
    return true;
  }
  if (!provably_at_most(b + 1, a)) guard({b + 1, Guard::Relation::at_most, a});
  return false;
}

int64_t Symbols::fix(Dim dim) {
  equal(dim, dim.hint());
  return dim.hint();
}

bool Symbols::known_at_most(Dim a, Dim b) const {
  return provably_at_most(a, b) || is_guarded({a, Guard::Relation::at_most, b});
}

bool Symbols::is_guarded(const Guard& guard) const {
  const auto [first, end] = guard_table_.equal_range(hash_of(guard));
  return std::any_of(first, end, [&](const auto& entry) { return guards_[entry.second] == guard; });
}

void Symbols::guard(const Guard& guard) {
  ensure(!guard.a.has_index() && !guard.b.has_index(), "a guard on an index: ", guard);
  if (is_guarded(guard)) return;
  guard_table_.emplace(hash_of(guard), guards_.size());
  guards_.push_back(guard);
}

void Symbols::learn_equality(Dim difference) {
  // Solve for the latest symbol whose replacement keeps what its range says about the sign.
  const Atom* chosen = nullptr;
  Dim replacement;
  for (const Term& term : difference.terms()) {
    if (term.factors.size() != 1 || term.factors[0]->kind != Atom::Kind::symbol) continue;
    const Atom* symbol = term.factors[0];
    const Dim rest = difference - sum_of({term});
    const Dim value = term.coefficient > 0 ? -rest : rest;
    const int64_t scale = std::abs(term.coefficient);
    if (mentions(rest, symbol) || !provably_multiple(value, scale)) continue;
    if ((value / scale).range().low < std::min<int64_t>(symbol->range.low, 0)) continue;
    if (chosen == nullptr || symbol->number > chosen->number) {
      chosen = symbol;
      replacement = value / scale;
    }
  }
  // `resolve` recurses through the chain. An equality that is not learnt is guarded all the same.
  constexpr int kLongestChain = 16;
  if (chosen == nullptr || heights_[chosen->number] == kLongestChain) return;
  replacements_.emplace(chosen->number, replacement);
  substitute(replacement, [&, height = heights_[chosen->number] + 1](const Atom& atom) {
    heights_[atom.number] = std::max(heights_[atom.number], height);
    return dim_of(atom);
  });
}

Dim Symbols::resolve(Dim dim) {
  return substitute(dim, [&](const Atom& atom) {
    const auto found = replacements_.find(atom.number);
    const bool replaced = atom.kind == Atom::Kind::symbol && found != replacements_.end();
    return replaced ? resolve(found->second) : dim_of(atom);
  });
}

Sizes::Sizes(const Symbols& symbols, std::span<const int64_t> values) : symbols_(&symbols) {
  ensure(values.size() == static_cast<size_t>(symbols.symbol_count_), "a symbol has no value");
  atoms_.reserve(symbols.size_atoms_.size());
  for (const Atom* atom : symbols.size_atoms_) {
    const int64_t a = (*this)(atom->a);
    const int64_t b = (*this)(atom->b);
    atoms_.push_back(atom->kind == Atom::Kind::symbol ? values[atom->number]
                     : atom->formula != nullptr       ? atom->formula->apply(a, b, atom->number)
                                                      : apply(atom->kind, a, b));
  }
}

int64_t Sizes::operator()(Dim dim) const {
  if (dim.is_constant()) return dim.hint();
  int64_t total = 0;
  for (const Term& term : dim.polynomial()->terms) {
    int64_t value = term.coefficient;
    for (const Atom* factor : term.factors) value = wrapping_multiply(value, atoms_[factor->slot]);
    total = wrapping_add(total, value);
  }
  return total;
}

std::optional<std::string> Sizes::failed_guard() const {
  for (const Atom* atom : symbols_->size_atoms_) {
    const int64_t value = atoms_[atom->slot];
    const bool is_promised = atom->kind == Atom::Kind::symbol || atom->formula != nullptr;
    if (is_promised && (value < atom->range.low || value > atom->range.high))
      return cat(atom->range.low, " <= ", *atom, " <= ", atom->range.high);
  }
  for (const Guard& guard : symbols_->guards_) {
    if (!holds(guard)) return to_string(guard);
  }
  return std::nullopt;
}

bool Sizes::holds(const Guard& guard) const {
  const int64_t a = (*this)(guard.a);
  const int64_t b = (*this)(guard.b);
  return guard.relation == Guard::Relation::at_most
             ? a <= b
             : (a == b) == (guard.relation == Guard::Relation::equal);
}

}  // namespace reprise
