// The matrix kernels, on the subgroups and matrix shapes that other makers' drivers report.
#include "base/arithmetic.h"
#include "engine/interpreter.h"
#include "engine/test_model.h"

namespace reprise::test {
namespace {

struct Gpu {
  const char* name;
  Vendor vendor;
  MatrixUnit unit;
};

class MatrixShapes : public testing::TestWithParam<Gpu> {
 protected:
  /// Also checks that the matrix unit did the work.
  static Array run(TestModel& model, ValueId output, const Array& x) {
    const int64_t before = interpreted_products();
    Array result;
    model.load(output);
    model.run(x, result).get();
    EXPECT_GT(interpreted_products(), before);
    return result;
  }

  const Adapter& adapter_ = interpreter_of(GetParam().vendor, GetParam().unit);
};

/// One picture, with filters of 3x3 and no padding.
Array convolution_of(const Array& x, const Array& w) {
  const int64_t side = x.shape[2];
  const int64_t out = side - 2;
  const int64_t depth = w.shape[1] * 9;
  Array patches{{depth, out * out}, {}};
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 0; i < out * out; ++i) {
      const int64_t row = k / 9 * side + i / out + k % 9 / 3;
      patches.values.push_back(x.values[row * side + i % out + k % 3]);
    }
  }
  return {{1, w.shape[0], out, out}, product_of({{w.shape[0], depth}, w.values}, patches).values};
}

// The values are exact in f16, and so are their sums in f32.
TEST_P(MatrixShapes, EveryTileMultiplies) {
  int tried = 0;
  for (Tile tile : description_of(adapter_.capabilities).tiles) {
    if (!tile.matrix || !tile.fits(adapter_.capabilities.limits)) continue;
    tile.splits = 1 + tried++ % 2;
    for (const bool transposes : {false, true}) {
      SCOPED_TRACE(cat(tile, transposes ? ", transposed" : ""));
      TestModel model(adapter_, {{"precision", "f16"}, {"tuning", to_string(tile)}});
      const Array a = model.draw({tile.rows + 3, 2 * tile.depth + 9});
      const Array b = model.draw({a.shape[1], tile.columns - 5});
      const Array x = transposes ? transposed(a) : a;
      const ValueId input = model.input(x.shape);
      const ValueId left = transposes ? model.node("Transpose", {input}) : input;
      expect_close(run(model, model.node("MatMul", {left, model.constant(b)}), x),
                   product_of(a, b));
    }
  }
  EXPECT_GE(tried, 4);
}

TEST_P(MatrixShapes, ConvolutionMatches) {
  TestModel model(adapter_, {{"precision", "f16"}});
  const Array x = model.draw({1, 20, 13, 13});
  const Array w = model.draw({37, 20, 3, 3});
  const ValueId y = model.node("Conv", {model.input(x.shape), model.constant(w)});
  expect_close(run(model, y, x), convolution_of(x, w));
}

/// Adds MatMulNBits in `type` of an input like `x`. Gives its result in f32, and its weights.
std::pair<ValueId, Array> quantized_product(TestModel& model, const Array& x, int64_t width,
                                            DType type) {
  constexpr int64_t kBlock = 32;
  const int64_t depth = x.shape[1];
  const Array scales = model.draw({width * depth / kBlock});
  Array w{{width, depth}, {}};
  std::vector<uint8_t> packed(width * depth / 2);
  Random random(2);
  for (int64_t i = 0; i < width * depth; ++i) {
    const int64_t level = random.between(0, 15);
    packed[i / 2] |= static_cast<uint8_t>(level << (i % 2 * 4));
    w.values.push_back(static_cast<float>(level - 8) * scales.values[i / kBlock]);
  }
  std::vector<Scalar> reals;
  for (const float scale : scales.values) reals.push_back({.real = scale});
  const auto cast = [&](ValueId value, DType to) {
    return model.node("Cast", {value}, to, {{"to", int64_t{to == DType::f16 ? 10 : 1}}});
  };
  const std::vector<ValueId> inputs{
      cast(model.input(x.shape), type),
      model.constant(DType::u8, {width, depth / kBlock, kBlock / 2}, packed),
      model.value(type, scales.shape, weight_of(type, scales.shape, reals))};
  const Attributes attributes{
      {"K", depth}, {"N", width}, {"bits", int64_t{4}}, {"block_size", kBlock}};
  const ValueId y = model.value(type);
  model.graph.nodes.push_back(std::make_shared<OnnxNode>(
      OnnxNode{"product", "com.microsoft", "MatMulNBits", 1, inputs, {y}, attributes}));
  return {cast(y, DType::f32), w};
}

