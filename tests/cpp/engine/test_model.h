// A model that is built by hand, and run through the engine.
#pragma once

#include <cmath>

#include "engine/engine.h"
#include "support.h"

namespace reprise::test {

using Floats = std::vector<float>;

struct Array {
  std::vector<int64_t> shape;
  Floats values;
};

class TestModel {
 public:
  explicit TestModel(const Adapter& adapter = find_device(default_backend(), 0).first(),
                     std::map<std::string, std::string> given = {})
      : engine(options(std::move(given)), adapter,
               [](const std::string& warning) { ADD_FAILURE() << warning; }) {}

  /// The same numbers in every process.
  Array draw(std::vector<int64_t> shape) {
    Floats values(element_count(shape));
    for (float& value : values) value = static_cast<float>(random_.between(-9, 9)) / 16;
    return {std::move(shape), std::move(values)};
  }

  ValueId value(DType type, std::optional<std::vector<int64_t>> shape = {},
                WeightPtr constant = {}) {
    values->push_back({cat('v', values->size()), type, std::move(shape), std::move(constant)});
    return static_cast<ValueId>(values->size() - 1);
  }
  template <class T>
  ValueId constant(DType type, const std::vector<int64_t>& shape, const std::vector<T>& elements) {
    return value(type, shape, copied_weight(type, shape, std::as_bytes(std::span(elements))));
  }
  ValueId constant(const Array& array) { return constant(DType::f32, array.shape, array.values); }
  ValueId input(const std::vector<int64_t>& shape) {
    return graph.inputs.emplace_back(value(DType::f32, shape));
  }

  /// Adds a node to `graph`, and returns its one output.
  ValueId node(const char* type, std::vector<ValueId> inputs, DType result = DType::f32,
               Attributes attributes = {}, int version = 13) {
    const ValueId output = value(result);
    graph.nodes.push_back(std::make_shared<OnnxNode>(
        OnnxNode{type, "", type, version, std::move(inputs), {output}, std::move(attributes)}));
    return output;
  }

  void load(ValueId output, const std::shared_ptr<ProgramArchive>& archive = {}) {
    graph.outputs = {output};
    model_.emplace(engine.load(
        graph, *values, archive ? std::optional(Engine::Programs{"", archive}) : std::nullopt));
  }

  /// From the host to the host.
  Task run(const Array& given, Array& result) {
    const Turn turn;
    const std::shared_ptr<Memory>& memory = engine.session().memory;
    const DeviceTensor input = DeviceTensor::allocate(memory, DType::f32, given.shape);
    input.allocation->upload(0, std::as_bytes(std::span(given.values)));
    // As if a kernel had made it, so that the host knows nothing of its values.
    input.allocation->written(0, input.bytes());
    DeviceTensor output;
    const Model::Destination destination = [&](size_t, DType type,
                                               const std::vector<int64_t>& shape) {
      return output = DeviceTensor::allocate(memory, type, shape);
    };
    Run run(engine.session(), std::nullopt);
    const std::span inputs(&input, 1);
    co_await model_->run(run, inputs, destination);
    result.shape = output.shape;
    result.values.resize(element_count(output.shape));
    co_await output.allocation->download(0, std::as_writable_bytes(std::span(result.values)));
  }

  std::shared_ptr<ValueTable> values = std::make_shared<ValueTable>();
  Subgraph graph{values};
  Engine engine;

 private:
  static Options options(std::map<std::string, std::string> given = {}) {
    given.insert({{"poisonScratch", "1"}, {"forceCpuNodeNames", "Neg"}, {"programCache", "0"}});
    return parse_options(given);
  }

  std::optional<Model> model_;
  Random random_{1};
};

inline Array product_of(const Array& a, const Array& b) {
  const int64_t depth = b.shape[0];
  const int64_t width = b.shape[1];
  Array result{{a.shape[0], width}, Floats(a.shape[0] * width)};
  for (int64_t i = 0; i < std::ssize(result.values); ++i) {
    for (int64_t k = 0; k < depth; ++k)
      result.values[i] += a.values[i / width * depth + k] * b.values[k * width + i % width];
  }
  return result;
}

inline Array transposed(const Array& x) {
  Array result{{x.shape[1], x.shape[0]}, x.values};
  for (int64_t i = 0; i < std::ssize(x.values); ++i)
    result.values[i % x.shape[1] * x.shape[0] + i / x.shape[1]] = x.values[i];
  return result;
}

inline Array as_head(const Array& x) { return {{1, 1, x.shape[0], x.shape[1]}, x.values}; }

inline Array attention_of(const Array& q, const Array& k, const Array& v, bool causal) {
  Array weights = product_of(q, transposed(k));
  const int64_t keys = k.shape[0];
  for (int64_t row = 0; row < q.shape[0]; ++row) {
    const std::span scores = std::span(weights.values).subspan(row * keys, keys);
    float total = 0;
    for (int64_t i = 0; i < keys; ++i)
      total += scores[i] =
          causal && i > row ? 0 : std::exp(scores[i] / std::sqrt(static_cast<float>(q.shape[1])));
    for (float& weight : scores) weight /= total;
  }
  return product_of(weights, v);
}

inline void expect_close(const Array& actual, const Array& expected, double tolerance = 1e-5) {
  ASSERT_EQ(actual.shape, expected.shape);
  for (size_t i = 0; i < actual.values.size(); ++i)
    ASSERT_NEAR(actual.values[i], expected.values[i], tolerance) << "at " << i;
}

}  // namespace reprise::test
