// The statistics of a norm that a kernel computes as its prologue.
#pragma once

#include "ir/graph.h"
#include "kernels/codegen/indexer.h"

namespace reprise {

/// An element is normalised to (x - mean) * scale.
struct RowStatistics {
  Value mean = 0.0;
  Value scale = 1.0;
};

/// Gives the element of one of several rows, at a position on the last axis.
using RowReader = std::function<Value(size_t row, Dim position)>;

/// Of `rows` rows of the operand of `norm`. `members` invocations share the work: 1, or the whole
/// workgroup, all of which must then get here.
std::vector<RowStatistics> measure_rows(shader::Builder& k, Indexer& at, const Node& norm,
                                        size_t rows, const RowReader& read, int members,
                                        bool unroll);

/// The workgroup memory that this may take, for each row and each invocation.
constexpr int kStatisticsBytes = 16;

}  // namespace reprise
