// Shapes, and positions within them, in row-major order.
#pragma once

#include <span>
#include <vector>

#include "shape/dim.h"

namespace reprise {

using Shape = std::vector<Dim>;
using Index = std::vector<Dim>;

/// No real model comes near this. It bounds the index arithmetic of one view.
constexpr size_t kMaxRank = 16;

/// `shape` with aliases for the sizes that would make it, or its product, too heavy.
Shape lightened(Shape shape);

Dim product(std::span<const Dim> dims);
bool is_static(const Shape& shape);
/// The shape in the run being compiled: what error messages show.
std::vector<int64_t> hints(const Shape& shape);
Shape shape_of(std::span<const int64_t> sizes);
/// The number of elements of a concrete shape, saturating.
int64_t element_count(std::span<const int64_t> sizes);

/// `dims[first:last]`, where negative positions count from the end.
Shape part(const Shape& dims, int64_t first, int64_t last = INT64_MAX);
Shape joined(Shape first, const Shape& second);

Dim flatten(const Index& index, const Shape& shape);
Index unflatten(Dim offset, const Shape& shape);

/// One index variable for each axis, numbered from 0. Views are written in terms of them.
Index axis_variables(Symbols& symbols, const Shape& shape);
/// `expression` with axis variable n replaced by `index[n]`.
Dim at(Dim expression, const Index& index);

}  // namespace reprise
