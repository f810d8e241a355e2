// The product of a few vectors with a matrix. Each invocation takes blocks of four by four from the
// matrix, so its loads are quads whichever axis is contiguous.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kernels/contract.h"
#include "kernels/team.h"

namespace reprise {
namespace {

constexpr int kThreads = 128;

/// How many invocations share K: enough to fill the device, if K is long enough.
int choose_team(const Job& job, const Factor& matrix) {
  const int64_t k_quads = matrix.depth.is_constant() ? ceil_divide(matrix.depth.hint(), 4) : 64;
  const int64_t blocks =
      product(part(job.root->shape, 0, -2)).range().low * ceil_divide(matrix.extent.range().low, 4);
  const int64_t to_fill =
      ceil_divide(int64_t{1024} * job.target.tuning.cores, std::max<int64_t>(blocks, 1));
  return power_of_two(std::min(k_quads, std::max<int64_t>(to_fill, matrix.along_k ? 8 : 1)), 1, 64);
}

}  // namespace

Schedule matrix_vector_product(const Job& job, bool few_rows) {
  const Factor vectors(job, few_rows);
  const Factor matrix(job, !few_rows);
  const int count = vectors.extent.is_constant() ? static_cast<int>(vectors.extent.hint()) : 4;
  Emitter e(job, kThreads);
  const Team team(e.k, choose_team(job, matrix), matrix.along_k);
  const int span = team.teams() * 4;

  const Shape grid = joined(part(job.root->shape, 0, -2),
                            {ceil_divide(vectors.extent, count), ceil_divide(matrix.extent, span)});
  const Index cell = unflatten(e.group(product(grid)), grid);
  const Index batch = part(cell, 0, -2);
  const Value first_vector = e.at.value(cell[cell.size() - 2]) * count;
  const Value first_quad = e.at.value(cell.back()) * team.teams();

  std::vector<shader::Variable> sums;
  sums.reserve(static_cast<size_t>(count) * 4);
  for (int i = 0; i < count * 4; ++i) sums.push_back(e.k.variable("sum", matrix.zero()));
  const Lanes outer = e.at.lanes(first_quad + team.team(), matrix.extent, span);
  e.k.loop("quad", team.member(), e.at.value(ceil_divide(matrix.depth, 4)), team.size(),
           [&](Value quad) {
             for (const Lane& k : e.at.lanes(quad, matrix.depth, 4)) {
               for (int i = 0; i < count * 4; ++i) {
                 const Value x = vectors.read(
                     e, batch, e.at.lane(first_vector + i / 4, vectors.extent, count), k);
                 const Value weight = matrix.read(e, batch, outer[i % 4], k);
                 sums[i].set(multiply_add(x, weight, sums[i].get()));
               }
             }
           });

  // Each result is summed over the team by one invocation.
  const int results = count * span;
  const shader::Array partial =
      e.k.shared("partial", matrix.type(), int64_t{results} * team.size());
  for (int i = 0; i < count * 4; ++i) {
    partial.store(team.member() * results + team.team() * 4 + (i / 4 * span + i % 4),
                  sums[i].get());
  }
  e.k.barrier();
  e.k.loop("result", e.k.local_index(), results, kThreads, [&](Value result) {
    Value total = partial.load(result);
    for (int member = 1; member < team.size(); ++member)
      total = total + partial.load(result + member * results);
    const Lane vector = e.at.lane(first_vector + result / span, vectors.extent, count);
    const Lane place = e.at.lane(first_quad * 4 + result % span, matrix.extent, span);
    const Lane& row = few_rows ? vector : place;
    e.write(joined(batch, {row.index}), {few_rows ? &place : &vector, 1}, {&total, 1}, row.inside);
    e.flush();
  });
  return {{e.launch("matvec", cat(count, 'x', span, '/', team.size()))}};
}

}  // namespace reprise
