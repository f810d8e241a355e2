#include "kernels/tile.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/text.h"

namespace reprise {
namespace {

/// By `MatrixType`.
constexpr std::string_view kLetters = "mbi";

}  // namespace

int Tile::unit_depth(const MatrixUnit& unit) const {
  return matrix == MatrixType::i8 ? unit.depth / 2 : unit.depth;
}

int Tile::shared_bytes() const {
  if (matrix) {
    const auto shared_tile = [&](int size) {
      return (matrix == MatrixType::f16 ? 2 : 4) * size * depth + 16 * std::max(size, depth);
    };
    return std::max(shared_tile(rows) + shared_tile(columns),
                    threads() * 64 * (thread_columns + 8));
  }
  const int operands = (rows + columns) * (depth + 4) * 4;
  return slices > 1 ? std::max(operands, threads() * slices * 16) : operands;
}

bool Tile::fits(const Limits& limits) const {
  const MatrixUnit& unit = limits.matrix;
  if (matrix && (!unit.takes(*matrix) || thread_rows < unit.rows || thread_columns < unit.columns ||
                 depth < unit_depth(unit) * slices))
    return false;
  return threads() * (matrix ? unit.subgroup : 1) <= limits.workgroup_threads &&
         shared_bytes() <= limits.workgroup_bytes;
}

std::string to_string(const Tile& t) {
  const std::string_view letter =
      t.matrix ? kLetters.substr(static_cast<size_t>(*t.matrix), 1) : "";
  return cat(t.rows, 'x', t.columns, 'x', t.depth, '/', letter, t.thread_rows, 'x',
             t.thread_columns, '/', t.slices, '/', t.splits);
}

std::optional<Tile> parse_tile(std::string_view text) {
  Tile t;
  const char* next = text.data();
  const char* end = next + text.size();
  for (int* field :
       {&t.rows, &t.columns, &t.depth, &t.thread_rows, &t.thread_columns, &t.slices, &t.splits}) {
    if (next != end && kLetters.find(*next) != std::string_view::npos)
      t.matrix = static_cast<MatrixType>(kLetters.find(*next++));
    next = std::from_chars(next, end, *field).ptr;
    if (next != end) ++next;
    const bool power_of_two = std::has_single_bit(static_cast<unsigned>(*field));
    if (*field < 1 || *field > 256 || (field != &t.splits && !power_of_two)) return std::nullopt;
  }
  const int results = t.thread_rows * t.thread_columns;
  const bool valid = t.matrix ? t.rows >= t.thread_rows && results <= 4096
                              : t.thread_rows >= 4 && t.thread_columns >= 4 && results <= 128 &&
                                    t.rows >= 2 * t.thread_rows && t.depth >= 4 * t.slices &&
                                    results >= 4 * t.slices;
  return valid && t.columns >= t.thread_columns && to_string(t) == text ? std::optional(t)
                                                                        : std::nullopt;
}

}  // namespace reprise
