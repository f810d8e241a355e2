#include "ir/weight.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/parallel.h"
#include "ir/host_copy.h"
#include "shape/shape.h"

namespace reprise {
namespace {

std::string new_key() {
  static std::atomic<uint64_t> serial;
  return cat('w', serial++);
}

struct Axis {
  int64_t size;
  int64_t from;  ///< strides, in elements
  int64_t to;
};

constexpr int64_t kBlock = 32;

/// Copies the two innermost axes in blocks that fit the cache on both sides.
template <size_t kWidth>
void copy_strided(std::span<const Axis> axes, const std::byte* from, std::byte* to) {
  const Axis outer = axes[0];
  if (axes.size() > 2) {
    for (int64_t i = 0; i < outer.size; ++i) {
      copy_strided<kWidth>(axes.subspan(1), from + i * outer.from * kWidth,
                           to + i * outer.to * kWidth);
    }
    return;
  }
  const Axis inner = axes[1];
  for (int64_t first = 0; first < inner.size; first += kBlock) {
    const int64_t last = std::min(first + kBlock, inner.size);
    for (int64_t i = 0; i < outer.size; ++i) {
      for (int64_t j = first; j < last; ++j) {
        std::memcpy(to + (i * outer.to + j * inner.to) * kWidth,
                    from + (i * outer.from + j * inner.from) * kWidth, kWidth);
      }
    }
  }
}

void transpose_bytes(const Weight& source, const std::vector<int>& order, const std::byte* from,
                     std::byte* to) {
  std::vector<Axis> axes(order.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    axes[i] = {source.shape[order[i]], element_count(std::span(source.shape).subspan(order[i] + 1)),
               stride};
    stride *= axes[i].size;
  }
  axes.insert(axes.begin(), 2, Axis{1, INT32_MAX, 0});
  std::stable_sort(axes.begin(), axes.end() - 1, [](Axis a, Axis b) { return a.from > b.from; });
  const int64_t width = bits(source.type) / 8;
  const auto copy = width == 1   ? copy_strided<1>
                    : width == 2 ? copy_strided<2>
                    : width == 4 ? copy_strided<4>
                                 : copy_strided<8>;
  // Threads share the longest axis, in whole blocks.
  const size_t cut = std::ranges::max_element(axes, {}, &Axis::size) - axes.begin();
  const Axis whole = axes[cut];
  const int64_t shares = std::clamp<int64_t>(source.bytes() >> 19, 1, 8);
  const int64_t step = round_up(ceil_divide(whole.size, shares), kBlock);
  parallel_for(ceil_divide(whole.size, step), [&](size_t share) {
    const int64_t first = static_cast<int64_t>(share) * step;
    std::vector<Axis> own = axes;
    own[cut].size = std::min(step, whole.size - first);
    copy(own, from + first * whole.from * width, to + first * whole.to * width);
  });
}

using Bytes = std::span<const std::byte>;

float float_at(Bytes bytes, size_t index) {
  float value = 0;
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

/// Calls `make` with each row of `source`, and the row of `packed` that comes from it.
void by_rows(const Weight& packed, std::byte* to,
             const std::function<void(Bytes, std::span<std::byte>)>& make) {
  const Weight& source = *packed.recipe.sources[0];
  const int64_t length = byte_size(source.type, source.shape.back());
  const int64_t pitch = byte_size(packed.type, packed.shape.back());
  with_bytes(source, [&](Bytes from) {
    for (int64_t row = 0; row * length < std::ssize(from); ++row)
      make(from.subspan(row * length, length), {to + row * pitch, static_cast<size_t>(pitch)});
  });
}

void concatenate_bytes(const Weight& whole, std::byte* to) {
  const int64_t rows = element_count(std::span(whole.shape).first(whole.recipe.numbers[0]));
  const int64_t pitch = whole.bytes() / rows;
  for (const WeightPtr& piece : whole.recipe.sources) {
    const int64_t width = piece->bytes() / rows;
    with_bytes(*piece, [&](Bytes from) {
      for (int64_t row = 0; row < rows; ++row)
        std::memcpy(to + row * pitch, &from[row * width], width);
    });
    to += width;
  }
}

/// Calls `use` with each f32 matrix of `source`, and the scales of its columns.
void by_matrices(const Weight& source,
                 const std::function<void(Bytes, const std::vector<float>& scales)>& use) {
  constexpr int kExponentOfNorm = 14;
  const auto columns = static_cast<size_t>(source.shape.back());
  const size_t size = source.shape[source.shape.size() - 2] * columns * sizeof(float);
  with_bytes(source, [&](Bytes all) {
    for (; !all.empty(); all = all.subspan(size)) {
      std::vector<double> squares(columns, 0x1p-200);
      for (size_t row = 0; row < size / sizeof(float); row += columns) {
        for (size_t i = 0; i < columns; ++i) {
          const double value = float_at(all, row + i);
          squares[i] += std::isfinite(value) ? value * value : 0;
        }
      }
      std::vector<float> scales(columns);
      std::ranges::transform(squares, scales.begin(), [](double square) {
        return std::ldexp(1.0F, std::ilogb(std::sqrt(square)) - kExponentOfNorm);
      });
      use(all.first(size), scales);
    }
  });
}

void follow_recipe(const Weight& packed, std::byte* to) {
  const Recipe& recipe = packed.recipe;
  switch (recipe.step) {
    case Recipe::Step::transpose:
      return with_bytes(*recipe.sources[0], [&](Bytes from) {
        transpose_bytes(*recipe.sources[0], recipe.numbers, from.data(), to);
      });
    case Recipe::Step::concatenate:
      return concatenate_bytes(packed, to);
    case Recipe::Step::pack_words:
      return by_rows(packed, to, [flip = std::byte(recipe.numbers[0])](Bytes from, auto row) {
        for (size_t i = 0; i < row.size(); ++i)
          row[i] = i < from.size() ? from[i] ^ flip : std::byte{};
      });
    case Recipe::Step::column_scales:
      return by_matrices(*recipe.sources[0], [&](Bytes, const std::vector<float>& scales) {
        std::vector<float> rows = scales;
        const float largest = std::ranges::max(scales);
        for (const float scale : scales) rows.push_back(scale / largest);
        to = std::ranges::copy(std::as_bytes(std::span(rows)), to).out;
      });
    case Recipe::Step::scale_to_halves:
      return by_matrices(*recipe.sources[0], [&](Bytes from, const std::vector<float>& scales) {
        for (size_t i = 0; i < from.size() / sizeof(float);) {
          for (const float scale : scales) {
            const uint16_t half = nearest_half(float_at(from, i++) / scale);
            std::memcpy(to, &half, sizeof half);
            to += sizeof half;
          }
        }
      });
    default:
      return by_rows(packed, to, [](Bytes from, auto row) {
        int64_t sum = 0;
        for (const std::byte value : from) sum += static_cast<int8_t>(value);
        write_scalar(DType::i32, row.data(), 0, make_integer(DType::i32, sum));
      });
  }
}

/// In the shape of the recipe's source, but for one axis, which counts from the end.
WeightPtr with_axis(const std::string& name, DType type, int axis, int64_t size,
                    const Recipe& recipe) {
  const Weight& source = *recipe.sources[0];
  auto weight = std::make_shared<Weight>(
      Weight{cat(name, '(', source.key, source.shape, ')'), type, source.shape});
  *(weight->shape.end() + axis) = size;
  weight->name = source.name;
  weight->recipe = recipe;
  return weight;
}

WeightPtr owning(std::string key, DType type, std::vector<int64_t> shape,
                 std::vector<std::byte> bytes) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return std::make_shared<Weight>(Weight{std::move(key), type, std::move(shape), *owner, owner});
}

WeightPtr on_loan(Weight weight, size_t size, HostCopy::Read read, const std::byte* lent) {
  if (size < kLargeWeight) {
    std::vector<std::byte> bytes(size);
    static_assert(kLargeWeight <= HostCopy::kPiece);
    read(0, bytes);
    return owning(std::move(weight.key), weight.type, std::move(weight.shape), std::move(bytes));
  }
  weight.host_copy = std::make_shared<HostCopy>(size, std::move(read), lent);
  return std::make_shared<Weight>(std::move(weight));
}

/// Copies `rows` runs of `width` bytes, each `pitch` after the last and with `flip` inverted.
Unpack columns_of(int64_t rows, int64_t first, int64_t width, int64_t pitch, std::byte flip) {
  return [=](const std::byte* from, std::byte* to) {
    for (int64_t row = 0; row < rows; ++row) {
      std::ranges::transform(std::span(from + row * pitch + first, width), to + row * width,
                             [flip](std::byte value) { return value ^ flip; });
    }
  };
}

}  // namespace

int64_t Weight::bytes() const { return byte_size(type, element_count(shape)); }

void with_bytes(const Weight& weight, const std::function<void(std::span<const std::byte>)>& use) {
  if (weight.is_at_hand()) return use(weight.data);
  if (weight.host_copy) {
    HostCopy::Bytes bytes;
    weight.host_copy->get(bytes).get();
    return use({bytes.get(), static_cast<size_t>(weight.bytes())});
  }
  const auto size = static_cast<size_t>(weight.bytes());
  const std::unique_ptr<std::byte[]> made(new std::byte[size]);
  // The weight itself may have been given another shape since.
  follow_recipe(*packed_by(weight.recipe), made.get());
  use({made.get(), size});
}

WeightPtr copied_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data) {
  WeightPtr weight = lent_weight(type, std::move(shape), data);
  if (weight->host_copy) weight->host_copy->end_loan();
  return weight;
}

