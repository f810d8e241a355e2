#include "ir/weight.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/arithmetic.h"
#include "base/copy.h"
#include "base/error.h"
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
  constexpr int64_t kBlock = 32;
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
  switch (bits(source.type)) {
    case 8:
      return copy_strided<1>(axes, from, to);
    case 16:
      return copy_strided<2>(axes, from, to);
    case 32:
      return copy_strided<4>(axes, from, to);
    default:
      return copy_strided<8>(axes, from, to);
  }
}

using Bytes = std::span<const std::byte>;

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
    default:
      return by_rows(packed, to, [](Bytes from, auto row) {
        int64_t sum = 0;
        for (const std::byte value : from) sum += static_cast<int8_t>(value);
        write_scalar(DType::i32, row.data(), 0, make_integer(DType::i32, sum));
      });
  }
}

/// `width` elements of `type` for each row of the recipe's source.
WeightPtr with_rows_of(const std::string& name, DType type, int64_t width, const Recipe& recipe) {
  const Weight& source = *recipe.sources[0];
  auto weight = std::make_shared<Weight>(
      Weight{cat(name, '(', source.key, source.shape, ')'), type, source.shape});
  weight->shape.back() = width;
  weight->name = source.name;
  weight->recipe = recipe;
  return weight;
}

WeightPtr owning(std::string key, DType type, std::vector<int64_t> shape,
                 std::vector<std::byte> bytes) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return std::make_shared<Weight>(Weight{std::move(key), type, std::move(shape), *owner, owner});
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
  std::vector<std::byte> made(weight.bytes());
  // The weight itself may have been given another shape since.
  follow_recipe(*packed_by(weight.recipe), made.data());
  use(made);
}

WeightPtr copied_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data) {
  // Not a vector, which would first fill it with zeros on one thread.
  const std::shared_ptr<std::byte[]> owner(new std::byte[data.size()]);
  const std::span copy(owner.get(), data.size());
  parallel_copy(data, copy);
  // The compiler never needs the values of a weight this large.
  constexpr size_t kLarge = 1 << 20;
  if (data.size() < kLarge)
    return std::make_shared<Weight>(Weight{new_key(), type, std::move(shape), copy, owner});
  auto weight = std::make_shared<Weight>(Weight{new_key(), type, std::move(shape)});
  weight->host_copy = std::make_shared<HostCopy>(owner);
  return weight;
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
  return with_rows_of(cat("words", int{flip}), DType::u32, ceil_divide(source->shape.back(), 4),
                      {Recipe::Step::pack_words, {source}, {flip}});
}

WeightPtr summed_rows(const WeightPtr& source) {
  return with_rows_of("sums", DType::i32, 1, {Recipe::Step::sum_rows, {source}});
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
    default:
      return summed_rows(first);
  }
}

}  // namespace reprise
