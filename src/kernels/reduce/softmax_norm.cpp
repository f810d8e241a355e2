// Softmax and the norms: a team takes two statistics of a row, then writes the row.
#include <cfloat>

#include "base/arithmetic.h"
#include "base/error.h"
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/team.h"
#include "shader/math.h"

namespace reprise {
namespace {

using shader::Op;
using shader::Vec4;

/// A static row up to this width is read once, and kept in registers.
constexpr int64_t kWidestKept = 8192;

class Row {
 public:
  Row(Emitter& e, Tensor x, int team_size)
      : e_(e), x_(x), width_(x->dim(-1)), team_(e.k, team_size, true) {
    const Dim rows = product(part(x->shape, 0, -1));
    const Value first = e.at.value(e.group(ceil_divide(rows, team_.teams()))) * team_.teams();
    row_ = e.at.masked(named("row", first + team_.team()), rows, team_.teams());
    index_ = unflatten(row_.index, part(x->shape, 0, -1));
    if (!is_kept(width_)) return;
    for (int64_t vec4 = 0; vec4 * 4 < width_.hint(); vec4 += team_size) {
      kept_.push_back(load(team_.member() + vec4, int64_t{4} * team_size));
    }
  }

  static bool is_kept(Dim width) { return width.is_constant() && width.hint() <= kWidestKept; }

  /// Combines `term` of every element with `op`.
  Value statistic(const char* name, Op op, Value identity,
                  const std::function<Value(Value)>& term) {
    const shader::Variable running = e_.k.variable(name, identity);
    for_each([&](const Piece& piece) {
      Value total = running.get();
      for (size_t i = 0; i < 4; ++i)
        total =
            compute(op, total, select(piece.columns[i].inside, term(piece.values[i]), identity));
      running.set(total);
    });
    return named(name, team_.combine({running.get()}, wordwise(op))[0]);
  }

  void write(const std::function<Value(Value)>& result) {
    for_each([&](Piece piece) {
      for (Value& value : piece.values) value = result(value);
      e_.write(index_, piece.columns, piece.values, row_.inside);
      if (kept_.empty()) e_.flush();
    });
  }

 private:
  struct Piece {
    MaskedIndex4 columns;
    Vec4 values;
  };

  Piece load(Value vec4, int64_t tile) {
    Piece piece{e_.at.masked4(vec4, width_, tile)};
    for (size_t i = 0; i < 4; ++i)
      piece.values[i] = fenced(e_.read(x_, joined(index_, {piece.columns[i].index})).low);
    return piece;
  }

  void for_each(const std::function<void(const Piece&)>& body) {
    for (const Piece& piece : kept_) body(piece);
    if (!kept_.empty()) return;
    e_.k.loop("vector_index", team_.member(), e_.at.value(ceil_divide(width_, 4)), team_.size(),
              [&](Value vec4) { body(load(vec4, 4)); });
  }

  Emitter& e_;
  Tensor x_;
  Dim width_;
  Team team_;
  MaskedIndex row_;
  Index index_;
  std::vector<Piece> kept_;
};

void softmax(Row& row, bool logarithm) {
  // Starting from a finite value makes a row of minus infinities NaN by 0 / 0, and nothing else.
  const Value row_max = row.statistic("max", Op::max, -FLT_MAX, [](Value x) { return x; });
  const Value total =
      row.statistic("total", Op::add, 0.0, [&](Value x) { return exp(x - row_max); });
  const Value scale =
      named("scale", logarithm ? shader::log(total) : shader::exact_divide(1.0, total));
  row.write(
      [&](Value x) { return logarithm ? fenced(x - row_max) - scale : exp(x - row_max) * scale; });
}

void normalize(Row& row, const Node& node, Value width) {
  const auto& norm = node.as<prim::Normalize>();
  const Value mean = norm.centred
                         ? row.statistic("sum", Op::add, 0.0, [](Value x) { return x; }) / width
                         : Value(0.0);
  const Value squares =
      row.statistic("squares", Op::add, 0.0, [&](Value x) { return (x - mean) * (x - mean); });
  const Value scale = named("scale", 1.0 / compute(Op::sqrt, squares / width + norm.epsilon));
  row.write([&](Value x) { return (x - mean) * scale; });
}

}  // namespace

Kernel row_kernel(const Job& job) {
  const Node& node = *job.anchor;
  const Dim width = node.dim(-1);
  const int team = width.is_constant()
                       ? power_of_two(ceil_divide(width.hint(), 12), 1, job.target.wide_group())
                       : 64;
  Emitter e(job, std::max(team, 64));
  Row row(e, node.inputs[0], team);
  if (node.is(Primitive::softmax)) {
    softmax(row, node.as<prim::Softmax>().logarithm);
  } else {
    normalize(row, node, convert(e.at.value(width), shader::Type::f32));
  }
  const std::string variant = cat(Row::is_kept(width) ? "kept/" : "streamed/", team);
  return {.schedules = {{{e.launch(to_string(node.primitive()), variant, 0.6)}}},
          .flops = node.count() * 5};
}

}  // namespace reprise
