// Choosing how to compute a product.
#include "kernels/contract.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reprise {
namespace {

constexpr int64_t kFewest = 8;  ///< up to this many rows or columns, a tile would be mostly padding
constexpr size_t kMostSchedules = 3;
constexpr int64_t kMostPartialSums = 4 << 20;

/// What is assumed of a dynamic size that the choice does not depend on.
int64_t typical(Dim size) {
  return size.is_constant() ? size.hint() : std::max<int64_t>(size.range().low, 128);
}

int64_t outputs_of(const ProductSize& size) {
  return element_count(std::array{size.batch, size.rows, size.columns});
}

/// The sizes to plan for, smallest first. They do not depend on the run being compiled.
std::vector<ProductSize> samples_of(const Node& product) {
  const Dim batch = reprise::product(part(product.shape, 0, -2));
  const int64_t depth = typical(product.inputs[0]->dim(-1));
  const ProductSize usual{std::max<int64_t>(batch.range().low, 1), typical(product.dim(-2)),
                          typical(product.dim(-1)), depth};
  if (product.count().is_constant()) return {usual};
  const bool by_rows = !product.dim(-2).is_constant();
  const bool by_columns = !by_rows && !product.dim(-1).is_constant();
  const int64_t least = std::max<int64_t>((by_rows      ? product.dim(-2)
                                           : by_columns ? product.dim(-1)
                                                        : batch)
                                              .range()
                                              .low,
                                          1);
  std::vector<ProductSize> samples;
  for (int64_t extent = least;
       samples.size() < 4 || (outputs_of(samples.back()) < (32 << 20) && extent < (least << 14));
       extent *= 2) {
    ProductSize& size = samples.emplace_back(usual);
    (by_rows ? size.rows : by_columns ? size.columns : size.batch) = extent;
  }
  return samples;
}

std::vector<Tile> candidates(const Job& job) {
  const Dim depth = job.anchor->inputs[0]->dim(-1);
  std::vector<Tile> tiles;
  for (Tile tile : job.target.tuning.tiles) {
    if (!tile.fits(job.target.limits)) continue;
    tiles.push_back(tile);
    const int64_t steps = depth.is_constant() ? ceil_divide(depth.hint(), tile.depth) : 0;
    for (const int splits : {2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      tile.splits = splits;
      if (steps >= int64_t{2} * splits) tiles.push_back(tile);
    }
  }
  return tiles;
}

bool has_room_to_split(const Job& job, const Tile& tile, int64_t outputs) {
  return tile.splits == 1 ||
         outputs <= std::min(kMostPartialSums, job.target.limits.binding_bytes / 4) / tile.splits;
}

/// Picks the few tiles that together serve all the samples best, and the range of sizes for each.
void add_tiled_schedules(const Job& job, const std::vector<ProductSize>& samples, Kernel& kernel) {
  const std::vector<Tile> tiles = candidates(job);
  const bool open_ended = !kernel.measure.is_constant();
  std::vector<std::vector<double>> costs(tiles.size());
  for (size_t t = 0; t < tiles.size(); ++t) {
    for (const ProductSize& size : samples) {
      const bool last = open_ended && &size == &samples.back();
      const bool possible = has_room_to_split(job, tiles[t], last ? INT64_MAX : outputs_of(size));
      costs[t].push_back(possible ? std::log(tiled_cycles(job.target.tuning, tiles[t], size))
                                  : 1e6);
    }
  }
  std::vector<size_t> picked(kMostSchedules - kernel.schedules.size(), 0);
  const auto best_for = [&](size_t sample) {
    return *std::ranges::min_element(picked, {}, [&](size_t t) { return costs[t][sample]; });
  };
  const auto total = [&] {
    double sum = 0;
    for (size_t sample = 0; sample < samples.size(); ++sample)
      sum += costs[best_for(sample)][sample];
    return sum;
  };
  for (size_t turn = 0; turn < 2 * picked.size(); ++turn) {
    size_t& place = picked[turn % picked.size()];
    std::pair best(total(), place);
    for (place = 0; place < tiles.size(); ++place) best = std::min(best, {total(), place});
    place = best.second;
  }
  std::map<size_t, size_t> schedule_of;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    const auto [known, is_new] = schedule_of.emplace(best_for(sample), kernel.schedules.size());
    if (is_new) kernel.schedules.push_back(tiled_product(job, tiles[known->first]));
    kernel.choices.push_back(
        {sample + 1 == samples.size() ? INT64_MAX : outputs_of(samples[sample]), known->second});
  }
}

}  // namespace

Factor::Factor(const Job& job, bool left)
    : tensor(job.anchor->inputs[left ? 0 : 1]),
      is_left(left),
      extent(job.anchor->dim(left ? -2 : -1)),
      depth(tensor->dim(left ? -1 : -2)),
      along_k(left == runs_along(job, tensor, -1, -2)) {}

Value Factor::read(Emitter& e, const Index& batch, const Lane& outer, const Lane& k) const {
  const Index index =
      joined(batch, is_left ? Index{outer.index, k.index} : Index{k.index, outer.index});
  return select(k.inside, e.read(tensor, index).low, zero());
}

shader::Type Factor::type() const {
  return is_float(tensor->type) ? shader::Type::f32 : shader::Type::u32;
}

Value multiply_add(Value a, Value b, Value sum) {
  if (sum.type() == shader::Type::f32) return fma(a, b, sum);
  return sum + compute(shader::Op::dot_bytes, a, b);
}

Kernel contract_kernel(const Job& job) {
  const Node& product = *job.anchor;
  const Dim depth = product.inputs[0]->dim(-1);
  Kernel kernel{.measure = product.count(), .flops = product.count() * depth * 2};
  if (auto tile = job.target.tuning.forced) {
    const bool may_split = depth.is_constant() && kernel.measure.is_constant() &&
                           has_room_to_split(job, *tile, kernel.measure.hint());
    tile->splits =
        may_split ? std::min<int>(tile->splits, ceil_divide(depth.hint(), tile->depth)) : 1;
    kernel.schedules = {tiled_product(job, *tile)};
    return kernel;
  }
  for (const bool few_rows : {true, false}) {
    if (provably_at_most(product.dim(few_rows ? -2 : -1), kFewest)) {
      kernel.schedules = {matrix_vector_product(job, few_rows)};
      return kernel;
    }
  }
  kernel.choices.clear();
  std::vector<ProductSize> samples = samples_of(product);
  if (samples[0].rows <= kFewest) {
    kernel.schedules = {matrix_vector_product(job, true)};
    ProductSize few = samples[0];
    few.rows = kFewest;
    kernel.choices = {{outputs_of(few), 0}};
    std::erase_if(samples, [&](const ProductSize& size) {
      return size.rows <= kFewest && &size != &samples.back();
    });
  }
  add_tiled_schedules(job, samples, kernel);
  return kernel;
}

}  // namespace reprise
