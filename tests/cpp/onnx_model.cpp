#include "onnx_model.h"

#include <algorithm>

#include "support.h"

namespace reprise::test {
namespace {

std::string varint(uint64_t value) {
  std::string out;
  for (; value >= 0x80; value >>= 7U) out += static_cast<char>(value | 0x80U);
  return out + static_cast<char>(value);
}

std::string field(uint64_t number, int64_t value) { return varint(number << 3U) + varint(value); }

std::string field(uint64_t number, const std::string& bytes) {
  return varint(number << 3U | 2U) + varint(bytes.size()) + bytes;
}

/// A ValueInfoProto. `shape` is the whole field, or nothing.
std::string value_info(const std::string& name, Element type, const std::string& shape) {
  return field(1, name) + field(2, field(1, field(1, static_cast<int64_t>(type)) + shape));
}

Floats small_integers(int64_t count, int seed) {
  Random random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random.between(-4, 4));
  return values;
}

Floats multiply(const Floats& a, const Floats& b, int64_t depth) {
  const int64_t rows = std::ssize(a) / depth;
  const int64_t columns = std::ssize(b) / depth;
  Floats result(rows * columns);
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    for (int64_t k = 0; k < depth; ++k)
      result[i] += a[i / columns * depth + k] * b[k * columns + i % columns];
  }
  return result;
}

}  // namespace

Model& Model::input(const std::string& name, const Dims& shape, Element type) {
  std::string dims;
  for (const int64_t size : shape) dims += field(1, size < 0 ? std::string() : field(1, size));
  graph_ += field(11, value_info(name, type, field(2, dims)));
  inputs.push_back(name);
  return *this;
}

Model& Model::weight(const std::string& name, const Dims& shape, const Floats& values) {
  std::string tensor;
  for (const int64_t size : shape) tensor += field(1, size);
  const std::string raw(reinterpret_cast<const char*>(values.data()), values.size() * 4);
  graph_ += field(5, tensor + field(2, 1) + field(8, name) + field(9, raw));
  return *this;
}

Model& Model::node(const std::string& output, const std::string& op, const Names& inputs) {
  std::string node;
  for (const std::string& name : inputs) node += field(1, name);
  graph_ += field(1, node + field(2, output) + field(3, output) + field(4, op));
  return *this;
}

Model& Model::output(const std::string& name, Element type) {
  graph_ += field(12, value_info(name, type, ""));
  outputs.push_back(name);
  return *this;
}

std::string Model::bytes() const {
  constexpr int kIrVersion = 9;
  constexpr int kOpset = 18;
  return field(1, kIrVersion) + field(7, field(2, "test") + graph_) + field(8, field(2, kOpset));
}

Mlp::Mlp(int seed, int64_t inner)
    : inner_(inner),
      first_(small_integers(kWidth * inner, -1 - 2 * seed)),
      second_(small_integers(kWidth * inner, -2 - 2 * seed)) {}

Model Mlp::model() const {
  return Model()
      .input("x", {-1, kWidth})
      .weight("first", {kWidth, inner_}, first_)
      .weight("second", {inner_, kWidth}, second_)
      .node("h", "MatMul", {"x", "first"})
      .node("r", "Relu", {"h"})
      .node("y", "MatMul", {"r", "second"})
      .output("y");
}

Floats Mlp::input(int64_t rows, int seed) { return small_integers(rows * kWidth, seed); }

Floats Mlp::expected(const Floats& input) const {
  Floats inner = multiply(input, first_, kWidth);
  for (float& value : inner) value = std::max(value, 0.0F);
  return multiply(inner, second_, inner_);
}

}  // namespace reprise::test
