#include "onnx/reader/tensors.h"

#include <algorithm>
#include <cstring>

#include "base/capabilities.h"
#include "base/parse.h"
#include "onnx/reader/wire.h"
#include "shape/shape.h"

namespace reprise::onnx {
namespace {

struct TensorProto {
  std::string name;
  int64_t code = 0;
  std::vector<int64_t> shape;
  std::optional<std::string_view> raw;
  std::map<std::string_view, std::string_view> external;
  bool is_external = false;
};

TensorProto parse(std::string_view message, Budget& budget) {
  TensorProto tensor;
  for_each_field(message, [&](Field& field) {
    if (field.is_list(integer_field(1))) {
      field.integers([&](int64_t size) {
        require(size >= 0, "a tensor has the size ", size);
        support_only(tensor.shape.size() < kMaxRank, "a tensor has more than ", kMaxRank, " axes");
        tensor.shape.push_back(size);
      });
    } else if (field.key() == integer_field(2)) {
      tensor.code = field.integer();
    } else if (field.key() == bytes_field(8)) {
      tensor.name = field.bytes();
    } else if (field.key() == bytes_field(9)) {
      tensor.raw = field.bytes();
    } else if (field.key() == bytes_field(13)) {
      budget.spend_item();
      const std::string_view entry = field.bytes();
      tensor.external[bytes_in(entry, 1)] = bytes_in(entry, 2);
    } else if (field.key() == integer_field(14)) {
      tensor.is_external = field.integer() == 1;
    }
  });
  // Tools leave the entries behind when they embed the data.
  const auto location = tensor.external.find("location");
  if (location != tensor.external.end() && location->second.empty()) tensor.is_external = true;
  return tensor;
}

/// The numbers in the typed lists. A narrow element, or a pair of 4-bit ones, is in an integer.
std::vector<std::byte> listed_bytes(std::string_view message, DType type, Budget& budget) {
  std::vector<std::byte> bytes;
  const auto add = [&, width = static_cast<size_t>(byte_size(type, 1))](auto number) {
    require(width <= sizeof(number), "a tensor lists numbers of another type than its own");
    budget.spend_bytes(static_cast<int64_t>(width));
    bytes.resize(bytes.size() + width);
    std::memcpy(&bytes[bytes.size() - width], &number, width);
  };
  for_each_field(message, [&](Field& field) {
    if (field.is_list(float_field(4))) field.floats(add);
    if (field.is_list(double_field(10))) field.doubles(add);
    for (const uint32_t number : {5, 7, 11}) {
      if (field.is_list(integer_field(number))) field.integers(add);
    }
  });
  return bytes;
}

void require_size(const TensorProto& tensor, int64_t given, int64_t needed) {
  require(given == needed, "the tensor '", tensor.name, "' of shape ", tensor.shape, " has ", given,
          " bytes, and needs ", needed);
}

WeightPtr external_weight(const TensorProto& tensor, DType type, int64_t bytes,
                          const FindFile& find) {
  const auto number = [&](const char* key, int64_t otherwise) {
    if (!tensor.external.contains(key)) return otherwise;
    const int64_t value = parse_integer<int64_t>(tensor.external.at(key)).value_or(-1);
    require(value >= 0, "the external data of '", tensor.name, "' has a bad ", key);
    return value;
  };
  require(tensor.external.contains("location"), "the external data of '", tensor.name,
          "' has no location");
  const std::string location(tensor.external.at("location"));
  const FilePtr file = find(location);
  const int64_t offset = number("offset", 0);
  if (const int64_t length = number("length", 0); length != 0) require_size(tensor, length, bytes);
  require(offset <= file->size - bytes, "the tensor '", tensor.name, "' lies beyond the end of '",
          location, "', which has ", file->size, " bytes. Is that file cut off?");
  return lent_weight(type, tensor.shape, [file, offset](size_t first, std::span<std::byte> to) {
    file->read(offset + static_cast<int64_t>(first), to);
  });
}

WeightPtr weight_in(std::string_view message, const TensorProto& tensor, DType type,
                    const FindFile& find, Budget& budget) {
  const int64_t count = element_count(tensor.shape);
  support_only(count <= kMaxElements && byte_size(type, count) <= INT32_MAX, "the tensor '",
               tensor.name, "' of shape ", tensor.shape, " is larger than 2 GiB");
  const int64_t bytes = byte_size(type, count);
  if (tensor.is_external) {
    if (bytes < kLargeWeight) budget.spend_bytes(bytes);
    return external_weight(tensor, type, bytes, find);
  }
  const std::vector<std::byte> listed =
      tensor.raw ? std::vector<std::byte>() : listed_bytes(message, type, budget);
  const std::span data = tensor.raw ? std::as_bytes(std::span(*tensor.raw)) : std::span(listed);
  require_size(tensor, std::ssize(data), bytes);
  return copied_weight(type, tensor.shape, data);
}

}  // namespace

std::string_view name_of_tensor(std::string_view message) { return bytes_in(message, 8); }

OnnxValue constant_of(const Attribute& numbers) {
  OnnxValue value{.is_initializer = true};
  const auto take = [&]<class T>(T, DType type) {
    const T* one = std::get_if<T>(&numbers);
    const auto* list = std::get_if<std::vector<T>>(&numbers);
    if (one == nullptr && list == nullptr) return;
    const std::span<const T> all = one != nullptr ? std::span(one, 1) : std::span(*list);
    value.type = type;
    value.shape.emplace(one != nullptr ? 0 : 1, std::ssize(all));
    value.constant = copied_weight(type, *value.shape, std::as_bytes(all));
  };
  take(float{}, DType::f32);
  take(int64_t{}, DType::i64);
  return value;
}

OnnxValue read_tensor(std::string_view message, const FindFile& find, Budget& budget) {
  const TensorProto tensor = parse(message, budget);
  OnnxValue value{.name = tensor.name,
                  .type = dtype_from_onnx(tensor.code),
                  .shape = tensor.shape,
                  .is_initializer = true,
                  .foreign = foreign_tensor(tensor.code)};
  if (!value.type && value.foreign.code == 0) return value;
  const DType type = value.type.value_or(value.foreign.type);
  const auto weight = std::make_shared<Weight>(*weight_in(message, tensor, type, find, budget));
  weight->name = tensor.name;
  (value.type ? value.constant : value.foreign.constant) = weight;
  return value;
}

}  // namespace reprise::onnx
