#include "kernels/codegen/indexer.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace reprise {
namespace {

/// Smaller numbers are the axis variables of views.
constexpr int kFirstIndex = 1 << 16;

Value apply(Atom::Kind kind, Value a, Value b) {
  if (kind == Atom::Kind::divide) return a / b;
  if (kind == Atom::Kind::modulo) return a % b;
  const shader::Op op = kind == Atom::Kind::min ? shader::Op::min : shader::Op::max;
  return bitcast(compute(op, bitcast(a, shader::Type::i32), bitcast(b, shader::Type::i32)),
                 shader::Type::u32);
}

}  // namespace

std::optional<std::pair<Dim, int>> split_vec4(Dim dim) {
  std::vector<Term> terms = dim.terms();
  int lane = 0;
  for (Term& term : terms) {
    lane = static_cast<int>(floor_modulo(term.coefficient, 4));
    if (lane != 0 && !term.factors.empty()) return std::nullopt;
    term.coefficient = floor_divide(term.coefficient, 4);
  }
  return std::pair(sum_of(std::move(terms)), lane);
}

Dim Indexer::index(Value position, Dim extent) {
  if (position.is_literal()) return position.bits();
  const auto [known, is_new] = indices_.try_emplace({position.id(), extent.hash()});
  if (is_new) {
    known->second = symbols_.index(kFirstIndex + static_cast<int>(positions_.size()), extent);
    positions_.push_back(position);
  }
  return known->second;
}

MaskedIndex Indexer::masked(Value position, Dim extent, int64_t tile) {
  if (provably_multiple(extent, tile)) return {index(position, extent)};
  return {index(min(position, value(extent - 1)), extent), position < value(extent)};
}

MaskedIndex4 Indexer::masked4(Value vec4, Dim extent, int64_t tile) {
  const std::vector<MaskedIndex> four = run(vec4, 4, extent, tile);
  return {four[0], four[1], four[2], four[3]};
}

std::vector<MaskedIndex> Indexer::run(Value first, int count, Dim extent, int64_t tile) {
  std::vector<MaskedIndex> result;
  if (provably_multiple(extent, count)) {
    const MaskedIndex start = masked(first, extent / count, tile / count);
    for (int i = 0; i < count; ++i) result.push_back({start.index * count + i, start.inside});
    return result;
  }
  const int piece = provably_multiple(extent, 4) ? 4 : 1;
  for (int i = 0; i < count / piece; ++i) {
    const std::vector<MaskedIndex> some = run(first * (count / piece) + i, piece, extent, tile);
    result.insert(result.end(), some.begin(), some.end());
  }
  return result;
}

MaskedIndex Indexer::bounded(Dim position, Dim extent) {
  if (provably_at_most(0, position) && provably_at_most(position, extent - 1)) return {position};
  if (provably_at_most(position, -1) || provably_at_most(extent, position)) return {0, false};
  if (const auto vec4 = split_vec4(position); vec4 && provably_multiple(extent, 4)) {
    const MaskedIndex first = bounded(vec4->first, extent / 4);
    return {first.index * 4 + vec4->second, first.inside};
  }
  // A negative position has wrapped to a large one.
  const Value inside = named("inside", value(position) < value(extent));
  return {index(select(inside, value(position), 0), extent), inside};
}

Value Indexer::value(const Atom& atom, Computed& computed) {
  if (atom.kind == Atom::Kind::index) return positions_.at(atom.number - kFirstIndex);
  if (const auto known = computed.find(&atom); known != computed.end()) return known->second;
  const Value a = value(atom.a, computed);
  const Value b = value(atom.b, computed);
  return computed.emplace(&atom, apply(atom.kind, a, b)).first->second;
}

Value Indexer::variable_parameter(Dim initial) {
  parameters_.push_back(initial);
  first_shared_ = std::ssize(parameters_);
  return k_.parameter(static_cast<int>(first_shared_) - 1);
}

Value Indexer::constant_parameter(int key, Value literal) {
  const auto [known, is_new] = constants_.try_emplace(key, static_cast<int>(parameters_.size()));
  if (is_new) parameters_.emplace_back(int64_t{literal.bits()});
  return bitcast(k_.parameter(known->second), literal.type());
}

Value Indexer::value(Dim dim) {
  Computed computed;
  return value(dim, computed);
}

Value Indexer::value(Dim dim, Computed& computed) {
  if (dim.is_constant()) return dim.hint();
  if (!dim.has_index()) {
    const auto number = std::find(parameters_.begin() + first_shared_, parameters_.end(), dim) -
                        parameters_.begin();
    if (number == std::ssize(parameters_)) parameters_.push_back(dim);
    return k_.parameter(static_cast<int>(number));
  }
  // Each product of indices is scaled by one size, which the host works out.
  std::vector<std::pair<std::vector<const Atom*>, Dim>> scaled;
  for (Term term : dim.terms()) {
    std::vector<const Atom*> indices;
    std::ranges::copy_if(term.factors, std::back_inserter(indices), &Atom::has_index);
    std::erase_if(term.factors, [](const Atom* atom) { return atom->has_index; });
    auto group =
        std::ranges::find_if(scaled, [&](const auto& known) { return known.first == indices; });
    if (group == scaled.end()) group = scaled.emplace(scaled.end(), indices, 0);
    group->second = group->second + sum_of({term});
  }
  std::vector<Value> terms;
  Value constant = 0;
  for (const auto& [indices, scale] : scaled) {
    Value term = value(scale);
    for (const Atom* atom : indices) term = value(*atom, computed) * term;
    if (indices.empty()) {
      constant = term;
    } else {
      terms.push_back(term);
    }
  }
  std::ranges::sort(terms, {}, [&](Value term) { return std::pair(k_.depth(term), term.id()); });
  Value total = 0;
  for (const Value term : terms) total = total + term;
  const bool negative = constant.is_literal() && constant.bits() > INT32_MAX;
  return negative ? total - (0 - constant) : total + constant;
}

}  // namespace reprise
