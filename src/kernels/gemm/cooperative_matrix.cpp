// GEMM on cooperative matrices (tensor cores). Operand tiles pass through shared memory, and
// each subgroup keeps a block of sums. Those go back through the same memory to the invocations
// that run the epilogue, since it is not known which invocation holds which element of a matrix.
#include <algorithm>

#include "base/arithmetic.h"
#include "ir/quantized_weight.h"
#include "kernels/codegen/matrix_tile.h"
#include "kernels/codegen/team.h"
#include "kernels/gemm/half_weights.h"
#include "kernels/gemm/mainloop.h"

namespace reprise {
namespace {

using shader::Type;
using shader::Vec4;

/// One operand's tile, in the order that the operand has in device memory.
struct Side {
  Side(const Job& job, const Tile& tile, bool is_left)
      : factor(job, is_left),
        size(is_left ? tile.rows : tile.columns),
        shared_tile{*tile.matrix, tile.depth, size} {
    if (tile.matrix == MatrixType::bf16) factor.tensor = split_or_whole(job, factor.tensor);
    // The bytes of a word are neighbours along K.
    if (tile.matrix == MatrixType::i8) factor.along_k = true;
    if (factor.along_k) std::swap(shared_tile.lines, shared_tile.width);
    // One load brings a vec4 of packed words, and their scale is read once.
    if (const Tensor packed = quantized_weight(factor.tensor);
        packed && factor.along_k && tile.matrix == MatrixType::f16) {
      shared_tile.run =
          longest_run(shared_tile.loader(), tile.threads() * job.target.limits.matrix.subgroup,
                      16 / packed->as<prim::Dequantize>().bits);
    }
  }

  Factor factor;
  int size;
  MatrixTile shared_tile;
  int start = 0;
  Value first;  ///< the tile's first row or column
  Value own;    ///< the subgroup's, within the tile
};

class MatrixProduct {
 public:
  MatrixProduct(const Job& job, const Tile& tile)
      : job_(job),
        unit_(job.target.limits.matrix),
        tile_(tile),
        e_(job, tile.threads() * unit_.subgroup),
        left_(job, tile, true),
        right_(job, tile, false),
        stage_vec4s_(left_.shared_tile.vec4s() + right_.shared_tile.vec4s()) {}

  Launch build() {
    use_matrix_unit(e_, job_.target.limits, *tile_.matrix);
    const TilePlace place = place_tile(e_, job_, tile_);
    const int capacity = job_.target.limits.workgroup_bytes / 16;
    const int stages = place.has_several_steps && 2 * stage_vec4s_ <= capacity ? 2 : 1;
    place_subgroup(place, std::max(stages * stage_vec4s_, tile_.threads() * strip_vec4s()));

    const Mainloop mainloop{
        .stages = stages,
        .wait = Mainloop::Wait::after_prefetch,
        .fetch = [&](Dim step) { return Mainloop::Tiles{fetch(left_, step), fetch(right_, step)}; },
        .store = [&](const Mainloop::Tiles& tiles,
                     Value stage) { store(tiles, stage * stage_vec4s_); },
        .multiply = [&](Value stage) { multiply(stage * stage_vec4s_); },
        .period = promotion_period(place),
        .promote = [&] { promote(); }};
    if (mainloop.period > 0) promoted_ = zero_sums("promoted");
    mainloop.emit(e_, place);
    for (size_t i = 0; i < promoted_.size(); ++i) sums_[i].set(sums_[i].get() + promoted_[i].get());
    if (tile_.splits > 1) e_.write_partial(place.split);
    write();
    return e_.launch("matmul", to_string(tile_), tile_.reads_per_flop());
  }

 private:
  int strips() const { return tile_.thread_rows / unit_.rows; }
  int per_strip() const { return tile_.thread_columns / unit_.columns; }
  int sum_pitch() const { return tile_.thread_columns / 4 + 2; }
  int strip_vec4s() const { return unit_.rows * sum_pitch(); }

  void place_subgroup(const TilePlace& place, int memory_vec4s) {
    batch_ = place.batch;
    memory_vec4s_ = memory_vec4s;
    memory_ = e_.k.shared("tiles", Type::u32, int64_t{4} * memory_vec4s);
    subgroup_ = named("subgroup", e_.k.local_index() / unit_.subgroup);
    const Value team = subgroup_ / tile_.slices;
    const int across = tile_.columns / tile_.thread_columns;
    left_.first = place.first_row;
    left_.own = named("own_row", team / across * tile_.thread_rows);
    right_.first = place.first_column;
    right_.own = named("own_column", team % across * tile_.thread_columns);
    right_.start = left_.shared_tile.vec4s();
    sums_ = zero_sums("sums");
  }

