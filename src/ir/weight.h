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

struct Weight {
  /// Equal keys mean equal bytes, so that Programs share one copy on the device.
  std::string key;
  DType type = DType::f32;
  std::vector<int64_t> shape;
  /// Empty for a derived or a large weight, which `produce` makes when the device lacks it.
  std::span<const std::byte> data;
  std::shared_ptr<const void> owner;
  std::function<void(std::byte*)> produce;
  /// Of the model's tensors that it is made from, for a debugger. May be empty.
  std::string name;
  std::shared_ptr<HostCopy> host_copy;  ///< of a large weight, as the model has it

  int64_t bytes() const;
};
using WeightPtr = std::shared_ptr<const Weight>;

/// Calls `use` with the weight's bytes, producing them first if need be.
void with_bytes(const Weight& weight, const std::function<void(std::span<const std::byte>)>& use);

WeightPtr copied_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data);
/// Valid only while `data` is.
WeightPtr borrowed_weight(DType type, std::vector<int64_t> shape, std::span<const std::byte> data);
WeightPtr weight_of(DType type, std::vector<int64_t> shape, std::span<const Scalar> elements);

WeightPtr reshaped(const WeightPtr& source, std::vector<int64_t> shape);
// These two take types of whole bytes.
WeightPtr transposed(const WeightPtr& source, const std::vector<int>& order);
WeightPtr concatenated(const std::vector<WeightPtr>& parts, int axis);

}  // namespace reprise
