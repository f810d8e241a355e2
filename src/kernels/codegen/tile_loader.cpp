#include "kernels/codegen/tile_loader.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace reprise {
namespace {

using shader::Value;
using shader::Vec4;

/// The line and the piece within it. Eight neighbours store at once, each in a bank of its own.
std::pair<Value, Value> share_of_runs(const TileLoader& tile, shader::Builder& k, int turn) {
  const int pieces = tile.width / tile.run;
  const int across = std::min(pieces, 8 / tile.run);
  const int down = std::min(8 / across, tile.lines);
  const Value item = k.local_index();
  const Value line = item / across % down + item / (pieces * down) * down;
  return {line + turn * k.threads() / pieces,
          item % across + item / (across * down) % (pieces / across) * across};
}

/// The line and the vec4 within it that an invocation takes in a `turn`. One that has none left
/// takes the last.
std::pair<Value, Value> share(const TileLoader& tile, shader::Builder& k, int turn) {
  if (tile.run > 1) {
    const auto [line, piece] = share_of_runs(tile, k, turn / tile.run);
    return {line, piece * tile.run + turn % tile.run};
  }
  const int threads = k.threads();
  const int count = tile.lines * tile.width;
  const Value thread = k.local_index();
  const bool whole_turns = count % threads == 0;
  if (tile.order == TileLoader::Order::linear || !whole_turns || threads % tile.width != 0) {
    const Value item =
        whole_turns ? thread + turn * threads : min(thread + turn * threads, count - 1);
    return {item / tile.width, item % tile.width};
  }
  Value line = thread / tile.width;
  // Eight neighbours store at once.
  if (tile.order == TileLoader::Order::swizzled && (tile.width == 2 || tile.width == 4) &&
      threads % (8 * tile.width) == 0) {
    const int together = 8 / tile.width;
    line = line / 8 * 8 + line % together * tile.width + line % 8 / together;
  }
  return {line + turn * threads / tile.width, thread % tile.width};
}

}  // namespace

std::vector<Vec4> TileLoader::fetch(shader::Builder& k, const Source& source) const {
  std::vector<Vec4> fetched(ceil_divide(int64_t{lines} * width, k.threads()));
  for (int turn = 0; turn < std::ssize(fetched); ++turn) {
    const auto [line, vec4] = share(*this, k, turn);
    fetched[turn] = source(line, vec4);
  }
  return fetched;
}

std::vector<Vec4> TileLoader::fetch_runs(shader::Builder& k, const RunSource& source) const {
  if (run == 1) return fetch(k, [&](Value line, Value vec4) { return source(line, vec4)[0]; });
  std::vector<Vec4> fetched;
  for (int turn = 0; turn < lines * width / run / k.threads(); ++turn) {
    const auto [line, piece] = share_of_runs(*this, k, turn);
    std::ranges::copy(source(line, piece), std::back_inserter(fetched));
  }
  return fetched;
}

int longest_run(const TileLoader& tile, int threads, int wanted) {
  int run = std::min({wanted, tile.width, 8});
  while (run > 1 && tile.lines * tile.width % (run * threads) != 0) run /= 2;
  // A turn takes whole groups of lines.
  return run > 1 && threads % std::max(tile.width, 8) == 0 ? run : 1;
}

void TileLoader::store(shader::Builder& k, const shader::Array& memory, Value start,
                       const std::vector<Vec4>& fetched) const {
  for (int turn = 0; turn < std::ssize(fetched); ++turn) {
    const std::pair place = share(*this, k, turn);
    const int left = lines * width - turn * k.threads();
    k.when(left >= k.threads() ? Value(true) : k.local_index() < left,
           [&] { memory.store_vec4(place.first * pitch + place.second + start, fetched[turn]); });
  }
}

void TileLoader::copy(shader::Builder& k, const shader::Array& memory, const Source& source) const {
  // A compiler would unroll a loop whose end it knows.
  k.loop("item", k.local_index(), k.unknown_zero() + lines * width, k.threads(),
         [&](shader::Value item) {
           memory.store_vec4(item / width * pitch + item % width,
                             source(item / width, item % width));
         });
}

}  // namespace reprise
