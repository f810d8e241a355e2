// Dims against plain integers. A random expression is built twice: as a Dim, and as its value at
// each of some points.
#include "shape/dim.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "shape/shape.h"
#include "shape/symbols.h"
#include "support.h"

namespace reprise::test {
namespace {

constexpr size_t kPoints = 24;
constexpr int kSeeds = 150;
constexpr std::array<Range, 3> kSymbolRanges{{{1, 6}, {1, INT32_MAX}, {-5, 5}}};

struct Point {
  std::vector<int64_t> symbols;
  std::vector<int64_t> indices;
};

struct Expression {
  Dim dim;
  std::array<int64_t, kPoints> values{};
};

int64_t floored(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

int64_t value_at(Dim dim, const Point& point);

int64_t value_at(const Atom& atom, const Point& point) {
  if (atom.kind == Atom::Kind::symbol) return point.symbols[atom.number];
  if (atom.kind == Atom::Kind::index) return point.indices[atom.number];
  const int64_t a = value_at(atom.a, point);
  const int64_t b = value_at(atom.b, point);
  if (atom.kind == Atom::Kind::min) return std::min(a, b);
  if (atom.kind == Atom::Kind::max) return std::max(a, b);
  EXPECT_FALSE(atom.a.has_index() && a < 0) << "the device would divide a negative index";
  return atom.kind == Atom::Kind::divide ? floored(a, b) : a - floored(a, b) * b;
}

int64_t value_at(Dim dim, const Point& point) {
  int64_t total = 0;
  for (const Term& term : dim.terms()) {
    int64_t value = term.coefficient;
    for (const Atom* factor : term.factors) value *= value_at(*factor, point);
    total += value;
  }
  return total;
}

/// Expressions over three symbols and, if asked for, three indices. Point 0 holds the hints.
class Expressions {
 public:
  Expressions(int seed, bool with_indices) : random(seed) {
    for (size_t p = 0; p < kPoints; ++p) {
      Point& point = points[p];
      for (const Range range : kSymbolRanges)
        point.symbols.push_back(random.between(range.low, std::min<int64_t>(range.high, 7)));
      for (const int64_t extent : {point.symbols[0], point.symbols[1] * 4, int64_t{4}})
        point.indices.push_back(p == 0 ? 0 : random.between(0, extent - 1));
    }
    for (size_t i = 0; i < kSymbolRanges.size(); ++i)
      add_leaf(symbols.symbol(points[0].symbols[i], kSymbolRanges[i]));
    const Dim s0 = all[0].dim;
    const Dim s1 = all[1].dim;
    if (with_indices) {
      for (const Dim index : axis_variables(symbols, {s0, s1 * 4, 4})) add_leaf(index);
    }
    for (const int64_t number : {-3, 1, 2, 4, 12}) add_leaf(number);
    for (const Dim divisor : Shape{2, 3, 4, 8, 12, s0, s1, s1 * 4, s0 * s1, s0 + 1, s0 + s1})
      divisors_.push_back(leaf(divisor));
    for (int i = 0; i < 40; ++i) grow();
  }

  Random random;
  Symbols symbols;
  std::array<Point, kPoints> points;
  std::vector<Expression> all;

 private:
  Expression leaf(Dim dim) const {
    Expression made{dim};
    for (size_t p = 0; p < kPoints; ++p) made.values[p] = value_at(dim, points[p]);
    return made;
  }
  void add_leaf(Dim dim) { all.push_back(leaf(dim)); }

  void grow() {
    enum Operation : uint8_t { add, subtract, multiply, least, most, divide, modulo };
    const auto operation = random.among(
        std::array{add, add, subtract, multiply, multiply, least, most, divide, divide, modulo});
    const Expression a = random.among(all);
    const Expression b = random.among(operation >= divide ? divisors_ : all);
    if (operation >= divide && a.dim.has_index() && std::ranges::min(a.values) < 0) return;
    Expression made;
    for (size_t p = 0; p < kPoints; ++p) {
      const int64_t x = a.values[p];
      const int64_t y = b.values[p];
      const int64_t quotient = operation >= divide ? floored(x, y) : 0;
      made.values[p] = std::array{x + y,          x - y,    x * y,           std::min(x, y),
                                  std::max(x, y), quotient, x - quotient * y}[operation];
      if (std::abs(made.values[p]) > 100000) return;
    }
    made.dim = operation == add        ? a.dim + b.dim
               : operation == subtract ? a.dim - b.dim
               : operation == multiply ? a.dim * b.dim
               : operation == least    ? min(a.dim, b.dim)
               : operation == most     ? max(a.dim, b.dim)
               : operation == divide   ? a.dim / b.dim
                                       : a.dim % b.dim;
    if (made.dim.terms().size() <= 8) all.push_back(made);
  }

  std::vector<Expression> divisors_;
};

TEST(Dim, KeepsItsValueAndStaysInItsRange) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Expressions made(seed, true);
    for (const auto& [dim, values] : made.all) {
      SCOPED_TRACE("seed " + std::to_string(seed) + ": " + to_string(dim));
      ASSERT_EQ(dim.hint(), values[0]);
      ASSERT_LE(dim.range().low, std::ranges::min(values));
      ASSERT_GE(dim.range().high, std::ranges::max(values));
      for (size_t p = 0; p < kPoints; ++p) ASSERT_EQ(value_at(dim, made.points[p]), values[p]);
    }
  }
}

TEST(Dim, SubstitutionAndSizesGiveTheValue) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Expressions made(seed, true);
    const size_t p = made.random.between(1, kPoints - 1);
    for (const auto& [dim, values] : made.all) {
      const Dim size = at(dim, shape_of(made.points[p].indices));
      ASSERT_EQ(Sizes(made.symbols, made.points[p].symbols)(size), values[p])
          << "seed " << seed << ": " << to_string(dim);
    }
  }
}