  std::vector<shader::Variable> zero_sums(const char* name) {
    std::vector<shader::Variable> sums;
    sums.reserve(size_t{1} * strips() * per_strip());
    for (int i = 0; i < strips() * per_strip(); ++i) sums.push_back(e_.k.matrix_of_sums(name));
    return sums;
  }

  /// See `kLongestBf16x3Sum`.
  int promotion_period(const TilePlace& place) const {
    const int period = std::max(kLongestBf16x3Sum * tile_.slices / tile_.depth, 1);
    const bool is_short = provably_at_most(place.steps, int64_t{period} * tile_.splits);
    return tile_.matrix == MatrixType::bf16 && !is_short ? period : 0;
  }

  void promote() {
    for (size_t i = 0; i < sums_.size(); ++i) {
      promoted_[i].set(promoted_[i].get() + sums_[i].get());
      sums_[i].set(e_.k.matrix_of_sums("zeros").get());
    }
  }

  std::vector<Vec4> fetch(const Side& side, Dim step) {
    const Factor& factor = side.factor;
    const MatrixTile& shared_tile = side.shared_tile;
    const int per_piece = shared_tile.per_piece();
    const auto positions = [&](Value line, Value run) {
      const std::vector<MaskedIndex> k =
          factor.k_run(e_, step, tile_.depth, factor.along_k ? run : line,
                       factor.along_k ? per_piece * shared_tile.run : 1);
      return std::pair(factor.along_k
                           ? e_.at.run(side.first + line, 1, factor.extent, side.size)
                           : e_.at.run(side.first / 8 + run, 8, factor.extent, side.size),
                       k);
    };
    const auto piece_from = [&](const auto& at, size_t first) {
      const auto& [outer, k] = at;
      std::vector<Value> values(per_piece);
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = factor.read(e_, batch_, outer[i % outer.size()], k[(first + i) % k.size()]);
      return values;
    };
    if (tile_.matrix != MatrixType::f16) {
      return shared_tile.fetch(
          e_, [&](Value line, Value piece) { return piece_from(positions(line, piece), 0); });
    }
    const bool in_halves = dequantizes_in_halves(job_, factor);
    return shared_tile.fetch_runs(e_, [&](Value line, Value run) {
      const auto at = positions(line, run);
      std::vector<Vec4> octets(shared_tile.run);
      for (size_t i = 0; i < octets.size(); ++i) {
        octets[i] = in_halves ? dequantized_octet(e_, factor, batch_, at.first[0], at.second[8 * i])
                              : shared_tile.pack(piece_from(at, 8 * i))[0];
      }
      return octets;
    });
  }

  void store(const Mainloop::Tiles& tiles, Value stage) {
    left_.shared_tile.store(e_, memory_, stage + left_.start, tiles.first);
    right_.shared_tile.store(e_, memory_, stage + right_.start, tiles.second);
  }

  /// The matrix `outer` rows or columns into the subgroup's block, and `k` into its slice.
  MatrixParts operand(const Side& side, Value stage, int outer, int k) {
    const Factor& factor = side.factor;
    const auto at = [&](Value along, Value deep) {
      return factor.along_k ? side.shared_tile.at(along, deep) : side.shared_tile.at(deep, along);
    };
    const Value base =
        at(side.own, subgroup_ % tile_.slices * (tile_.depth / tile_.slices)) + stage;
    return side.shared_tile.load(memory_, factor.is_left ? Type::left_matrix : Type::right_matrix,
                                 base + (at(outer, k) + side.start),
                                 factor.is_left != factor.along_k);
  }

  void multiply(Value stage) {
    for (int k = 0; k < tile_.depth / tile_.slices; k += tile_.unit_depth(unit_)) {
      std::vector<MatrixParts> b(per_strip());
      for (int j = 0; j < per_strip(); ++j) b[j] = operand(right_, stage, j * unit_.columns, k);
      for (int i = 0; i < strips(); ++i) {
        const MatrixParts a = operand(left_, stage, i * unit_.rows, k);
        for (int j = 0; j < per_strip(); ++j) {
          const shader::Variable& sums = sums_[i * per_strip() + j];
          sums.set(multiply_parts(a, b[j], sums.get()));
        }
      }
    }
  }

  Vec4 load_sums(Value vec4) const {
    return tile_.matrix == MatrixType::i8 ? memory_.load_vec4(vec4) : load_reals(memory_, vec4);
  }

  void wait_for_team() { tile_.slices > 1 ? e_.k.barrier() : e_.k.subgroup_barrier(); }

