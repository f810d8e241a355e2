// The owner of one compilation's Dims, and the guards that the compilation relied on.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "shape/dim.h"

namespace reprise {

/// Something that held in the run being compiled, and is checked again at every Bind.
struct Guard {
  enum class Relation : uint8_t { equal, unequal, at_most };
  Dim a;
  Relation relation;
  Dim b;
  bool operator==(const Guard&) const = default;
};

std::string to_string(const Guard& guard);

struct Division {
  Dim quotient;
  Dim remainder;
};

/// Not synchronised: arithmetic on Dims interns new ones. Once compiled, it is only read.
class Symbols {
 public:
  Symbols() = default;
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;

  /// A new unknown. Its range is guarded too.
  Dim symbol(int64_t hint, Range range);
  /// The position `number`, which runs from 0 to `extent` - 1.
  Dim index(int number, Dim extent);

  // Questions. What cannot be proved is answered from the hints, and guarded.
  bool equal(Dim a, Dim b);
  bool at_most(Dim a, Dim b);
  bool less(Dim a, Dim b) { return !at_most(b, a); }
  /// Whether `a` <= `b` follows from the ranges, or has been guarded as it stands. It adds no
  /// guard.
  bool known_at_most(Dim a, Dim b) const;
  /// The value in this run, guarded exactly. Every other value then needs another Program.
  int64_t fix(Dim dim);

  /// `dim` without the symbols that guarded equalities have shown to be redundant. Lowering again
  /// from resolved inputs turns those equalities into identical forms.
  Dim resolve(Dim dim);
  size_t resolved_count() const { return replacements_.size(); }

  const std::vector<Guard>& guards() const { return guards_; }
  void guard(const Guard& guard);
  /// Every size is a polynomial in these. Each comes after its operands.
  const std::vector<const Atom*>& size_atoms() const { return size_atoms_; }

  // For Dim's arithmetic.
  Dim intern(std::vector<Term> terms);
  Dim operation(Atom::Kind kind, Dim a, Dim b);
  Dim computed(const Formula& formula, Dim a, Dim b, int number);
  struct PairHash {
    size_t operator()(const std::pair<Dim, Dim>& pair) const {
      return pair.first.hash() * 31 + pair.second.hash();
    }
  };
  using Divisions = std::unordered_map<std::pair<Dim, Dim>, Division, PairHash>;
  /// An unrolled kernel asks for the same ones many times.
  Divisions divisions;

 private:
  friend class Sizes;

  Dim intern(Atom atom);
  bool is_guarded(const Guard& guard) const;
  void learn_equality(Dim difference);

  std::deque<Atom> atoms_;
  std::deque<Polynomial> polynomials_;
  std::unordered_multimap<uint64_t, const Atom*> atom_table_;
  std::unordered_multimap<uint64_t, const Polynomial*> polynomial_table_;
  std::vector<const Atom*> size_atoms_;
  int symbol_count_ = 0;
  std::vector<Guard> guards_;
  std::unordered_multimap<uint64_t, size_t> guard_table_;
  std::unordered_map<int, Dim> replacements_;
  /// For each symbol, the longest chain of replacements that leads to it.
  std::unordered_map<int, int> heights_;
};

/// The value of every size in one run.
class Sizes {
 public:
  /// `values` has one value for each symbol, in the order of their creation.
  Sizes(const Symbols& symbols, std::span<const int64_t> values);

  int64_t operator()(Dim dim) const;
  bool holds(const Guard& guard) const;
  /// The first guard that does not hold, as text.
  std::optional<std::string> failed_guard() const;

 private:
  const Symbols* symbols_;
  std::vector<int64_t> atoms_;
};

}  // namespace reprise