TEST(Dim, WhatIsProvedHolds) {
  int proofs = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Expressions made(seed, true);
    for (const Expression& a : made.all) {
      const Expression b = made.random.among(made.all);
      if (!provably_at_most(a.dim, b.dim)) continue;
      ++proofs;
      for (size_t p = 0; p < kPoints; ++p) {
        ASSERT_LE(a.values[p], b.values[p])
            << "seed " << seed << ": " << to_string(a.dim) << " <= " << to_string(b.dim);
      }
    }
  }
  EXPECT_GT(proofs, kSeeds);
}

TEST(Dim, RecombiningKeepsTheValue) {
  int changed = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Expressions made(seed, true);
    for (const auto& [dim, values] : made.all) {
      if (!dim.has_index() || std::ranges::min(values) < 0) continue;
      // One time in two the parts do not add up to the whole.
      const int64_t step = made.random.between(2, 6);
      const int64_t scale = step + made.random.between(0, 1);
      const Dim parts = dim / step * scale + dim % step;
      const Dim whole = recombine(parts);
      changed += whole != parts ? 1 : 0;
      for (size_t p = 0; p < kPoints; ++p) {
        ASSERT_EQ(value_at(whole, made.points[p]), values[p] / step * scale + values[p] % step)
            << "seed " << seed << ": " << to_string(parts);
      }
    }
  }
  EXPECT_GT(changed, kSeeds);
}

TEST(Dim, EqualPolynomialsHaveOneForm) {
  Symbols symbols;
  const Dim a = symbols.symbol(3, {0, 100});
  const Dim b = symbols.symbol(5, {1, 100});
  EXPECT_TRUE((a + b) * (a - b) == a * a - b * b);
  EXPECT_TRUE((a * b * 12) / (b * 4) == a * 3);
  EXPECT_TRUE(provably_multiple(a * 8 + 4, 4));
  EXPECT_FALSE(provably_multiple(a * 8 + 4, 8));
}

TEST(Dim, FlatteningAndUnflatteningCancel) {
  Symbols symbols;
  const Shape shape{symbols.symbol(3, {1, 100}), symbols.symbol(5, {1, 100}), 12};
  const Index index = axis_variables(symbols, shape);
  EXPECT_TRUE(unflatten(flatten(index, shape), shape) == index);
  const Dim offset = symbols.index(0, product(shape));
  EXPECT_EQ(to_string(flatten(unflatten(offset, shape), shape)), "i0");
}

TEST(Dim, RangesSaturateInsteadOfWrapping) {
  Symbols symbols;
  const Dim huge = symbols.symbol(2, {0, INT64_MAX >> 8});
  EXPECT_EQ((huge * huge + 1).range().high, INT64_MAX);
  EXPECT_EQ((1 - huge * huge).range().low, INT64_MIN);
  EXPECT_FALSE(provably_at_most(huge * huge, INT64_MAX - 1));
  EXPECT_TRUE(min(huge, INT64_MAX) == huge);
}

TEST(Guards, PassOnlyWhereEveryAnswerStillHolds) {
  int passed = 0;
  int failed = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Expressions made(seed, false);
    std::array<bool, kPoints> answers_hold{};
    answers_hold.fill(true);
    for (const bool asks_equal : {true, false}) {
      const Expression a = made.random.among(made.all);
      const Expression b = made.random.among(made.all);
      const bool answer =
          asks_equal ? made.symbols.equal(a.dim, b.dim) : made.symbols.at_most(a.dim, b.dim);
      for (size_t p = 0; p < kPoints; ++p) {
        const bool truth = asks_equal ? a.values[p] == b.values[p] : a.values[p] <= b.values[p];
        answers_hold[p] = answers_hold[p] && truth == answer;
      }
    }
    ASSERT_TRUE(answers_hold[0]) << "seed " << seed;
    for (size_t p = 0; p < kPoints; ++p) {
      const bool passes = !Sizes(made.symbols, made.points[p].symbols).failed_guard();
      ASSERT_EQ(passes, answers_hold[p]) << "seed " << seed << ", point " << p;
      ++(passes ? passed : failed);
      if (!passes) continue;
      const Expression any = made.random.among(made.all);
      ASSERT_EQ(value_at(made.symbols.resolve(any.dim), made.points[p]), any.values[p]);
    }
  }
  EXPECT_GT(passed, 2 * kSeeds);
  EXPECT_GT(failed, 2 * kSeeds);
}

TEST(Guards, AProofNeedsNoneAndAFixedValueIsExact) {
  Symbols symbols;
  const Dim size = symbols.symbol(5, {1, 100});
  EXPECT_TRUE(symbols.at_most(size, size * 2));
  EXPECT_TRUE(symbols.guards().empty());
  EXPECT_EQ(Sizes(symbols, std::array<int64_t, 1>{101}).failed_guard(), "1 <= s0 <= 100");
  EXPECT_EQ(symbols.fix(size + 1), 6);
  EXPECT_EQ(Sizes(symbols, std::array<int64_t, 1>{6}).failed_guard(), "s0+1 == 6");
  EXPECT_TRUE(symbols.resolve(size) == 5);
}

}  // namespace
}  // namespace reprise::test
