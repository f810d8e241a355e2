// GEMV with a block-quantised matrix. A workgroup keeps a stretch of up to four vectors in shared
// memory. Its teams go along a few rows each, in units as long as a vec4 of packed words, and
// dequantise a weight once for all the vectors.
#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "ir/quantized_weight.h"
#include "kernels/codegen/team.h"
#include "kernels/gemm/gemv.h"

namespace reprise {
namespace {

using shader::Vec4;

using prim::Dequantize;

/// The `quantized_weight` that `product` multiplies by, if this kernel can read it.
Tensor packed_matrix(const Job& job, Tensor product) {
  const Tensor matrix = product[prim::MatMul::kRight];
  const Tensor packed = quantized_weight(matrix);
  const bool fits = packed && !job.format_of(matrix) && !job.format_of(packed) &&
                    provably_multiple(packed[Dequantize::kWords]->dim(-1), 4);
  return fits ? packed : Tensor();
}

int bits_of(Tensor matrix) { return matrix->as<Dequantize>().bits; }

struct Blocking {
  int vectors;
  int threads;
  int members;  ///< invocations that share K
  int rows;     ///< of each matrix, for each team
  int stretch;  ///< in units

  int span() const { return threads / members * rows; }
  /// The words of one member's partial sums for a row.
  int cell() const { return vectors == 1 ? 1 : 4; }
  int64_t partial_words(int64_t products) const {
    return products * span() * (members | 1) * cell();
  }
};

int unit_of(Tensor matrix) { return 128 / bits_of(matrix); }
int64_t units_of(Tensor matrix) { return ceil_divide(matrix->dim(-1).constant(), unit_of(matrix)); }

class QuantizedVector {
 public:
  QuantizedVector(const Job& job, std::vector<Tensor> matrices, const Blocking& blocking)
      : job_(job),
        matrices_(std::move(matrices)),
        b_(blocking),
        e_(job, b_.threads),
        unit_(unit_of(matrices_[0])),
        units_(units_of(matrices_[0])),
        span_(b_.span()),
        member_(named("member", e_.k.local_index() % b_.members)),
        team_(named("team", e_.k.local_index() / b_.members)) {}

  Launch build() {
    // Groups of vectors are neighbours in the grid, so that all but one find the matrix in a cache.
    const Node& node = *job_.anchor;
    const Shape grid = joined(part(node.shape, 0, -2), {ceil_divide(node.dim(-1), span_),
                                                        ceil_divide(node.dim(-2), b_.vectors)});
    const Index cell = unflatten(e_.group(product(grid)), grid);
    batch_ = part(cell, 0, -2);
    first_row_ = named("first_row", e_.at.value(cell[cell.size() - 2]) * span_);
    vector_group_ = cell.back();
    for (int i = 0; i < b_.vectors; ++i) vectors_.push_back(vector_at(i).index);
    const int64_t shared_sums = b_.vectors > 1 ? b_.partial_words(std::ssize(matrices_)) : 0;
    stretch_ = e_.k.shared("vector", shader::Type::f32,
                           std::max(int64_t{4} * b_.vectors * b_.stretch * pitch(), shared_sums));
    for (size_t i = 0; i < lines() * b_.vectors; ++i) sums_.push_back(e_.k.variable("sum", 0.0));

    // The matrix is asked for first, so that it is on its way while the vector is prepared.
    for (const Value value : fetch(0)) held_.push_back(e_.k.variable("packed", value));
    if (units_ <= b_.stretch) {
      // So are the norm's weights: only their loads are left of reading the vector early.
      for (int first = 0; is_unrolled() && first < vec4s(); first += b_.threads)
        read_vector(0, e_.k.local_index() + first);
      e_.measure_prologue(vectors_);
      multiply_stretch(0);
    } else {
      e_.measure_prologue(vectors_);
      e_.k.loop("stretch", 0, units_, b_.stretch, [&](Value first) {
        multiply_stretch(first);
        e_.k.barrier();
      });
    }
    write();
    const std::string count = b_.vectors > 1 ? cat(b_.vectors, 'x') : "";
    return e_.launch("matvec", cat('q', bits_of(matrices_[0]), ' ', count, span_, '/', b_.members),
                     0.125);
  }

 private:
  size_t lines() const { return matrices_.size() * b_.rows; }
  MaskedIndex vector_at(Value i) {
    if (b_.vectors == 1) return {vector_group_};
    return e_.at.masked(e_.at.value(vector_group_) * b_.vectors + i, job_.anchor->dim(-2),
                        b_.vectors);
  }
  int vec4s() const { return b_.stretch * unit_ / 4; }
  bool is_unrolled() const { return job_.target.device.unroll && vec4s() <= 8 * b_.threads; }
  /// In vec4s. An odd pitch keeps the units that invocations read together in different banks.
  int pitch() const { return unit_ / 4 + 1; }
  int block_of(Tensor matrix) const {
    return static_cast<int>(std::min<int64_t>(matrix->as<Dequantize>().block.constant(), unit_));
  }

