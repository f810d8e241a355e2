// The kernels for matrices of bf16 and of bytes, which lavapipe does not have.
#include <cfloat>
#include <cmath>
#include <limits>

#include "engine/interpreter.h"
#include "engine/test_model.h"
#include "kernels/codegen/bf16x3.h"

namespace reprise::test {
namespace {

class MatrixTypes : public testing::Test {
 protected:
  static Array run(TestModel& model, ValueId output, const Array& x, bool on_unit = true) {
    const int64_t before = interpreted_products();
    Array result;
    model.load(output);
    model.run(x, result).get();
    EXPECT_EQ(interpreted_products() > before, on_unit);
    return result;
  }

  Array multiplied(const Array& a, const Array& b, const std::string& tuning) const {
    TestModel model(adapter_, {{"tuning", tuning}});
    return run(model, model.node("MatMul", {model.input(a.shape), model.constant(b)}), a);
  }

  /// From `least` up to one, times `scale`, with all of f32's digits.
  Array reals(std::vector<int64_t> shape, float scale = 1, int64_t least = -1) {
    constexpr int64_t kOne = 1 << 24;
    Floats values(element_count(shape));
    for (float& value : values)
      value = static_cast<float>(random_.between(least * kOne, kOne)) / kOne * scale;
    return {std::move(shape), std::move(values)};
  }

  static std::vector<Tile> tiles_of(MatrixType type) {
    std::vector<Tile> tiles;
    for (Tile tile : large_gpu().tiles) {
      tile.splits = 1 + static_cast<int>(tiles.size()) % 2;
      if (tile.matrix == type) tiles.push_back(tile);
    }
    EXPECT_GE(tiles.size(), 4);
    return tiles;
  }

  static constexpr const char* kSmallTile = "32x32x32/b16x16/1/1";
  const Adapter& adapter_ = interpreter_of(Vendor::nvidia, {16, 16, 16, 32, true, true});
  Random random_{3};
};

double relative_error(const Array& actual, const Array& expected) {
  EXPECT_EQ(actual.shape, expected.shape);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    error = std::hypot(error, double{actual.values.at(i)} - expected.values[i]);
    size = std::hypot(size, expected.values[i]);
  }
  return error / size;
}

TEST_F(MatrixTypes, EveryTileOfBf16x3IsAccurate) {
  for (const Tile& tile : tiles_of(MatrixType::bf16)) {
    SCOPED_TRACE(to_string(tile));
    const Array a = reals({tile.rows + 3, 2 * tile.depth + 9});
    const Array b = reals({a.shape[1], tile.columns - 5});
    EXPECT_LT(relative_error(multiplied(a, b, to_string(tile)), product_of(a, b)), 1e-5);
  }
}

TEST_F(MatrixTypes, Bf16x3KeepsTheRangeOfF32) {
  for (const auto& [left, right] : {std::pair(1e-20F, 1.0F), std::pair(1e20F, 1e15F),
                                    std::pair(1e-20F, 1e20F), std::pair(1e-15F, 1e-15F)}) {
    const Array a = reals({20, 40}, left);
    const Array b = reals({40, 20}, right);
    EXPECT_LT(relative_error(multiplied(a, b, kSmallTile), product_of(a, b)), 1e-5) << left;
  }
}

TEST_F(MatrixTypes, AWordHoldsBothPartsOfAnF32) {
  const Array x = reals({1000}, 1e-20F);
  Array joined = x;
  for (float& value : joined.values)
    value = std::bit_cast<float>(join_bf16(split_bf16(value)).bits());
  EXPECT_LT(relative_error(joined, x), 4e-6);
}

TEST_F(MatrixTypes, LongSumsOfBf16x3DoNotShrink) {
  const Array a = reals({9, 8192}, 1, 0);
  const Array b = reals({8192, 9}, 1, 0);
  EXPECT_LT(relative_error(multiplied(a, b, kSmallTile), product_of(a, b)), 1e-5);
}

TEST_F(MatrixTypes, Bf16x3KeepsInfinitiesAndNaN) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  Array a = reals({16, 32});
  Array b = reals({32, 16}, 0.5);
  const std::array specials{kInfinity, -kInfinity, FLT_MAX, -FLT_MAX,
                            std::bit_cast<float>(0x7FFFFFFFU)};
  for (size_t row = 0; row < specials.size(); ++row) a.values[32 * row] = specials[row];
  b.values[0] = 0;
  b.values[1] = 0.25;
  const Array actual = multiplied(a, b, kSmallTile);
  const Array expected = product_of(a, b);
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const float wanted = expected.values[i];
    if (std::isfinite(wanted)) {
      ASSERT_NEAR(actual.values[i], wanted, 1e-4 * std::max(std::abs(wanted), 1.0F)) << i;
    } else {
      ASSERT_TRUE(std::isnan(wanted) ? std::isnan(actual.values[i]) : actual.values[i] == wanted)
          << i;
    }
  }
}

TEST_F(MatrixTypes, AttentionOfManyQueriesIsSplitUnlessIeeeIsAskedFor) {
  const int64_t queries = large_gpu().saturation().attention_queries + 1;
  const Array q = reals({queries, 16}, 4);
  const std::array kv{reals({70, 16}), reals({70, 16})};
  for (const std::string precision : {"f32", "ieee"}) {
    TestModel model(adapter_, {{"tuning", "gpu"}, {"precision", precision}});
    const ValueId y = model.node("Attention",
                                 {model.input(as_head(q).shape), model.constant(as_head(kv[0])),
                                  model.constant(as_head(kv[1]))},
                                 DType::f32, {}, 23);
    EXPECT_LT(relative_error(run(model, y, as_head(q), precision == "f32"),
                             as_head(attention_of(q, kv[0], kv[1], false))),
              precision == "f32" ? 1e-5 : 1e-6);
  }
}

TEST_F(MatrixTypes, EveryTileOfBytesIsExact) {
  for (const Tile& tile : tiles_of(MatrixType::i8)) {
    SCOPED_TRACE(to_string(tile));
    Array a = reals({tile.rows + 3, 8 * tile.depth + 9}, 127);
    Array b = reals({a.shape[1], tile.columns - 5}, 127);
    for (Array* x : {&a, &b}) {
      for (float& value : x->values) value = std::floor(value);
    }
    TestModel model(adapter_, {{"tuning", to_string(tile)}});
    const ValueId left =
        model.node("Cast", {model.input(a.shape)}, DType::i8, {{"to", int64_t{3}}});
    const ValueId right =
        model.constant(DType::i8, b.shape, std::vector<int8_t>(b.values.begin(), b.values.end()));
    const ValueId sums = model.node("MatMulInteger", {left, right}, DType::i32);
    expect_close(run(model, model.node("Cast", {sums}, DType::f32, {{"to", int64_t{1}}}), a),
                 product_of(a, b), 0);
  }
}

}  // namespace
}  // namespace reprise::test
