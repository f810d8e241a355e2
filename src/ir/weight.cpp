#include "ir/weight.h"

#include <algorithm>
#include <atomic>
#include <cstring>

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

WeightPtr owning(std::string key, DType type, std::vector<int64_t> shape,
                 std::vector<std::byte> bytes) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return std::make_shared<Weight>(Weight{std::move(key), type, std::move(shape), *owner, owner});
}

}  // namespace

int64_t Weight::bytes() const { return byte_size(type, element_count(shape)); }

void with_bytes(const Weight& weight, const std::function<void(std::span<const std::byte>)>& use) {
  if (weight.host_copy) {
    const HostCopy::Bytes bytes = weight.host_copy->get();
    return use({bytes.get(), static_cast<size_t>(weight.bytes())});
  }
  if (!weight.produce) return use(weight.data);
  std::vector<std::byte> made(weight.bytes());
  weight.produce(made.data());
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
  weight->produce = [host = weight->host_copy, size = data.size()](std::byte* to) {
    std::memcpy(to, host->get().get(), size);
  };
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
  weight->produce = [source, order](std::byte* to) {
    with_bytes(*source, [&](auto from) { transpose_bytes(*source, order, from.data(), to); });
  };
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
  const int64_t rows = element_count(std::span(weight->shape).first(axis));
  weight->produce = [parts, rows, pitch = weight->bytes() / rows](std::byte* to) {
    for (const WeightPtr& piece : parts) {
      const int64_t width = piece->bytes() / rows;
      with_bytes(*piece, [&](auto from) {
        for (int64_t row = 0; row < rows; ++row)
          std::memcpy(to + row * pitch, &from[row * width], width);
      });
      to += width;
    }
  };
  return weight;
}

}  // namespace reprise