  /// In rounds of as many strips as fit. A strip is one row of a subgroup's matrices.
  void write() {
    const int per_round = std::min(
        strips(), static_cast<int>(std::bit_floor(
                      static_cast<unsigned>(memory_vec4s_ / tile_.threads() / strip_vec4s()))));
    const int region = per_round * strip_vec4s();
    for (int first = 0; first < strips(); first += per_round) {
      first == 0 ? e_.k.barrier() : wait_for_team();
      for (int i = 0; i < per_round * per_strip(); ++i) {
        const int offset = i / per_strip() * strip_vec4s() + i % per_strip() * unit_.columns / 4;
        memory_.store_matrix(subgroup_ * region + offset, sum_pitch(),
                             sums_[first * per_strip() + i].get());
      }
      wait_for_team();
      if (checks_range(*job_.anchor)) check_rows(per_round * unit_.rows, region);
      write_rows(first * unit_.rows, per_round * unit_.rows, region);
    }
  }

  /// How many vec4s start their loads together. A long epilogue would outgrow the instruction
  /// cache.
  int written_together() const {
    constexpr int kMostInstructions = 160;
    return power_of_two(kMostInstructions / std::max(job_.fused.epilogue_cost, 1) / 2, 1, 8);
  }

  /// The subgroups that share a block, one for each slice, add up their sums.
  Vec4 total_of(Value row, Value vec4, int region) const {
    const Value first =
        subgroup_ / tile_.slices * (tile_.slices * region) + row * sum_pitch() + vec4;
    Vec4 total = load_sums(first);
    for (int slice = 1; slice < tile_.slices; ++slice) {
      const Vec4 more = load_sums(first + slice * region);
      for (size_t lane = 0; lane < 4; ++lane) total[lane] = total[lane] + more[lane];
    }
    return total;
  }

  /// A last block of few columns is left out, since all its sums may be small by chance.
  void check_rows(int rows, int region) {
    const int team = tile_.slices * unit_.subgroup;
    const Value first = right_.first + right_.own;
    const Value is_wide = first + kFewRows < e_.at.value(right_.factor.extent);
    const auto shares = [&](Value vec4) {
      const MaskedIndex4 columns =
          e_.at.masked4(first / 4 + vec4, right_.factor.extent, tile_.columns);
      Vec4 values;
      for (size_t i = 0; i < 4; ++i) {
        const Value share =
            e_.read(job_.anchor[prim::MatMul::kShares], joined(batch_, {0, columns[i].index})).low;
        values[i] = select(columns[i].inside, share, 0.0);
      }
      return values;
    };
    e_.k.loop("row", e_.k.local_index() % team, rows, team, [&](Value row) {
      e_.range_check().check_row(
          select(is_wide, tile_.thread_columns / 4, 0),
          [&](Value vec4) { return total_of(row, vec4, region); }, shares);
    });
  }

  void write_rows(int first_row, int rows, int region) {
    const int team = tile_.slices * unit_.subgroup;
    const int width = tile_.thread_columns / 4;
    const Value member = e_.k.local_index() % team;
    const auto write_vec4 = [&](Value turn) {
      const Value item = member + turn * team;
      const Value row = team % width == 0 ? member / width + turn * (team / width) : item / width;
      const Value vec4 = team % width == 0 ? member % width : item % width;
      const Vec4 total = total_of(row, vec4, region);
      const MaskedIndex line =
          e_.at.masked(left_.first + left_.own + first_row + row, left_.factor.extent, tile_.rows);
      e_.write(joined(batch_, {line.index}),
               e_.at.masked4((right_.first + right_.own) / 4 + vec4, right_.factor.extent,
                             tile_.columns),
               total, line.inside);
    };
    const int turns = std::max(rows * width / team, 1);
    const int together = std::min(turns, job_.target.device.unroll ? written_together() : 1);
    const auto write_some = [&](Value first) {
      for (int i = 0; i < together; ++i) write_vec4(first + i);
      e_.flush();
    };
    if (turns > together) return e_.k.loop("turn", 0, turns, together, write_some);
    e_.k.when(rows * width >= team ? Value(true) : member < rows * width, [&] { write_some(0); });
  }

  const Job& job_;
  MatrixUnit unit_;
  Tile tile_;
  Emitter e_;
  Side left_;
  Side right_;
  int stage_vec4s_;
  shader::Array memory_;
  int memory_vec4s_ = 0;
  Index batch_;
  Value subgroup_;
  std::vector<shader::Variable> sums_;
  std::vector<shader::Variable> promoted_;
};

}  // namespace

Launch cooperative_matrix_gemm(const Job& job, const Tile& tile) {
  return MatrixProduct(job, tile).build();
}

}  // namespace reprise
