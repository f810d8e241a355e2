// Writes the few protobuf messages that a small ONNX model needs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace reprise::test {

/// The numbers of ONNX's TensorProto.DataType.
enum class Element : uint8_t { f32 = 1, u8 = 2, i64 = 7, f16 = 10 };

using Dims = std::vector<int64_t>;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

class Model {
 public:
  /// A negative size is dynamic.
  Model& input(const std::string& name, const Dims& shape, Element type = Element::f32);
  Model& weight(const std::string& name, const Dims& shape, const Floats& values);
  /// The node has the name of its output.
  Model& node(const std::string& output, const std::string& op, const Names& inputs);
  /// Its shape is left to be inferred.
  Model& output(const std::string& name, Element type = Element::f32);

  std::string bytes() const;

  Names inputs;
  Names outputs;

 private:
  std::string graph_;
};

/// MatMul, Relu, MatMul. Its numbers are small integers, so every order of summing is exact.
class Mlp {
 public:
  static constexpr int64_t kWidth = 8;

  explicit Mlp(int seed = 0, int64_t inner = 32);

  Model model() const;
  /// Rows of `kWidth`, which differ from seed to seed.
  static Floats input(int64_t rows, int seed);
  Floats expected(const Floats& input) const;
  /// Of the tensor between the two products.
  int64_t inner_bytes(int64_t rows) const { return rows * inner_ * 4; }

 private:
  int64_t inner_;
  Floats first_;
  Floats second_;
};

}  // namespace reprise::test
