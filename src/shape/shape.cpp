#include "shape/shape.h"

#include <algorithm>

#include "shape/symbols.h"

namespace reprise {

Shape lightened(Shape shape) {
  constexpr size_t kMostTerms = 64;
  size_t terms = 1;
  for (Dim& size : shape) {
    size = lightened(size);
    if (size.is_constant()) continue;
    if (terms * size.polynomial()->terms.size() > kMostTerms) size = alias_of(size);
    terms *= size.polynomial()->terms.size();
  }
  return shape;
}

Dim product(std::span<const Dim> dims) {
  Dim total = 1;
  for (const Dim dim : dims) total = total * dim;
  return total;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

std::vector<int64_t> hints(const Shape& shape) {
  std::vector<int64_t> sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), &Dim::hint);
  return sizes;
}

Shape shape_of(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

int64_t element_count(std::span<const int64_t> sizes) {
  constexpr int64_t kCeiling = INT64_MAX >> 8;
  int64_t total = 1;
  for (const int64_t size : sizes) {
    if (size <= 0) return 0;
    total = total > kCeiling / size ? kCeiling : total * size;
  }
  return total;
}

Shape part(const Shape& dims, int64_t first, int64_t last) {
  const int64_t rank = std::ssize(dims);
  first = std::clamp<int64_t>(first < 0 ? first + rank : first, 0, rank);
  last = std::clamp<int64_t>(last < 0 ? last + rank : last, first, rank);
  return {dims.begin() + first, dims.begin() + last};
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Dim flatten(const Index& index, const Shape& shape) {
  Dim offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return recombine(offset);
}

Index unflatten(Dim offset, const Shape& shape) {
  Index index(shape.size());
  // The outermost axis that has more than one position takes what is left, with no remainder.
  size_t outermost = 0;
  while (outermost + 1 < shape.size() && shape[outermost] == 1) ++outermost;
  for (size_t axis = shape.size(); axis-- > outermost + 1;) {
    index[axis] = offset % shape[axis];
    offset = offset / shape[axis];
  }
  if (!shape.empty()) index[outermost] = offset;
  return index;
}

Index axis_variables(Symbols& symbols, const Shape& shape) {
  Index index;
  for (const Dim size : shape) index.push_back(symbols.index(static_cast<int>(index.size()), size));
  return index;
}

Dim at(Dim expression, const Index& index) {
  if (!expression.has_index()) return expression;
  return substitute(expression, [&](const Atom& atom) {
    return atom.kind == Atom::Kind::index ? index.at(atom.number) : dim_of(atom);
  });
}

}  // namespace reprise