TEST_P(MatrixShapes, QuantisedPromptMatches) {
  TestModel model(adapter_, {{"precision", "f16"}});
  const Array x = model.draw({70, 96});
  const auto [y, w] = quantized_product(model, x, 45, DType::f32);
  expect_close(run(model, y, x), product_of(x, transposed(w)));
}

// Each tile shares out the packed words in a way of its own.
TEST_P(MatrixShapes, EveryTileDequantisesInHalves) {
  for (const Tile& tile : description_of(adapter_.capabilities).tiles) {
    if (!tile.matrix || !tile.fits(adapter_.capabilities.limits)) continue;
    SCOPED_TRACE(to_string(tile));
    TestModel model(adapter_, {{"tuning", to_string(tile)}});
    const Array x = model.draw({11, round_up(tile.depth, 32) + 32});
    const auto [y, w] = quantized_product(model, x, tile.columns - 3, DType::f16);
    Array expected = product_of(x, transposed(w));
    for (float& sum : expected.values) {
      std::array<std::byte, 2> half{};
      write_scalar(DType::f16, half.data(), 0, {.real = sum});
      sum = static_cast<float>(read_scalar(DType::f16, half.data(), 0).real);
    }
    expect_close(run(model, y, x), expected, 0);
  }
}

TEST_P(MatrixShapes, AttentionMatches) {
  for (const auto& [head, causal] :
       {std::pair{40, false}, std::pair{32, true}, std::pair{64, true}}) {
    SCOPED_TRACE(cat("heads of ", head));
    TestModel model(adapter_, {{"precision", "f16"}});
    Array q = model.draw({70, head});
    for (float& value : q.values) value *= 8;
    const std::array kv{model.draw({causal ? 70 : 150, head}),
                        model.draw({causal ? 70 : 150, head})};
    const ValueId y = model.node("Attention",
                                 {model.input(as_head(q).shape), model.constant(as_head(kv[0])),
                                  model.constant(as_head(kv[1]))},
                                 DType::f32, {{"is_causal", int64_t{causal ? 1 : 0}}}, 23);
    // The weights are rounded to f16.
    expect_close(run(model, y, as_head(q)), as_head(attention_of(q, kv[0], kv[1], causal)), 1e-3);
  }
}

TEST_P(MatrixShapes, AutomaticPrecisionNoticesATinyRow) {
  for (const Tile& tile : description_of(adapter_.capabilities).tiles) {
    if (!tile.matrix || !tile.fits(adapter_.capabilities.limits)) continue;
    SCOPED_TRACE(to_string(tile));
    TestModel model(adapter_, {{"precision", "auto"}, {"tuning", to_string(tile)}});
    Array x = model.draw({tile.rows, 40});
    const Array w = model.draw({40, 9});
    for (float& value : std::span(x.values).last(40)) value *= 0x1p-30F;
    expect_close(run(model, model.node("MatMul", {model.input(x.shape), model.constant(w)}), x),
                 product_of(x, w), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(, MatrixShapes,
                         testing::Values(Gpu{"AmdWave32", Vendor::amd, {16, 16, 16, 32}},
                                         Gpu{"AmdWave64", Vendor::amd, {16, 16, 16, 64}},
                                         Gpu{"IntelXe2", Vendor::intel, {8, 16, 16, 16}},
                                         Gpu{"IntelXe2Wide", Vendor::intel, {8, 16, 16, 32}},
                                         Gpu{"IntelAlchemist", Vendor::intel, {8, 8, 16, 16}},
                                         Gpu{"Nvidia", Vendor::nvidia, {16, 16, 16, 32}}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace reprise::test
