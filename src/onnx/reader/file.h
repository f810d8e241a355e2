// The bytes of a model or of its external data, which need not be in memory.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/error.h"

namespace reprise::onnx {

struct File {
  int64_t size = 0;
  /// The range lies within the file.
  std::function<void(int64_t offset, std::span<std::byte>)> read;
};
using FilePtr = std::shared_ptr<const File>;

/// The external data that a model names. Fails if there is none.
using FindFile = std::function<FilePtr(const std::string& location)>;

/// A small file can ask for much: functions call each other, and tensors share their bytes.
class Budget {
 public:
  static constexpr int64_t kMostItems = 2'000'000;
  static constexpr int64_t kMostBytes = int64_t{1} << 30;

  /// For a node, a value, an attribute or the like.
  void spend_item() {
    support_only(++items_ <= kMostItems, "the model has more than ", kMostItems,
                 " nodes, values and attributes");
  }
  /// For what is parsed, or copied to memory.
  void spend_bytes(int64_t bytes) {
    support_only(bytes <= kMostBytes - bytes_,
                 "without its large raw weights, the model is larger than 1 GiB");
    bytes_ += bytes;
  }

 private:
  int64_t items_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace reprise::onnx
