// A small language in which a pass states what it looks for:
//
//     const Pattern x = any("x");
//     const Pattern gated = x * op(ScalarOp::tanh, {x});
//     if (const Match found = gated.match(node)) use(found[x]);
//
// A pattern that is used twice matches the same tensor both times. Sums and products match in
// either order.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace reprise::pattern {

class Match;
struct Term;

class Pattern {
 public:
  using Test = std::function<bool(Tensor)>;

  explicit Pattern(Term term);
  Match match(Tensor root) const;
  /// The same, for tensors that also pass `test`. `wanted` says what those are, as "a scalar".
  Pattern where(std::string wanted, Test test) const;

 private:
  friend class Match;
  friend class Matcher;
  std::shared_ptr<const Term> term_;
};

class Match {
 public:
  explicit operator bool() const { return matched_; }
  /// What a part of the pattern matched. Null if that part is an alternative that was not taken.
  Tensor operator[](const Pattern& part) const;
  /// After a failure: if some attempt had matched `landmark`, what stopped the one that got
  /// furthest.
  std::optional<std::string> near_miss(const Pattern& landmark) const;

 private:
  friend class Matcher;
  using Bindings = std::vector<std::pair<const Term*, Tensor>>;

  bool matched_ = false;
  Bindings bindings_;  ///< after a failure, those of the attempt that got furthest
  const Term* wanted_ = nullptr;
  Tensor found_;
};

Pattern any(std::string name);
/// A fill.
Pattern scalar();
Pattern exactly(double value);
/// A fill of `value`, as closely as its type can say it.
Pattern about(double value);
Pattern op(ScalarOp op, std::vector<Pattern> operands);
Pattern op(Primitive primitive, std::vector<Pattern> operands);
Pattern reduction(Reduction kind, Pattern operand);
/// The first of these that lets the whole pattern match.
Pattern either(std::vector<Pattern> alternatives);
/// `inner`, behind any casts from one float to another.
Pattern casts(Pattern inner);

inline Pattern operator+(const Pattern& a, const Pattern& b) { return op(ScalarOp::add, {a, b}); }
inline Pattern operator-(const Pattern& a, const Pattern& b) {
  return op(ScalarOp::subtract, {a, b});
}
inline Pattern operator*(const Pattern& a, const Pattern& b) {
  return op(ScalarOp::multiply, {a, b});
}
inline Pattern operator/(const Pattern& a, const Pattern& b) {
  return op(ScalarOp::divide, {a, b});
}

}  // namespace reprise::pattern