  /// For each row, one unit's words, and then a scale and a zero point for each of its blocks.
  std::vector<Value> fetch(Value first_unit) {
    const Dim unit = e_.at.index(min(first_unit + member_, units_ - 1), units_);
    std::vector<Value> values;
    for (size_t line = 0; line < lines(); ++line) {
      const Tensor matrix = matrices_[line / b_.rows];
      const Dim n =
          e_.at.masked(first_row_ + team_ * b_.rows + line % b_.rows, matrix->dim(-2), span_).index;
      for (int i = 0; i < 4; ++i)
        values.push_back(
            e_.read(matrix[Dequantize::kWords], joined(batch_, {n, unit * 4 + i})).low);
      for (int first = 0; first < unit_; first += block_of(matrix)) {
        const Index at =
            joined(batch_, {n, (unit * unit_ + first) / matrix->as<Dequantize>().block});
        values.push_back(e_.read(matrix[Dequantize::kScales], at).low);
        values.push_back(
            convert(e_.read(matrix[Dequantize::kZeroPoints], at).low, shader::Type::f32));
      }
    }
    return values;
  }

  /// Zeros past the end.
  Vec4 read_vector(int vector, Value vec4) {
    e_.select_row(vector);
    const Tensor x = job_.anchor[prim::MatMul::kLeft];
    const MaskedIndex4 lanes = e_.at.masked4(vec4, x->dim(-1), int64_t{4} * vec4s());
    Vec4 values;
    for (size_t i = 0; i < 4; ++i)
      values[i] = select(lanes[i].inside,
                         e_.read(x, joined(batch_, {vectors_[vector], lanes[i].index})).low, 0.0);
    return values;
  }

  void multiply_stretch(Value first_unit) {
    const int per_unit = unit_ / 4;
    const auto copy = [&](Value vec4) {
      for (int i = 0; i < b_.vectors; ++i) {
        stretch_.store_vec4(vec4 + vec4 / per_unit + i * b_.stretch * pitch(),
                            read_vector(i, first_unit * per_unit + vec4));
      }
    };
    for (int first = 0; is_unrolled() && first < vec4s(); first += b_.threads)
      copy(e_.k.local_index() + first);
    if (!is_unrolled()) e_.k.loop("vector_index", e_.k.local_index(), vec4s(), b_.threads, copy);
    e_.k.barrier();
    e_.k.loop("unit", 0, min(units_ - first_unit, b_.stretch), b_.members, [&](Value unit) {
      const std::vector<Value> next =
          units_ > b_.members ? fetch(first_unit + unit + b_.members) : std::vector<Value>();
      multiply_unit(unit + member_, next);
      for (size_t i = 0; i < next.size(); ++i) held_[i].set(next[i]);
    });
  }

  /// What `fetch` gave for one row's unit.
  struct Packed {
    Vec4 words;
    std::vector<std::pair<Value, Value>> scales_and_zeros;
  };

  std::vector<Packed> held(const std::vector<Value>& next) const {
    size_t taken = 0;
    // What is the same in every unit stays a literal.
    const auto take = [&] {
      const size_t i = taken++;
      return i < next.size() && next[i].is_literal() ? next[i] : held_[i].get();
    };
    std::vector<Packed> all(lines());
    for (size_t line = 0; line < lines(); ++line) {
      all[line].words = {take(), take(), take(), take()};
      for (int first = 0; first < unit_; first += block_of(matrices_[line / b_.rows])) {
        const Value scale = take();
        all[line].scales_and_zeros.emplace_back(scale, take());
      }
    }
    return all;
  }

  void multiply_unit(Value unit, const std::vector<Value>& next) {
    const std::vector<Packed> packed = held(next);
    std::vector<Value> dots(sums_.size(), 0.0);
    std::vector<Vec4> x(b_.vectors);
    for (int k = 0; k < unit_; ++k) {
      for (int i = 0; k % 4 == 0 && i < b_.vectors; ++i)
        x[i] = stretch_.load_vec4(unit * pitch() + (k / 4 + i * b_.stretch * pitch()));
      for (size_t line = 0; line < lines(); ++line) {
        const Tensor matrix = matrices_[line / b_.rows];
        const auto [scale, zero] = packed[line].scales_and_zeros[k / block_of(matrix)];
        const int bit = k * bits_of(matrix);
        const Value level = centred_level(*matrix, packed[line].words[bit / 32], bit % 32, zero);
        for (int i = 0; i < b_.vectors; ++i) {
          const size_t n = line * b_.vectors + i;
          dots[n] = fma(level, x[i][k % 4], dots[n]);
          if ((k + 1) % block_of(matrix) == 0)
            sums_[n].set(fma(std::exchange(dots[n], 0.0), scale, sums_[n].get()));
        }
      }
    }
  }

