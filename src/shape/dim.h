// Dim: an interned symbolic integer with a range. It serves for sizes and for index arithmetic.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace reprise {

class Symbols;
struct Atom;
struct Polynomial;

/// A product of atoms, sorted by id, times a coefficient.
struct Term {
  int64_t coefficient = 0;
  std::vector<const Atom*> factors;
  bool operator==(const Term&) const = default;
};

/// Bounds, both included. INT64_MIN and INT64_MAX stand for no bound.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
};

/// A constant, or a polynomial in normal form that a `Symbols` owns. `==` compares forms: equal
/// forms have equal values, but only `Symbols::equal` can tell that two values differ.
class Dim {
 public:
  Dim(int64_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)
  static Dim of(const Polynomial& polynomial);

  bool is_constant() const { return polynomial_ == nullptr; }
  int64_t constant() const;
  /// The value in the run being compiled, with every index at zero.
  int64_t hint() const { return value_; }
  Range range() const;
  bool has_index() const;
  std::vector<Term> terms() const;
  /// How many terms and atoms it takes to write out, saturating.
  int weight() const;
  /// Null for a constant.
  const Polynomial* polynomial() const { return polynomial_; }
  uint64_t hash() const;

  bool operator==(const Dim&) const = default;

 private:
  int64_t value_;
  const Polynomial* polynomial_ = nullptr;
};

/// The class of values that one Program serves. Zero and -1 mean something else in a shape, and
/// an empty tensor takes different kernels, so each of them stands alone.
Range class_of(int64_t value);

/// Arithmetic that no polynomial can state, such as a float's. The host does it for each run.
/// Each is a static object with a name of its own, by which a saved Program refers to it.
struct Formula {
  /// Defined for every operand. `number` tells the members of a family apart.
  using Apply = int64_t (*)(int64_t a, int64_t b, int number);

  Formula(const char* name, Apply apply, Range (*range)(int64_t) = class_of) noexcept;
  static const Formula& named(std::string_view name);

  const char* name;
  Apply apply;
  /// The results that one Program serves, given the first. Leaving them fails a guard.
  Range (*range)(int64_t first);
  const Formula* earlier;  ///< in the list of all
};

struct Atom {
  enum class Kind : uint8_t {
    symbol,  ///< a size or a value that is read from the inputs at each run
    index,   ///< a position from 0 to `a` - 1
    divide,
    modulo,
    min,
    max,
    alias,     ///< the size `a`, whose form nothing looks into
    computed,  ///< `formula` of `a` and `b`
  };
  Kind kind;
  int number = 0;  ///< which symbol, index or member of a formula
  const Formula* formula = nullptr;
  Dim a;
  Dim b;
  Range range;
  int64_t hint = 0;
  bool has_index = false;
  int id = 0;
  int slot = -1;  ///< its place among the values of `Sizes`, unless it has an index
  Symbols* owner = nullptr;
};

struct Polynomial {
  std::vector<Term> terms;
  Range range;
  int64_t hint = 0;
  bool has_index = false;
  Symbols* owner = nullptr;
  int weight = 0;
  /// Kept once found. A quotient and a remainder share their dividend, so a chain of views would
  /// otherwise be walked once for each path through it.
  mutable std::optional<Dim> upper_bound;
};

/// Above what the sizes of real models come to. It bounds the work and the recursion on one form.
constexpr int kHeaviestDim = 256;

/// An atom that stands for `size`, unless that is as light already. Less can be proved of it, so
/// more is guarded.
Dim alias_of(Dim size);
/// `dim`, or an alias of it if it is too heavy.
Dim lightened(Dim dim);

Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator-(Dim a);
Dim operator*(Dim a, Dim b);
/// Division rounds down. The divisor is positive, and a dividend with an index is not negative.
Dim operator/(Dim a, Dim b);
Dim operator%(Dim a, Dim b);
Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);
Dim ceil_divide(Dim a, Dim b);
/// Neither operand has an index.
Dim computed(const Formula& formula, Dim a, Dim b = 0, int number = 0);
/// Whether a coefficient is beyond 32 bits, so that arithmetic on `dim` could wrap unseen.
bool is_huge(Dim dim);

Dim sum_of(std::vector<Term> terms);
Dim dim_of(const Atom& atom);

/// Whether `a` <= `b` follows from the ranges alone.
bool provably_at_most(Dim a, Dim b);
inline bool provably_multiple(Dim a, int64_t factor) { return a % factor == 0; }

/// Replaces every symbol and index by what `leaf` returns for it, and simplifies.
Dim substitute(Dim dim, const std::function<Dim(const Atom&)>& leaf);

/// Turns `b * (a / b) + a % b` back into `a`, wherever it is part of the sum.
Dim recombine(Dim dim);

std::string to_string(Dim dim);
std::string to_string(const Atom& atom);

}  // namespace reprise
