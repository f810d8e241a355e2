// Choosing how to compute a GEMM: the tile, split-K, or a GEMV.
#include "kernels/gemm/gemm.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/platform.h"
#include "ir/quantized_weight.h"
#include "kernels/codegen/matrix_tile.h"
#include "kernels/gemm/byte_blocks.h"

namespace reprise {
namespace {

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
  const int64_t depth = typical(product[prim::MatMul::kLeft]->dim(-1));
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

Schedule schedule_for(const Job& job, const Tile& tile) {
  // Only Vulkan reaches matrix units, so the WebAssembly is spared their kernels.
  Launch products =
      !kIsWeb && tile.matrix ? cooperative_matrix_gemm(job, tile) : tiled_gemm(job, tile);
  if (tile.splits == 1) return {{std::move(products)}};
  return {{std::move(products), sum_splits(job, tile.splits)}, job.root->count() * tile.splits};
}

bool may_be_f16(const Job& job) {
  const Tensor left = job.anchor[prim::MatMul::kLeft];
  const Tensor right = job.anchor[prim::MatMul::kRight];
  // The left operand of quantised weights has their scales' type in the model.
  return may_be_halves(job, right) && (quantized_weight(right) || may_be_halves(job, left));
}

/// What the matrix unit would take the operands as.
MatrixType matrix_type(const Job& job) {
  if (!is_float(job.anchor->type)) return MatrixType::i8;
  return may_be_f16(job) ? MatrixType::f16 : MatrixType::bf16;
}

/// K, in what a tile's `depth` counts.
Dim tiled_depth(const Job& job) {
  return job.anchor[prim::MatMul::kLeft]->dim(-1) / (multiplies_byte_blocks(job) ? 4 : 1);
}

bool suits(const Job& job, const Tile& tile) {
  if (multiplies_byte_blocks(job) && !suits_byte_blocks(tile, job.target.limits)) return false;
  if (tile.matrix && job.anchor->as<prim::MatMul>().ieee) return false;
  // Only the kernel for matrix units checks its operands.
  return tile.fits(job.target.limits) &&
         (tile.matrix ? tile.matrix == matrix_type(job) : !checks_range(*job.anchor));
}

/// Each split needs a step of K to itself.
int64_t most_splits(const Job& job, const Tile& tile) {
  const Dim depth = tiled_depth(job);
  return depth.is_constant() ? std::max<int64_t>(ceil_divide(depth.hint(), tile.depth), 1) : 1;
}

/// Whether `winner` was measured on this product, at any value of its dynamic sizes.
bool applies(const Winner& winner, const Job& job) {
  const Node& node = *job.anchor;
  const auto may_be = [](Dim size, int64_t value) { return !size.is_constant() || size == value; };
  const Dim depth = node[prim::MatMul::kLeft]->dim(-1);
  // An f32 product that may now be rounded was perhaps measured when it could not be.
  const bool outdated =
      (winner.type == DType::f32 || !winner.met_matrices) && !winner.tile.matrix && may_be_f16(job);
  return winner.type == node[prim::MatMul::kLeft]->type && suits(job, winner.tile) && !outdated &&
         may_be(product(part(node.shape, 0, -2)), winner.size.batch) &&
         may_be(node.dim(-2), winner.size.rows) && may_be(node.dim(-1), winner.size.columns) &&
         may_be(depth, winner.size.depth) && winner.tile.splits <= most_splits(job, winner.tile);
}

/// For each sample, the measured tile of the sizes that it stands for, if there is one.
std::vector<std::optional<Tile>> measured_tiles(const Job& job,
                                                const std::vector<ProductSize>& samples) {
  std::vector<std::optional<Tile>> tiles(samples.size());
  for (const Winner& winner : job.target.tuning.winners) {
    if (!applies(winner, job)) continue;
    size_t sample = 0;
    while (sample + 1 < samples.size() && outputs_of(samples[sample]) < outputs_of(winner.size))
      ++sample;
    if (!tiles[sample]) tiles[sample] = winner.tile;
  }
  return tiles;
}

/// Of the tiles that suit the job, whether the estimates hold for this one.
bool is_candidate(const Job& job, const Tile& tile) {
  const Tensor left = job.anchor[prim::MatMul::kLeft];
  if (tile.matrix == MatrixType::bf16) return !provably_at_most(left->dim(-1), kLongestFullSum);
  // A tall tile is for few columns, and has only the registers to fetch whole octets of halves.
  return tile.rows <= 128 ||
         (provably_at_most(job.anchor->dim(-1), tile.columns) &&
          type_in_model(left) == DType::f16 && provably_multiple(left->dim(-1), 8));
}

std::vector<Tile> candidates(const Job& job) {
  std::vector<Tile> tiles;
  // Only bf16x3 may lose to a scalar tile.
  const auto is_faster = [&](const Tile& tile) {
    return tile.matrix && tile.matrix != MatrixType::bf16 && suits(job, tile);
  };
  const bool only_matrices = std::ranges::any_of(job.target.device.tiles, is_faster);
  for (Tile tile : job.target.device.tiles) {
    if ((only_matrices && !tile.matrix) || !suits(job, tile) || !is_candidate(job, tile)) continue;
    tiles.push_back(tile);

    for (const int splits : {2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      tile.splits = splits;
      if (most_splits(job, tile) >= int64_t{2} * splits) tiles.push_back(tile);
    }
  }
  return tiles;
}

/// Of a product whose partial sums fit the scratch tensor.
int64_t most_outputs(const Job& job, const Tile& tile) {
  if (tile.splits == 1) return INT64_MAX;
  return std::min(kMostPartialSums, job.target.limits.binding_bytes / 4) / tile.splits;
}

/// `tile` at every size, with K split as far as the size allows.
void add_forced_schedules(const Job& job, Tile tile, Kernel& kernel) {
  tile.splits = static_cast<int>(std::min<int64_t>(tile.splits, most_splits(job, tile)));
  const int64_t most = most_outputs(job, tile);
  if (kernel.measure.range().low <= most) kernel.schedules = {schedule_for(job, tile)};
  tile.splits = 1;
  if (kernel.measure.range().high > most) kernel.schedules.push_back(schedule_for(job, tile));
  kernel.choices = {{most, 0}, {INT64_MAX, kernel.schedules.size() - 1}};
}

/// Those for a few rows count as one. A decoder's products meet every size from a few rows to a
/// long prompt, and have only a few shapes to compile.
size_t most_schedules(const Job& job) {
  return quantized_weight(job.anchor[prim::MatMul::kRight]) ? 6 : 3;
}

/// Picks the few tiles that together serve all the samples best, and the range of sizes for each.
void add_tiled_schedules(const Job& job, const std::vector<ProductSize>& samples, Kernel& kernel) {
  // Outweighs any estimate, in the logarithm of cycles.
  constexpr double kMeasuredBonus = 100;
  const std::vector<std::optional<Tile>> measured = measured_tiles(job, samples);
  std::vector<Tile> tiles = candidates(job);
  for (const std::optional<Tile>& tile : measured) {
    if (tile) tiles.push_back(*tile);
  }
  support_only(!tiles.empty(), "the device's workgroups of ", job.target.limits.workgroup_threads,
               " invocations and ", job.target.limits.workgroup_bytes,
               " bytes are too small for a product");
  const bool open_ended = !kernel.measure.is_constant();
  std::vector<std::vector<double>> costs(tiles.size());
  for (size_t t = 0; t < tiles.size(); ++t) {
    for (const ProductSize& size : samples) {
      const bool last = open_ended && &size == &samples.back();
      const bool possible = (last ? INT64_MAX : outputs_of(size)) <= most_outputs(job, tiles[t]);
      const double bonus = measured[costs[t].size()] == tiles[t] ? kMeasuredBonus : 0;
      costs[t].push_back(
          possible ? std::log(tiled_cycles(job.target.device, tiles[t], size)) - bonus : 1e6);
    }
  }
  std::vector<size_t> picked(most_schedules(job) - (kernel.schedules.empty() ? 0 : 1), 0);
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
    if (is_new) kernel.schedules.push_back(schedule_for(job, tiles[known->first]));
    kernel.choices.push_back(
        {sample + 1 == samples.size() ? INT64_MAX : outputs_of(samples[sample]), known->second});
  }
}

}  // namespace

Factor::Factor(const Job& job, bool left)
    : tensor(job.anchor[left ? prim::MatMul::kLeft : prim::MatMul::kRight]),
      is_left(left),
      extent(job.anchor->dim(left ? -2 : -1)),
      depth(tensor->dim(left ? -1 : -2)),
      along_k(left == runs_along(job, tensor, -1, -2)) {}

Value Factor::read(Emitter& e, const Index& batch, const MaskedIndex& outer,
                   const MaskedIndex& k) const {
  const Index index =
      joined(batch, is_left ? Index{outer.index, k.index} : Index{k.index, outer.index});
  return select(k.inside, e.read(tensor, index).low, zero());
}

// Where steps divide K they stay apart in the index, and a convolution finds its tap once a step.
std::vector<MaskedIndex> Factor::k_run(Emitter& e, Dim step, int step_depth, Value first,
                                       int count) const {
  if (!provably_multiple(depth, step_depth))
    return e.at.run(e.at.value(step) * (step_depth / count) + first, count, depth, step_depth);
  std::vector<MaskedIndex> lanes = e.at.run(first, count, step_depth, step_depth);
  for (MaskedIndex& lane : lanes) lane.index = step * step_depth + lane.index;
  return lanes;
}

shader::Type Factor::type() const {
  return is_float(tensor->type) ? shader::Type::f32 : shader::Type::u32;
}

Value multiply_add(Value a, Value b, Value sum) {
  if (sum.type() == shader::Type::f32) return fma(a, b, sum);
  return sum + compute(shader::Op::dot_bytes, a, b);
}

TilePlace place_tile(Emitter& e, const Job& job, const Tile& tile) {
  const Node& node = *job.anchor;
  const Shape grid =
      joined(joined({tile.splits}, part(job.root->shape, 0, -2)),
             {ceil_divide(node.dim(-2), tile.rows), ceil_divide(node.dim(-1), tile.columns)});
  const Index cell = unflatten(e.group(product(grid)), grid);
  const Dim steps = ceil_divide(tiled_depth(job), tile.depth);
  return {part(cell, 1, -2),
          named("first_row", e.at.value(cell[cell.size() - 2]) * tile.rows),
          named("first_column", e.at.value(cell.back()) * tile.columns),
          cell[0],
          steps,
          e.at.value(cell[0] * steps / tile.splits),
          e.at.value((cell[0] + 1) * steps / tile.splits),
          steps != tile.splits};
}

Kernel gemm_kernel(const Job& job) {
  const Node& product = *job.anchor;
  const Dim depth = product[prim::MatMul::kLeft]->dim(-1);
  Kernel kernel{.measure = product.count(),
                .flops = product.count() * depth * 2 * (1 + std::ssize(job.fused.siblings))};
  std::vector<ProductSize> samples = samples_of(product);
  const int64_t for_each_row = element_count(std::array{samples[0].batch, samples[0].columns});
  if (!job.fused.siblings.empty() || job.fused.prologue) {
    add_gemv_schedules(job, true, for_each_row, kernel);
    return kernel;
  }
  if (const std::optional<Tile>& tile = job.target.tuning.forced; tile && suits(job, *tile)) {
    add_forced_schedules(job, *tile, kernel);
    return kernel;
  }
  if (const bool few_rows = has_few_rows(product);
      few_rows || provably_at_most(product.dim(-1), kFewRows)) {
    add_gemv_schedules(job, few_rows, for_each_row, kernel);
    return kernel;
  }
  kernel.choices.clear();
  if (samples[0].rows <= kFewRows && !checks_range(product)) {
    add_gemv_schedules(job, true, for_each_row, kernel);
    // A quantised matrix is decoded again for every four rows, but only once for a matrix unit.
    const bool is_decoded = quantized_weight(product[prim::MatMul::kRight]) && may_be_f16(job);
    const int64_t most_rows = is_decoded ? kMostVectors : kFewRows;
    kernel.choices.back().up_to = most_rows * for_each_row;
    std::erase_if(samples, [&](const ProductSize& size) {
      return size.rows <= most_rows && &size != &samples.back();
    });
  }
  for (ProductSize& size : samples) size.depth = typical(tiled_depth(job));
  add_tiled_schedules(job, samples, kernel);
  return kernel;
}

}  // namespace reprise