WeightPtr lent_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data) {
  const auto copy = [data](size_t offset, std::span<std::byte> to) {
    std::ranges::copy(data.subspan(offset, to.size()), to.begin());
  };
  return on_loan({new_key(), type, std::move(shape)}, data.size(), copy, data.data());
}

WeightPtr lent_weight(DType type, std::vector<int64_t> shape, HostCopy::Read read) {
  const int64_t size = byte_size(type, element_count(shape));
  return on_loan({new_key(), type, std::move(shape)}, size, std::move(read), nullptr);
}

WeightPtr borrowed_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data) {
  return std::make_shared<Weight>(Weight{new_key(), type, std::move(shape), data});
}

WeightPtr weight_of(DType type, std::vector<int64_t> shape, std::span<const Scalar> elements) {
  std::vector<std::byte> bytes(byte_size(type, std::ssize(elements)));
  for (size_t i = 0; i < elements.size(); ++i) write_scalar(type, bytes.data(), i, elements[i]);
  std::string key = cat('c', bytes.size(), ':');
  key.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return owning(std::move(key), type, std::move(shape), std::move(bytes));
}

WeightPtr reshaped(const WeightPtr& source, std::vector<int64_t> shape) {
  auto weight = std::make_shared<Weight>(*source);
  weight->shape = std::move(shape);
  return weight;
}

