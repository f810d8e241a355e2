// GEMV with a block-quantised matrix. A workgroup keeps a stretch of the vector in shared memory.
// Its teams go along a few rows each, in units as long as a vec4 of packed words.
#include <algorithm>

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
  int threads;
  int members;  ///< invocations that share K
  int rows;     ///< of each matrix, for each team
  int stretch;  ///< in units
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
        span_(b_.threads / b_.members * b_.rows),
        member_(named("member", e_.k.local_index() % b_.members)),
        team_(named("team", e_.k.local_index() / b_.members)) {}

  Launch build() {
    // The vectors are neighbours in the grid, so that all but one find the matrix in a cache.
    const Node& node = *job_.anchor;
    const Shape grid =
        joined(part(node.shape, 0, -2), {ceil_divide(node.dim(-1), span_), node.dim(-2)});
    const Index cell = unflatten(e_.group(product(grid)), grid);
    batch_ = part(cell, 0, -2);
    first_row_ = named("first_row", e_.at.value(cell[cell.size() - 2]) * span_);
    vector_ = cell.back();
    stretch_ = e_.k.shared("vector", shader::Type::f32, int64_t{4} * b_.stretch * pitch());
    for (size_t i = 0; i < matrices_.size() * b_.rows; ++i)
      sums_.push_back(e_.k.variable("sum", 0.0));

    // The matrix is asked for first, so that it is on its way while the vector is prepared.
    for (const Value value : fetch(0)) held_.push_back(e_.k.variable("packed", value));
    if (units_ <= b_.stretch) {
      // So are the norm's weights: only their loads are left of reading the vector early.
      for (int first = 0; is_unrolled() && first < vec4s(); first += b_.threads)
        read_vector(e_.k.local_index() + first);
      e_.measure_prologue({&vector_, 1});
      multiply_stretch(0);
    } else {
      e_.measure_prologue({&vector_, 1});
      e_.k.loop("stretch", 0, units_, b_.stretch, [&](Value first) {
        multiply_stretch(first);
        e_.k.barrier();
      });
    }
    write();
    return e_.launch("matvec", cat('q', bits_of(matrices_[0]), ' ', span_, '/', b_.members), 0.125);
  }

 private:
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
    for (size_t line = 0; line < sums_.size(); ++line) {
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
  Vec4 read_vector(Value vec4) {
    const Tensor x = job_.anchor[prim::MatMul::kLeft];
    const MaskedIndex4 lanes = e_.at.masked4(vec4, x->dim(-1), int64_t{4} * vec4s());
    Vec4 values;
    for (size_t i = 0; i < 4; ++i)
      values[i] =
          select(lanes[i].inside, e_.read(x, joined(batch_, {vector_, lanes[i].index})).low, 0.0);
    return values;
  }

  void multiply_stretch(Value first_unit) {
    const int per_unit = unit_ / 4;
    const auto copy = [&](Value vec4) {
      stretch_.store_vec4(vec4 + vec4 / per_unit, read_vector(first_unit * per_unit + vec4));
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

  void multiply_unit(Value unit, const std::vector<Value>& next) {
    std::vector<Value> x;
    for (int vec4 = 0; vec4 < unit_ / 4; ++vec4)
      std::ranges::copy(stretch_.load_vec4(unit * pitch() + vec4), std::back_inserter(x));
    size_t taken = 0;
    // What is the same in every unit stays a literal.
    const auto take = [&] {
      const size_t i = taken++;
      return i < next.size() && next[i].is_literal() ? next[i] : held_[i].get();
    };
    for (size_t line = 0; line < sums_.size(); ++line) {
      const Tensor matrix = matrices_[line / b_.rows];
      const Vec4 words{take(), take(), take(), take()};
      for (int first = 0; first < unit_; first += block_of(matrix)) {
        const Value scale = take();
        const Value zero = take();
        Value dot = 0.0;
        for (int i = first; i < first + block_of(matrix); ++i) {
          const int bit = i * bits_of(matrix);
          dot = fma(centred_level(*matrix, words[bit / 32], bit % 32, zero), x[i], dot);
        }
        sums_[line].set(fma(dot, scale, sums_[line].get()));
      }
    }
  }

  void write() {
    const int pitch = b_.members | 1;
    const Partials partial(e_.k, "partial", shader::Type::f32,
                           std::ssize(matrices_) * span_ * pitch, {b_.members, pitch});
    for (size_t i = 0; i < sums_.size(); ++i) {
      const Value line = team_ * b_.rows + (i / b_.rows * span_ + i % b_.rows);
      partial.store(line, member_, Words{sums_[i].get()});
    }
    e_.k.barrier();
    e_.k.loop("result", e_.k.local_index(), span_, b_.threads, [&](Value result) {
      Words totals(matrices_.size());
      for (size_t i = 0; i < totals.size(); ++i) totals[i] = partial.sum(result + i * span_)[0];
      const MaskedIndex column = e_.at.masked(first_row_ + result, job_.anchor->dim(-1), span_);
      for (size_t i = 1; i < totals.size(); ++i) e_.provide(job_.fused.siblings[i - 1], totals[i]);
      e_.write(joined(batch_, {vector_}), {&column, 1}, {totals.data(), 1});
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
  Dim vector_;
  shader::Array stretch_;
  std::vector<shader::Variable> held_;  ///< what `fetch` gave for the unit that is next
  std::vector<shader::Variable> sums_;
};

Blocking choose_blocking(const Job& job, const std::vector<Tensor>& matrices) {
  const DeviceDescription& device = job.target.device;
  const int64_t units = units_of(matrices[0]);
  const int unit = unit_of(matrices[0]);
  const int products = static_cast<int>(matrices.size());
  const int lines = std::max(products, 2);  // of an invocation, in all the matrices together
  Blocking b{device.unroll ? job.target.wide_group() : 64, 0, lines / products};
  // Small teams share a vector among more rows. They grow only to give every core enough to do.
  const int64_t teams = product(part(job.anchor->shape, 0, -2)).range().low *
                        ceil_divide(matrices[0]->dim(-2).constant(), b.rows);
  const int64_t to_fill = ceil_divide(device.saturation().dequantizing_threads, teams);
  b.members = power_of_two(std::min(units, std::max<int64_t>(to_fill, 8)), 4, 64);
  // The sums and the norm's statistics take a few words of each invocation.
  const int64_t bytes = std::min(job.target.limits.workgroup_bytes, 48 << 10) -
                        b.threads * (8 * lines + kStatisticsBytes);
  const int64_t room = bytes / (int64_t{4} * (unit + 4));
  while (b.members > room) b.members /= 2;
  // The stretches are of one length, which both the teams and the copying take in whole steps.
  const int64_t step = std::max(b.members, b.threads * 4 / unit);
  const int64_t stretches = ceil_divide(units, std::max(room / step, int64_t{1}) * step);
  b.stretch = static_cast<int>(round_up(ceil_divide(units, stretches), step));
  return b;
}

}  // namespace

std::optional<Schedule> quantized_vector_product(const Job& job) {
  std::vector<Tensor> matrices;
  for (const Tensor product : products_of(job)) {
    const Tensor matrix = matrices.emplace_back(packed_matrix(job, product));
    if (!matrix || bits_of(matrix) != bits_of(matrices[0])) {
      return std::nullopt;
    }
  }
  return Schedule{{QuantizedVector(job, matrices, choose_blocking(job, matrices)).build()}};
}

}  // namespace reprise
