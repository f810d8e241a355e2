// Constant tensors, and the rearranged forms that are derived from them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace reprise {

class HostCopy;

struct Weight;
using WeightPtr = std::shared_ptr<const Weight>;

/// How a weight is packed from others, when the device lacks it.
struct Recipe {
  enum class Step : uint8_t {
    none,
    transpose,    ///< `numbers` is the order
    concatenate,  ///< along the axis in `numbers`
    pack_words,   ///< each row's bytes, with the bits in `numbers` inverted, and then zeros
    // These lose their source.
    sum_rows,  ///< of signed bytes
    column_scales,
    scale_to_halves,
  };
  Step step = Step::none;
  std::vector<WeightPtr> sources;
  std::vector<int> numbers;
};

struct Weight {
  /// In one process, equal keys mean equal bytes, so that Programs share one copy on the device.
  std::string key;
  DType type = DType::f32;
  std::vector<int64_t> shape;
  std::span<const std::byte> data;  ///< see `is_at_hand`
  std::shared_ptr<const void> owner;
  Recipe recipe;
  /// Of the model's tensors that it is made from, for a debugger. May be empty.
  std::string name;
  std::shared_ptr<HostCopy> host_copy;  ///< of a large weight, as the model has it

  int64_t bytes() const;
  /// Whether `data` holds its bytes: it is neither packed nor large.
  bool is_at_hand() const { return !host_copy && recipe.step == Recipe::Step::none; }
};

/// Calls `use` with the weight's bytes, packing them first if need be.
void with_bytes(const Weight& weight, const std::function<void(std::span<const std::byte>)>& use);

WeightPtr copied_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data);
/// The compiler never needs the values of a weight of this many bytes, which has a `host_copy`.
constexpr int64_t kLargeWeight = 128 << 10;
// A small weight is copied at once. A large one goes on using `data` or `read` until its
// `host_copy`'s loan ends.
WeightPtr lent_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data);
WeightPtr lent_weight(DType type, std::vector<int64_t> shape,
                      std::function<void(size_t offset, std::span<std::byte>)> read);
/// Valid only while `data` is.
WeightPtr borrowed_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data);
WeightPtr weight_of(DType type, std::vector<int64_t> shape, std::span<const Scalar> elements);

WeightPtr reshaped(const WeightPtr& source, std::vector<int64_t> shape);
// These two take types of whole bytes.
WeightPtr transposed(const WeightPtr& source, const std::vector<int>& order);
WeightPtr concatenated(const std::vector<WeightPtr>& parts, int axis);
/// Bytes as u32 words along the last axis, with the bits of `flip` inverted in each.
WeightPtr packed_in_words(const WeightPtr& source, uint8_t flip);
/// The i32 sum of the signed bytes along the last axis, which becomes 1.
WeightPtr summed_rows(const WeightPtr& source);
/// Two rows for each f32 matrix. The first has the power of two that brings each column's norm to
/// between 2 ^ 14 and 2 ^ 15, and the second those over the largest of them.
WeightPtr column_scales(const WeightPtr& source);
/// In f16, and in units of that first row.
WeightPtr scaled_to_halves(const WeightPtr& source);
/// Any of those.
WeightPtr packed_by(const Recipe& recipe);

/// Gives the bytes of one source of a recipe from those of its result. It holds no weight.
using Unpack = std::function<void(const std::byte* packed, std::byte* source)>;
/// Empty if the recipe loses them.
Unpack inverse_of(const Recipe& recipe, size_t source);

}  // namespace reprise
