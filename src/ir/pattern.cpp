#include "ir/pattern.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/text.h"
#include "ir/build.h"

namespace reprise::pattern {

struct Term {
  /// What its parts are matched with.
  enum class Parts : uint8_t { operands, operands_in_any_order, alternatives, behind_casts };

  std::string wanted;
  Pattern::Test test;  ///< may be empty
  std::vector<Pattern> parts;
  Parts kind = Parts::operands;
};

/// Backtracks: `rest` matches what is left of the whole pattern, and may refuse a choice.
class Matcher {
 public:
  Match run(const Pattern& pattern, Tensor root) {
    if (match(pattern, root, [] { return true; })) {
      result_.matched_ = true;
      result_.bindings_ = std::move(bound_);
    }
    return std::move(result_);
  }

 private:
  using Rest = std::function<bool()>;

  bool match(const Pattern& pattern, Tensor x, const Rest& rest) {
    const Term& term = *pattern.term_;
    const auto known = std::ranges::find(bound_, &term, &Match::Bindings::value_type::first);
    if (known != bound_.end()) return known->second == x ? rest() : miss(term, x);
    if (term.test && !term.test(x)) return miss(term, x);
    bound_.emplace_back(&term, x);
    if (match_parts(term, x, rest)) return true;
    bound_.pop_back();
    return false;
  }

  bool match_parts(const Term& term, Tensor x, const Rest& rest) {
    switch (term.kind) {
      case Term::Parts::behind_casts:
        return match(term.parts[0], through_casts(x), rest);
      case Term::Parts::alternatives:
        return std::ranges::any_of(term.parts,
                                   [&](const Pattern& each) { return match(each, x, rest); });
      case Term::Parts::operands_in_any_order:
        return match_each(term.parts, x->inputs, rest) ||
               match_each(term.parts, std::array{x->inputs[1], x->inputs[0]}, rest);
      default:
        return match_each(term.parts, x->inputs, rest);
    }
  }

  bool match_each(std::span<const Pattern> parts, std::span<const Tensor> tensors,
                  const Rest& rest) {
    if (parts.empty()) return rest();
    return match(parts[0], tensors[0],
                 [&] { return match_each(parts.subspan(1), tensors.subspan(1), rest); });
  }

  bool miss(const Term& term, Tensor x) {
    if (bound_.size() > result_.bindings_.size()) {
      result_.bindings_ = bound_;
      result_.wanted_ = &term;
      result_.found_ = x;
    }
    return false;
  }

  Match::Bindings bound_;
  Match result_;
};

Pattern::Pattern(Term term) : term_(std::make_shared<Term>(std::move(term))) {}

Match Pattern::match(Tensor root) const { return Matcher().run(*this, root); }

Pattern Pattern::where(std::string wanted, Test test) const {
  Term term = *term_;
  term.wanted = std::move(wanted);
  term.test = [first = term_->test, second = std::move(test)](Tensor x) {
    return (!first || first(x)) && second(x);
  };
  return Pattern(std::move(term));
}

Tensor Match::operator[](const Pattern& part) const {
  const auto found = std::ranges::find(bindings_, part.term_.get(), &Bindings::value_type::first);
  return found == bindings_.end() ? Tensor() : found->second;
}

std::optional<std::string> Match::near_miss(const Pattern& landmark) const {
  if (matched_ || !(*this)[landmark]) return std::nullopt;
  const bool is_number = found_->is(Primitive::fill) && is_float(found_->type);
  return cat("it has ",
             is_number ? cat(static_cast<float>(found_->fill_value().real)) : label(found_),
             " in place of ", wanted_->wanted);
}

Pattern any(std::string name) { return Pattern({std::move(name)}); }

Pattern scalar() {
  return Pattern({"a constant scalar", [](Tensor x) { return x->is(Primitive::fill); }});
}

Pattern exactly(double value) {
  return Pattern({cat(value), [value](Tensor x) { return is_filled_with(x, value); }});
}

Pattern about(double value) {
  return scalar().where(cat(static_cast<float>(value)), [value](Tensor x) {
    const double tolerance = x->type == DType::f32 ? 1e-6 : 1e-3;
    return std::abs(x->fill_value().real - value) <= tolerance * std::abs(value);
  });
}

Pattern op(ScalarOp op, std::vector<Pattern> operands) {
  const bool commutes = op == ScalarOp::add || op == ScalarOp::multiply;
  return Pattern({to_string(op), [op](Tensor x) { return x->is(op); }, std::move(operands),
                  commutes ? Term::Parts::operands_in_any_order : Term::Parts::operands});
}

Pattern op(Primitive primitive, std::vector<Pattern> operands) {
  const auto test = [primitive, count = operands.size()](Tensor x) {
    return x->is(primitive) && x->inputs.size() == count;
  };
  return Pattern({to_string(primitive), test, std::move(operands)});
}

Pattern reduction(Reduction kind, Pattern operand) {
  return op(Primitive::reduce, {std::move(operand)}).where(cat("a ", kind), [kind](Tensor x) {
    return x->as<prim::Reduce>().reduction == kind;
  });
}

Pattern either(std::vector<Pattern> alternatives) {
  return Pattern({"the same value", {}, std::move(alternatives), Term::Parts::alternatives});
}

Pattern casts(Pattern inner) {
  return Pattern({"the same value", {}, {std::move(inner)}, Term::Parts::behind_casts});
}

}  // namespace reprise::pattern
