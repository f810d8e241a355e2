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
      ceil_divide(job.target.device.saturation().streaming_threads, std::max<int64_t>(blocks, 1));
  return power_of_two(std::min(k_vec4s, std::max<int64_t>(to_fill, matrix.along_k ? 8 : 1)), 1, 64);
}

/// How many vectors a workgroup takes. Their partial sums and statistics fit its memory.
int choose_count(const Job& job, const Factor& vectors) {
  const int64_t room = job.target.limits.workgroup_bytes / kThreads;
  const int64_t each =
      16 * std::ssize(products_of(job)) + (job.fused.prologue ? kStatisticsBytes : 0);
  int64_t count = vectors.extent.is_constant() ? vectors.extent.hint() : 4;
  while (count > 1 && count * each > room) count = ceil_divide(count, 2);
  return static_cast<int>(count);
}

Schedule gemv(const Job& job, bool few_rows) {
  const Factor vectors(job, few_rows);
  const Factor matrix(job, !few_rows);
  std::vector<Factor> matrices{matrix};
  for (const Tensor sibling : job.fused.siblings)
    matrices.emplace_back(matrix).tensor = sibling[prim::MatMul::kRight];
  const int count = choose_count(job, vectors);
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
  const int lines = count * static_cast<int>(matrices.size());
  sums.reserve(static_cast<size_t>(lines) * 4);
  const auto vector_at = [&](Value i) {
    return e.at.masked(first_vector + i, vectors.extent, count);
  };
  std::vector<Dim> rows;
  for (int i = 0; job.fused.prologue && i < count; ++i) rows.push_back(vector_at(i).index);
  e.measure_prologue(rows);
  for (int i = 0; i < lines * 4; ++i) sums.push_back(e.k.variable("sum", matrix.zero()));
  const MaskedIndex4 outer = e.at.masked4(first_vec4 + team.team(), matrix.extent, span);
  e.k.loop("vector_index", team.member(), e.at.value(ceil_divide(matrix.depth, 4)), team.size(),
           [&](Value vec4) {
             for (const MaskedIndex& k : e.at.masked4(vec4, matrix.depth, 4)) {
               for (int i = 0; i < lines * 4; ++i) {
                 e.select_row(i / 4 % count);
                 const Value x = vectors.read(e, batch, vector_at(i / 4 % count), k);
                 const Value weight = matrices[i / 4 / count].read(e, batch, outer[i % 4], k);
                 sums[i].set(multiply_add(x, weight, sums[i].get()));
               }
             }
           });

  // Each result is summed over the team by one invocation.
  const int results = lines * span;
  const Partials partial(e.k, "partial", matrix.type(), int64_t{results} * team.size(),
                         {.members = team.size(), .line_pitch = 1, .member_pitch = results});
  for (int i = 0; i < lines * 4; ++i)
    partial.store(team.team() * 4 + (i / 4 * span + i % 4), team.member(), Words{sums[i].get()});
  e.k.barrier();
  e.k.loop("result", e.k.local_index(), count * span, kThreads, [&](Value result) {
    const Value total = partial.sum(result)[0];
    for (int i = 1; i < std::ssize(matrices); ++i)
      e.provide(job.fused.siblings[i - 1], partial.sum(result + i * count * span)[0]);
    const MaskedIndex vector = vector_at(result / span);
    const MaskedIndex place = e.at.masked(first_vec4 * 4 + result % span, matrix.extent, span);
    const MaskedIndex& row = few_rows ? vector : place;
    e.write(joined(batch, {row.index}), {few_rows ? &place : &vector, 1}, {&total, 1}, row.inside);
    e.flush();
  });
  return {{e.launch("matvec", cat(count, 'x', span, '/', team.size()), 0.5)}};
}

/// How many vectors a workgroup takes of a product with a quantised matrix, for each schedule.
std::vector<int> quantized_counts(Dim rows) {
  if (!rows.is_constant()) return {1, 2, kMostVectors};
  const int64_t count = std::max<int64_t>(rows.hint(), 1);
  return {static_cast<int>(ceil_divide(count, ceil_divide(count, kMostVectors)))};
}

}  // namespace

std::vector<Tensor> products_of(const Job& job) {
  std::vector<Tensor> products = job.fused.siblings;
  products.insert(products.begin(), job.anchor);
  return products;
}

void add_gemv_schedules(const Job& job, bool few_rows, int64_t for_each_row, Kernel& kernel) {
  kernel.choices.clear();
  for (const int count : few_rows ? quantized_counts(job.anchor->dim(-2)) : std::vector<int>()) {
    std::optional<Schedule> schedule = quantized_vector_product(job, count);
    if (!schedule) break;
    kernel.choices.push_back({count * for_each_row, kernel.schedules.size()});
    kernel.schedules.push_back(std::move(*schedule));
  }
  if (kernel.schedules.empty()) {
    kernel.schedules = {gemv(job, few_rows)};
    kernel.choices = {{0, 0}};
  }
  kernel.choices.back().up_to = INT64_MAX;
}

}  // namespace reprise
