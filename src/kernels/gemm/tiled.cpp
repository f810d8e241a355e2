// Tiled GEMM. Operands pass through shared-memory tiles, each invocation keeps a block of sums in
// registers, and the next tiles are prefetched while these are multiplied.
#include <algorithm>

#include "base/text.h"
#include "ir/quantized_weight.h"
#include "kernels/codegen/tile_loader.h"
#include "kernels/gemm/byte_blocks.h"
#include "kernels/gemm/mainloop.h"

namespace reprise {
namespace {

using shader::Vec4;

/// One operand's tile in workgroup memory. It keeps the order that the operand has in device
/// memory, so that both sides of the copy move whole vec4s.
class SharedTile {
 public:
  SharedTile(Emitter& e, const Factor& factor, int size, int per_thread, int depth, bool in_blocks)
      : e_(e), factor_(factor), size_(size), per_thread_(per_thread), depth_(depth) {
    if (in_blocks) blocks_.emplace(e, factor, size, depth);
  }

  int vec4s() const { return loader().lines * pitch(); }
  int threads() const { return size_ / per_thread_; }
  bool along_k() const { return blocks_ || factor_.along_k; }

  void place(shader::Array memory, int start, Index batch, Value first, Value thread) {
    memory_ = memory;
    start_ = start;
    batch_ = std::move(batch);
    first_ = first;
    thread_ = thread;
  }

  /// This invocation's share of the tile at `step` of K.
  std::vector<Vec4> fetch(Dim step) {
    if (blocks_) return blocks_->fetch(batch_, first_, step);
    const int run = loader().run;
    return loader().fetch_runs(e_.k, [&](Value line, Value piece) {
      const std::vector<MaskedIndex> k =
          factor_.k_run(e_, step, depth_, along_k() ? piece : line, along_k() ? 4 * run : 1);
      const MaskedIndex4 outer = along_k()
                                     ? same(e_.at.masked(first_ + line, factor_.extent, size_))
                                     : e_.at.masked4(first_ / 4 + piece, factor_.extent, size_);
      std::vector<Vec4> values(run);
      for (size_t i = 0; i < 4 * values.size(); ++i)
        values[i / 4][i % 4] = factor_.read(e_, batch_, outer[i % 4], k[i % k.size()]);
      return values;
    });
  }

  void store(const std::vector<Vec4>& fetched) {
    if (blocks_) return blocks_->store(memory_, start_, pitch(), fetched);
    loader().store(e_.k, memory_, start_, fetched);
  }

  struct Block {
    std::array<Vec4, kBlockWords / 4> words;
    Value scale;
  };

  /// That `block` of the step, of this invocation's operand `n`.
  Block block(int n, Value block) const {
    const Value first = thread_ * pitch() + block * 2 + (start_ + n * threads() * pitch());
    return {{memory_.load_vec4(first), memory_.load_vec4(first + 1)},
            blocks_->scale(thread_ + n * threads(), block)};
  }

  /// This invocation's operands for position `4 * k_vec4 + lane` of the step; lanes come in order.
  std::vector<Value> operands(Value k_vec4, int lane) {
    std::vector<Value> values;
    if (along_k()) {
      const Value base = thread_ * pitch() + k_vec4;
      if (lane == 0) held_.clear();
      for (int i = 0; i < per_thread_; ++i) {
        if (lane == 0)
          held_.push_back(memory_.load_vec4(base + (start_ + i * threads() * pitch())));
        values.push_back(held_[i][lane]);
      }
      return values;
    }
    const Value base = thread_ + k_vec4 * (4 * pitch());
    for (int i = 0; i < per_thread_ / 4; ++i) {
      const Vec4 vec4 = memory_.load_vec4(base + (start_ + lane * pitch() + i * threads()));
      values.insert(values.end(), vec4.begin(), vec4.end());
    }
    return values;
  }

  /// Where this invocation's operand `n` is. Neighbouring invocations read neighbouring memory.
  MaskedIndex position(Value n) {
    const Value offset =
        along_k() ? n * threads() + thread_ : (n / 4 * threads() + thread_) * 4 + n % 4;
    return e_.at.masked(first_ + offset, factor_.extent, size_);
  }

