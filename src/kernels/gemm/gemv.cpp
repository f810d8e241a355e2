// GEMV, for a few vectors. Each invocation takes blocks of four by four from the matrix, so its
// loads are vec4s whichever axis is contiguous.
#include "kernels/gemm/gemv.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kernels/codegen/team.h"

namespace reprise {
namespace {

constexpr int kThreads = 128;

/// How many invocations share K: enough to fill the device, if K is long enough.
int choose_team(const Job& job, const Factor& matrix) {
  const int64_t k_vec4s = matrix.depth.is_constant() ? ceil_divide(matrix.depth.hint(), 4) : 64;
  const int64_t blocks =
      product(part(job.root->shape, 0, -2)).range().low * ceil_divide(matrix.extent.range().low, 4);
  const int64_t to_fill =
      ceil_divide(int64_t{1024} * job.target.tuning.cores, std::max<int64_t>(blocks, 1));
  return power_of_two(std::min(k_vec4s, std::max<int64_t>(to_fill, matrix.along_k ? 8 : 1)), 1, 64);
}

}  // namespace

std::vector<Tensor> products_of(const Job& job) {
  return job.sibling_matmul ? std::vector{job.anchor, job.sibling_matmul} : std::vector{job.anchor};
}

void measure_norm(Emitter& e, const Job& job) {
  if (!job.norm) return;
  const Tensor x = job.norm->inputs[0];
  const int64_t width = x->dim(-1).constant();
  const int threads = e.k.threads();
  Team team(e.k, threads, true);
  const auto mean_of = [&](const std::function<Value(Value)>& term) {
    const shader::Variable sum = e.k.variable("statistic", 0.0);
    const auto add = [&](Value vec4) {
      for (const MaskedIndex& lane : e.at.masked4(vec4, width, int64_t{4} * threads)) {
        const Value value = e.read(x, joined(Index(x->rank() - 1, 0), {lane.index})).low;
        sum.set(sum.get() + select(lane.inside, term(value), 0.0));
      }
    };
    const int64_t vec4s = ceil_divide(width, 4);
    if (job.target.tuning.unroll && vec4s <= int64_t{8} * threads) {
      for (int first = 0; first < vec4s; first += threads) add(e.k.local_index() + first);
    } else {
      e.k.loop("vector_index", e.k.local_index(), vec4s, threads, add);
    }
    const auto plus = [](const auto& a, const auto& b) { return Team::Words{a[0] + b[0]}; };
    return team.combine({sum.get()}, plus)[0] / static_cast<double>(width);
  };
  const Value mean =
      job.norm->as<prim::Normalize>().centred ? mean_of([](Value x) { return x; }) : Value(0.0);
  const Value variance = mean_of([&](Value x) { return (x - mean) * (x - mean); });
  e.set_norm(mean,
             named("scale", 1.0 / compute(shader::Op::sqrt,
                                          variance + job.norm->as<prim::Normalize>().epsilon)));
}

Schedule gemv(const Job& job, bool few_rows) {
  if (auto quantized = few_rows ? quantized_vector_product(job) : std::nullopt) return *quantized;
  const Factor vectors(job, few_rows);
  const Factor matrix(job, !few_rows);
  // A sibling matmul is a second matrix for the one vector. It takes the place of a second vector.
  Factor sibling_matmul = matrix;
  if (job.sibling_matmul) sibling_matmul.tensor = job.sibling_matmul[prim::MatMul::kRight];
  const int count = vectors.extent.is_constant() ? static_cast<int>(vectors.extent.hint()) : 4;
  Emitter e(job, kThreads);
  const Team team(e.k, choose_team(job, matrix), matrix.along_k);
  const int span = team.teams() * 4;

  const Shape grid = joined(part(job.root->shape, 0, -2),
                            {ceil_divide(vectors.extent, count), ceil_divide(matrix.extent, span)});
  const Index cell = unflatten(e.group(product(grid)), grid);
  const Index batch = part(cell, 0, -2);
  const Value first_vector = e.at.value(cell[cell.size() - 2]) * count;
  const Value first_vec4 = e.at.value(cell.back()) * team.teams();

  std::vector<shader::Variable> sums;
  const int lines = job.sibling_matmul ? 2 : count;
  sums.reserve(static_cast<size_t>(lines) * 4);
  measure_norm(e, job);
  for (int i = 0; i < lines * 4; ++i) sums.push_back(e.k.variable("sum", matrix.zero()));
  const MaskedIndex4 outer = e.at.masked4(first_vec4 + team.team(), matrix.extent, span);
  e.k.loop("vector_index", team.member(), e.at.value(ceil_divide(matrix.depth, 4)), team.size(),
           [&](Value vec4) {
             for (const MaskedIndex& k : e.at.masked4(vec4, matrix.depth, 4)) {
               for (int i = 0; i < lines * 4; ++i) {
                 const Value x = vectors.read(
                     e, batch, e.at.masked(first_vector + i / 4 % count, vectors.extent, count), k);
                 const Value weight =
                     (i < 4 ? matrix : sibling_matmul).read(e, batch, outer[i % 4], k);
                 sums[i].set(multiply_add(x, weight, sums[i].get()));
               }
             }
           });

  // Each result is summed over the team by one invocation.
  const int results = lines * span;
  const shader::Array partial =
      e.k.shared("partial", matrix.type(), int64_t{results} * team.size());
  for (int i = 0; i < lines * 4; ++i) {
    partial.store(team.member() * results + team.team() * 4 + (i / 4 * span + i % 4),
                  sums[i].get());
  }
  e.k.barrier();
  e.k.loop("result", e.k.local_index(), count * span, kThreads, [&](Value result) {
    const auto total_of = [&](Value place) {
      Value sum = partial.load(place);
      for (int member = 1; member < team.size(); ++member)
        sum = sum + partial.load(place + member * results);
      return sum;
    };
    const Value total = total_of(result);
    if (job.sibling_matmul) e.set_sibling_sum(total_of(result + span));
    const MaskedIndex vector = e.at.masked(first_vector + result / span, vectors.extent, count);
    const MaskedIndex place = e.at.masked(first_vec4 * 4 + result % span, matrix.extent, span);
    const MaskedIndex& row = few_rows ? vector : place;
    e.write(joined(batch, {row.index}), {few_rows ? &place : &vector, 1}, {&total, 1}, row.inside);
    e.flush();
  });
  return {{e.launch("matvec", cat(count, 'x', span, '/', team.size()), 0.5)}};
}

}  // namespace reprise