  /// The sums of several vectors are too many for memory of their own.
  Partials store_sums() {
    const Partials::Layout layout{b_.members, b_.members | 1, 1, b_.cell()};
    const Partials partial = b_.vectors > 1
                                 ? Partials(stretch_, layout)
                                 : Partials(e_.k, "partial", shader::Type::f32,
                                            b_.partial_words(std::ssize(matrices_)), layout);
    if (b_.vectors > 1 && units_ <= b_.stretch) e_.k.barrier();
    for (size_t line = 0; line < lines(); ++line) {
      Words cell(b_.cell(), 0.0);
      for (int i = 0; i < b_.vectors; ++i) cell[i] = sums_[line * b_.vectors + i].get();
      partial.store(team_ * b_.rows + (line / b_.rows * span_ + line % b_.rows), member_, cell);
    }
    e_.k.barrier();
    return partial;
  }

  void write() {
    const Partials partial = store_sums();
    e_.k.loop("result", e_.k.local_index(), span_ * b_.vectors, b_.threads, [&](Value result) {
      const Value own = result % b_.vectors;
      const Value row = result / b_.vectors;
      Words totals(matrices_.size());
      for (size_t i = 0; i < totals.size(); ++i) {
        const Words cell = partial.sum(row + i * span_);
        totals[i] = cell[0];
        for (int j = 1; j < b_.vectors; ++j) totals[i] = select(equal(own, j), cell[j], totals[i]);
      }
      const MaskedIndex vector = vector_at(own);
      const MaskedIndex column = e_.at.masked(first_row_ + row, job_.anchor->dim(-1), span_);
      for (size_t i = 1; i < totals.size(); ++i) e_.provide(job_.fused.siblings[i - 1], totals[i]);
      e_.write(joined(batch_, {vector.index}), {&column, 1}, {totals.data(), 1}, vector.inside);
      e_.flush();
    });
  }

  const Job& job_;
  std::vector<Tensor> matrices_;
  Blocking b_;
  Emitter e_;
  int unit_;  ///< in elements
  int64_t units_;
  int span_;  ///< the rows of a workgroup
  Value member_;
  Value team_;
  Index batch_;
  Value first_row_;
  Dim vector_group_;
  std::vector<Dim> vectors_;
  shader::Array stretch_;
  std::vector<shader::Variable> held_;  ///< what `fetch` gave for the unit that is next
  std::vector<shader::Variable> sums_;
};

Blocking choose_blocking(const Job& job, const std::vector<Tensor>& matrices, int vectors) {
  const DeviceDescription& device = job.target.device;
  const int64_t units = units_of(matrices[0]);
  const int unit = unit_of(matrices[0]);
  const int products = static_cast<int>(matrices.size());
  const int lines = std::max(products, 2);  // of an invocation, in all the matrices together
  const int memory = std::min(job.target.limits.workgroup_bytes, 48 << 10);
  Blocking b{vectors, device.unroll ? job.target.wide_group() : 64, 0, lines / products};
  // The norm's statistics take a few words of each invocation. So do the sums, and the shortest
  // stretch, which is a vec4 of each vector. Padding adds up to a quarter to those two.
  const int statistics = vectors > 1 && !job.fused.prologue ? 0 : vectors * kStatisticsBytes;
  const int each = statistics + 5 * std::max(lines * b.cell(), 4 * vectors);
  while (b.threads > 32 && b.threads * each > memory) b.threads /= 2;
  // Small teams share a vector among more rows. They grow only to give every core enough to do.
  const int64_t teams = product(part(job.anchor->shape, 0, -2)).range().low *
                        ceil_divide(matrices[0]->dim(-2).constant(), b.rows);
  const int64_t to_fill = ceil_divide(device.saturation().dequantizing_threads, teams);
  b.members = power_of_two(std::min(units, std::max<int64_t>(to_fill, 8)), 4, 64);
  const int64_t bytes = memory - b.threads * (statistics + (vectors == 1 ? 8 * lines : 0));
  const int64_t room = bytes / (int64_t{4} * (unit + 4) * vectors);
  while (b.members > room) b.members /= 2;
  // The stretches are of one length, which both the teams and the copying take in whole steps.
  const int64_t step = std::max(b.members, b.threads * 4 / unit);
  const int64_t stretches = ceil_divide(units, std::max(room / step, int64_t{1}) * step);
  b.stretch = static_cast<int>(round_up(ceil_divide(units, stretches), step));
  return b;
}

}  // namespace

std::optional<Schedule> quantized_vector_product(const Job& job, int vectors) {
  std::vector<Tensor> matrices;
  for (const Tensor product : products_of(job)) {
    const Tensor matrix = matrices.emplace_back(packed_matrix(job, product));
    if (!matrix || bits_of(matrix) != bits_of(matrices[0])) {
      return std::nullopt;
    }
  }
  const Blocking blocking = choose_blocking(job, matrices, vectors);
  return Schedule{{QuantizedVector(job, matrices, blocking).build()}};
}

}  // namespace reprise