  MaskedIndex4 positions(Value vec4) {
    if (!along_k())
      return e_.at.masked4(first_ / 4 + thread_ + vec4 * threads(), factor_.extent, size_);
    return {position(vec4 * 4), position(vec4 * 4 + 1), position(vec4 * 4 + 2),
            position(vec4 * 4 + 3)};
  }

 private:
  static MaskedIndex4 same(const MaskedIndex& lane) { return {lane, lane, lane, lane}; }

  int width() const { return (along_k() ? depth_ : size_) / 4; }
  /// An odd pitch keeps the lines that invocations read together in different banks.
  int pitch() const { return along_k() ? width() | 1 : width(); }

  TileLoader loader() const {
    TileLoader tile{along_k() ? size_ : depth_, width(), pitch(), TileLoader::Order::strided};
    // Quantised neighbours share a word and a scale, which one invocation then reads once.
    if (along_k() && quantized_weight(factor_.tensor))
      tile.run = longest_run(tile, e_.k.threads(), 8);
    return tile;
  }

  Emitter& e_;
  const Factor& factor_;
  int size_;
  int per_thread_;
  int depth_;
  std::optional<ByteBlocks> blocks_;
  shader::Array memory_;
  int start_ = 0;
  Index batch_;
  Value first_;   ///< the tile's first row or column
  Value thread_;  ///< this invocation's place along the tile
  std::vector<Vec4> held_;
};

class TiledProduct {
 public:
  TiledProduct(const Job& job, const Tile& tile)
      : job_(job),
        tile_(tile),
        in_blocks_(multiplies_byte_blocks(job)),
        e_(job, tile.threads()),
        left_factor_(job, true),
        right_factor_(job, false),
        left_(e_, left_factor_, tile.rows, tile.thread_rows, tile.depth, in_blocks_),
        right_(e_, right_factor_, tile.columns, tile.thread_columns, tile.depth, in_blocks_) {}

  Launch build() {
    const TilePlace place = place_tile(e_, job_, tile_);
    place_shared_tiles(place);
    for (int i = 0; i < tile_.thread_rows * tile_.thread_columns; ++i)
      sums_.push_back(e_.k.variable("sum", left_factor_.zero()));

    const Mainloop mainloop{
        .stages = 1,
        .wait = Mainloop::Wait::before_prefetch,
        .fetch = [&](Dim step) { return Mainloop::Tiles{left_.fetch(step), right_.fetch(step)}; },
        .store =
            [&](const Mainloop::Tiles& tiles, Value) {
              left_.store(tiles.first);
              right_.store(tiles.second);
            },
        .multiply = [&](Value) { in_blocks_ ? multiply_blocks() : multiply(); }};
    mainloop.emit(e_, place);

    if (tile_.splits > 1) e_.write_partial(place.split);
    if (tile_.slices > 1) {
      write_sum_of_slices();
    } else {
      for (int vec4 = 0; vec4 < sum_vec4s(); ++vec4) write(vec4, sums(vec4));
    }
    return e_.launch("matmul", to_string(tile_), tile_.reads_per_flop() / (in_blocks_ ? 4 : 1));
  }

 private:
  int sum_vec4s() const { return tile_.thread_rows * tile_.thread_columns / 4; }
  int slice_threads() const { return tile_.threads() / tile_.slices; }
  shader::Type memory_type() const { return in_blocks_ ? shader::Type::u32 : left_factor_.type(); }

  void place_shared_tiles(const TilePlace& place) {
    batch_ = place.batch;
    memory_vec4s_ = std::max(left_.vec4s() + right_.vec4s(),
                             tile_.slices > 1 ? tile_.threads() * tile_.slices : 0);
    memory_ = e_.k.shared("tiles", memory_type(), int64_t{4} * memory_vec4s_);
    slice_ = tile_.slices > 1 ? named("slice", e_.k.local_index() / slice_threads()) : Value(0);
    thread_ = tile_.slices > 1 ? e_.k.local_index() % slice_threads() : e_.k.local_index();
    // Each pair of invocations shares its columns and each other pair its rows, which halves the
    // cost of reading a vec4 from workgroup memory.
    const Value column = named("thread_column", thread_ / 2 % right_.threads());
    const Value row = named("thread_row", thread_ / 2 / right_.threads() * 2 + thread_ % 2);
    left_.place(memory_, 0, batch_, place.first_row, row);
    right_.place(memory_, left_.vec4s(), batch_, place.first_column, column);
  }