WeightPtr transposed(const WeightPtr& source, const std::vector<int>& order) {
  auto weight = std::make_shared<Weight>(
      Weight{cat("t(", source->key, source->shape, order, ')'), source->type});
  weight->name = source->name;
  for (const int axis : order) weight->shape.push_back(source->shape[axis]);
  weight->recipe = {Recipe::Step::transpose, {source}, order};
  return weight;
}

WeightPtr concatenated(const std::vector<WeightPtr>& parts, int axis) {
  auto weight = std::make_shared<Weight>(Weight{cat('j', axis), parts[0]->type, parts[0]->shape});
  weight->shape[axis] = 0;
  for (const WeightPtr& piece : parts) {
    weight->key += cat('(', piece->key, piece->shape, ')');
    weight->name += cat(weight->name.empty() ? "" : ", ", piece->name);
    weight->shape[axis] += piece->shape[axis];
  }
  weight->recipe = {Recipe::Step::concatenate, parts, {axis}};
  return weight;
}

WeightPtr packed_in_words(const WeightPtr& source, uint8_t flip) {
  return with_axis(cat("words", int{flip}), DType::u32, -1, ceil_divide(source->shape.back(), 4),
                   {Recipe::Step::pack_words, {source}, {flip}});
}

WeightPtr summed_rows(const WeightPtr& source) {
  return with_axis("sums", DType::i32, -1, 1, {Recipe::Step::sum_rows, {source}});
}

WeightPtr column_scales(const WeightPtr& source) {
  return with_axis("scales", DType::f32, -2, 2, {Recipe::Step::column_scales, {source}});
}

WeightPtr scaled_to_halves(const WeightPtr& source) {
  return with_axis("halves", DType::f16, -1, source->shape.back(),
                   {Recipe::Step::scale_to_halves, {source}});
}

WeightPtr packed_by(const Recipe& recipe) {
  const WeightPtr& first = recipe.sources.at(0);
  switch (recipe.step) {
    case Recipe::Step::transpose:
      return transposed(first, recipe.numbers);
    case Recipe::Step::concatenate:
      return concatenated(recipe.sources, recipe.numbers.at(0));
    case Recipe::Step::pack_words:
      return packed_in_words(first, static_cast<uint8_t>(recipe.numbers.at(0)));
    case Recipe::Step::column_scales:
      return column_scales(first);
    case Recipe::Step::scale_to_halves:
      return scaled_to_halves(first);
    default:
      return summed_rows(first);
  }
}

Unpack inverse_of(const Recipe& recipe, size_t source) {
  const WeightPtr packed = packed_by(recipe);
  if (recipe.step == Recipe::Step::transpose) {
    std::vector<int> order(recipe.numbers.size());
    for (int axis = 0; axis < std::ssize(order); ++axis) order[recipe.numbers[axis]] = axis;
    return [like = Weight{"", packed->type, packed->shape}, order](
               const std::byte* from, std::byte* to) { transpose_bytes(like, order, from, to); };
  }
  if (recipe.step >= Recipe::Step::sum_rows) return {};
  const bool joins = recipe.step == Recipe::Step::concatenate;
  const int64_t rows = element_count(
      std::span(packed->shape).first(joins ? recipe.numbers[0] : packed->shape.size() - 1));
  int64_t first = 0;
  for (size_t i = 0; i < source; ++i) first += recipe.sources[i]->bytes() / rows;
  return columns_of(rows, first, recipe.sources[source]->bytes() / rows, packed->bytes() / rows,
                    std::byte(joins ? 0 : recipe.numbers[0]));
}

}  // namespace reprise
