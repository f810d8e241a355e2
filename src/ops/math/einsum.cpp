// Einsum, as matrix products of its operands from left to right.
#include <algorithm>
#include <utility>

#include "base/contains.h"
#include "base/parse.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// A letter's code, or a negative number for an axis of the ellipsis, counted from its end.
using Labels = std::vector<int>;

int axis_of(const Labels& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The labels that are in `others`, or with `wanted` false those that are not.
Labels among(Labels labels, const Labels& others, bool wanted = true) {
  std::erase_if(labels, [&](int label) { return contains(others, label) != wanted; });
  return labels;
}

/// An ellipsis in `text` stands for `spare` axes.
Labels parse(std::string_view text, int spare) {
  const size_t dots = text.find("...");
  Labels labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      labels = labels + axes_between(-spare, 0);
      i += 2;
      continue;
    }
    const char letter = text[i];
    require((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'),
            "the equation's term '", text, "' is not letters and at most one ellipsis");
    labels.push_back(letter);
  }
  return labels;
}

/// A tensor with a different label on each axis.
struct Factor {
  Tensor x;
  Labels labels;

  Shape sizes(const Labels& wanted) const {
    Shape shape;
    for (const int label : wanted)
      shape.push_back(contains(labels, label) ? x->dim(axis_of(labels, label)) : 1);
    return shape;
  }

  /// With the axes of `order`, which has size 1 for those that this lacks.
  Tensor arranged(const Labels& order) const {
    std::vector<int> axes;
    for (const int label : among(order, labels)) axes.push_back(axis_of(labels, label));
    return reshape(transpose(x, axes), sizes(order));
  }

  Factor summed_except(const Labels& needed) const {
    std::vector<int> axes;
    for (const int label : among(labels, needed, false)) axes.push_back(axis_of(labels, label));
    if (axes.empty()) return *this;
    return {squeeze(reduce(Reduction::sum, widen(x), axes), axes), among(labels, needed)};
  }
};

/// Takes the diagonal of the axes that share a label.
Factor factor_of(Tensor x, const Labels& labels) {
  Symbols& symbols = x->graph->symbols();
  Labels distinct;
  Shape shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (!contains(distinct, labels[axis])) {
      distinct.push_back(labels[axis]);
      shape.push_back(x->dim(axis));
    }
    require(symbols.equal(shape[axis_of(distinct, labels[axis])], x->dim(axis)),
            "the axes of a diagonal differ in size");
  }
  const Index at = axis_variables(symbols, shape);
  Index index;
  for (const int label : labels) index.push_back(at[axis_of(distinct, label)]);
  return {view(x, shape, index), distinct};
}

/// The product, summed over every label that is not `needed`.
Factor contracted(Factor a, Factor b, const Labels& needed) {
  a = a.summed_except(needed + b.labels);
  b = b.summed_except(needed + a.labels);
  if (a.x->type != b.x->type) {
    a.x = widen(a.x);
    b.x = widen(b.x);
  }
  const Labels shared = among(a.labels, b.labels);
  const Labels batch = among(shared, needed);
  const Labels inner = among(shared, needed, false);
  const Labels rows = among(a.labels, shared, false);
  const Labels columns = among(b.labels, shared, false);
  const Labels all = batch + rows + columns;
  if (inner.empty()) return {a.arranged(all) * b.arranged(all), all};

  const Shape depth = broadcast_shapes(a.x->graph->symbols(), a.sizes(inner), b.sizes(inner));
  const auto matrices = [&](const Factor& factor, const Labels& outer) {
    const Tensor x = broadcast_to(factor.arranged(batch + outer + inner),
                                  joined(factor.sizes(batch + outer), depth));
    return reshape(x, joined(factor.sizes(batch), {product(factor.sizes(outer)), product(depth)}));
  };
  const Tensor result = matmul(matrices(a, rows), move_axis(matrices(b, columns), -1, -2));
  const Shape shape = joined(joined(part(result->shape, 0, -2), a.sizes(rows)), b.sizes(columns));
  return {reshape(result, shape), all};
}

/// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
Labels implicit_result(Labels all, int spare) {
  std::ranges::sort(all);
  Labels result = axes_between(-spare, 0);
  std::ranges::copy_if(all, std::back_inserter(result),
                       [&](int label) { return label > 0 && std::ranges::count(all, label) == 1; });
  return result;
}

Tensor einsum(Context& c) {
  std::string equation = c.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  const size_t count = c.inputs().size();
  require(std::cmp_equal(std::ranges::count(terms, ',') + 1, count), "the equation '", equation,
          "' does not have ", count, " terms");
  std::vector<Factor> factors;
  Labels all;
  int most_spare = 0;
  for (size_t i = 0; i < count; ++i) {
    const std::string_view term = take_until(terms, ',');
    const int spare = c[i]->rank() - static_cast<int>(parse(term, 0).size());
    const Labels labels = parse(term, spare);
    require(std::ssize(labels) == c[i]->rank(), "the term '", term, "' does not fit input ", i);
    most_spare = std::max(most_spare, spare);
    all = all + labels;
    // One product keeps its sums in f32 by itself. Anything more stores results on the way.
    factors.push_back(factor_of(count > 2 ? widen(c[i]) : c[i], labels));
  }
  const Labels result = arrow == std::string::npos ? implicit_result(all, most_spare)
                                                   : parse(equation.substr(arrow + 2), most_spare);
  for (const int label : result) {
    require(contains(all, label) && std::ranges::count(result, label) == 1, "the result of '",
            equation, "' repeats a letter, or has one that no input has");
  }
  Factor total = factors[0];
  for (size_t i = 1; i < count; ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < count; ++later) needed = needed + factors[later].labels;
    total = contracted(total, factors[i], needed);
  }
  return cast(total.summed_except(result).arranged(result), c[0]->type);
}

}  // namespace

void add_einsum_operators(OperatorTable& table) {
  table.add("Einsum", 12, einsum).reads("equation");
}

}  // namespace reprise