  void multiply() {
    const int vec4s = tile_.depth / 4 / tile_.slices;
    const auto multiply_vec4 = [&](Value vec4) {
      for (int lane = 0; lane < 4; ++lane) {
        const std::vector<Value> a = left_.operands(slice_ * vec4s + vec4, lane);
        const std::vector<Value> b = right_.operands(slice_ * vec4s + vec4, lane);
        for (size_t i = 0; i < sums_.size(); ++i)
          sums_[i].set(multiply_add(a[i / b.size()], b[i % b.size()], sums_[i].get()));
      }
    };
    repeat("vector_index", vec4s, multiply_vec4);
  }

  void multiply_blocks() {
    const int blocks = tile_.depth / kBlockWords / tile_.slices;
    repeat("block", blocks, [&](Value own) {
      const Value block = slice_ * blocks + own;
      std::vector<SharedTile::Block> columns(tile_.thread_columns);
      for (int n = 0; n < tile_.thread_columns; ++n) columns[n] = right_.block(n, block);
      auto sum = sums_.begin();
      for (int n = 0; n < tile_.thread_rows; ++n) {
        const SharedTile::Block a = left_.block(n, block);
        for (const SharedTile::Block& b : columns) {
          Value dot = 0;
          for (size_t i = 0; i < kBlockWords; ++i)
            dot = multiply_add(a.words[i / 4][i % 4], b.words[i / 4][i % 4], dot);
          const Value real = convert(bitcast(dot, shader::Type::i32), shader::Type::f32);
          sum->set(fma(real, a.scale * b.scale, sum->get()));
          ++sum;
        }
      }
    });
  }

  void repeat(const char* name, int count, const std::function<void(Value)>& body) {
    if (!job_.target.device.unroll || (job_.target.short_shaders && count > 1))
      return e_.k.loop(name, 0, count, 1, body);
    for (int i = 0; i < count; ++i) body(i);
  }

  Vec4 sums(int vec4) const {
    const auto* first = &sums_[static_cast<size_t>(vec4) * 4];
    return {first[0].get(), first[1].get(), first[2].get(), first[3].get()};
  }

  void write(Value vec4, const Vec4& values) {
    const MaskedIndex row = left_.position(vec4 / (tile_.thread_columns / 4));
    e_.write(joined(batch_, {row.index}), right_.positions(vec4 % (tile_.thread_columns / 4)),
             values, row.inside);
  }

  static Vec4 as(shader::Type type, Vec4 values) {
    for (Value& value : values) value = bitcast(value, type);
    return values;
  }

  Vec4 load_sums(Value vec4) const { return as(left_factor_.type(), memory_.load_vec4(vec4)); }

  /// The slices exchange their sums through the tiles' memory, and each finishes its share.
  void write_sum_of_slices() {
    const int threads = tile_.threads();
    const int per_round = memory_vec4s_ / threads / tile_.slices * tile_.slices;
    for (int first = 0; first < sum_vec4s(); first += per_round) {
      const int count = std::min(per_round, sum_vec4s() - first);
      e_.k.barrier();
      for (int i = 0; i < count; ++i)
        memory_.store_vec4(e_.k.local_index() + i * threads, as(memory_type(), sums(first + i)));
      e_.k.barrier();
      for (int i = 0; i < count; i += tile_.slices) {
        const Value base = slice_ * threads + thread_;
        Vec4 total = load_sums(base + i * threads);
        for (int slice = 1; slice < tile_.slices; ++slice) {
          const Vec4 more = load_sums(base + (i * threads + slice * slice_threads()));
          for (size_t lane = 0; lane < 4; ++lane) total[lane] = total[lane] + more[lane];
        }
        write(slice_ + (first + i), total);
      }
    }
  }

  const Job& job_;
  Tile tile_;
  bool in_blocks_;
  Emitter e_;
  Factor left_factor_;
  Factor right_factor_;
  SharedTile left_;
  SharedTile right_;
  shader::Array memory_;
  int memory_vec4s_ = 0;
  Index batch_;
  Value slice_;
  Value thread_;  ///< within the slice
  std::vector<shader::Variable> sums_;
};

}  // namespace

Launch tiled_gemm(const Job& job, const Tile& tile) { return TiledProduct(job, tile).build(); }

}  // namespace reprise
