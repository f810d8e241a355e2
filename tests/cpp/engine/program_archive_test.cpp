// One process writes Programs out, and another runs them.
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/platform.h"
#include "engine/test_model.h"

namespace reprise::test {
namespace {

constexpr int64_t kDepth = 12;

/// It has packed and folded weights, a size that a formula computes, a checked index, and a second
/// stage whose size is data. It gives the first columns of x W^T + 3, as many as half its rows.
struct Example {
  explicit Example(const std::shared_ptr<ProgramArchive>& archive) {
    const auto numbers = [&](const std::vector<int64_t>& values) {
      return model.constant(DType::i64, {std::ssize(values)}, values);
    };
    const auto scalar = [&](float value) { return model.constant({{}, {value}}); };
    const auto cast = [&](ValueId x, DType type) {
      return model.node("Cast", {x}, type, {{"to", int64_t{type == DType::f32 ? 1 : 7}}});
    };
    const ValueId x = model.input({-1, kDepth});
    const ValueId product =
        model.node("MatMul", {x, model.node("Transpose", {model.constant(weights)})});
    const ValueId zero = model.node(
        "Mul",
        {model.node("ReduceMax", {product}, DType::f32, {{"keepdims", int64_t{0}}}), scalar(0)});
    const ValueId rows = cast(model.node("Gather",
                                         {model.node("Shape", {x}, DType::i64),
                                          model.constant(DType::i64, {}, std::vector<int64_t>{0})},
                                         DType::i64),
                              DType::f32);
    const ValueId columns =
        model.node("Range", {scalar(0), model.node("Mul", {rows, scalar(0.5F)}), scalar(1)});
    const ValueId chosen = model.node("Gather", {product, cast(columns, DType::i64)}, DType::f32,
                                      {{"axis", int64_t{1}}});
    const ValueId ones =
        model.node("Add", {zero, model.node("Sqrt", {model.constant({{2}, {1, 0}})})});
    const ValueId shape = model.node("Sub", {numbers({1, -1}), cast(ones, DType::i64)}, DType::i64);
    model.load(model.node("Add", {model.node("Reshape", {chosen, shape}), scalar(3)}), archive);
  }

  void check(int64_t rows) {
    const Array x = model.draw({rows, kDepth});
    const int64_t columns = (rows + 1) / 2;
    Array turned{{kDepth, columns}, Floats(kDepth * columns)};
    for (int64_t i = 0; i < kDepth * columns; ++i)
      turned.values[i] = weights.values[i % columns * kDepth + i / columns];
    Array expected = product_of(x, turned);
    for (float& value : expected.values) value += 3;
    Array result;
    model.run(x, result).get();
    expect_close(result, expected);
  }

  TestModel model;
  Array weights = model.draw({20, kDepth});
};

/// Exits with 0 if the Programs in `path` serve other sizes rightly, with nothing compiled.
[[noreturn]] void run_saved(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto archive = std::make_shared<ProgramArchive>();
  archive->merge(
      Serialized(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()));
  const size_t saved = archive->size();
  // Weights are numbered in each process as they are made, and nothing may depend on that.
  copied_weight(DType::u8, {0}, {});
  {
    Example example(archive);
    for (const int64_t rows : {9, 3, 40}) example.check(rows);
    EXPECT_TRUE(fails_with("out of range", [&] {
      Array result;
      example.model.run(example.model.draw({42, kDepth}), result).get();
    }));
  }
  std::fprintf(stderr, "%zu saved, %zu compiled", saved, archive->size() - saved);
  std::exit(testing::Test::HasFailure() ? 1 : 0);
}

TEST(ProgramArchive, AnotherProcessRunsWhatThisOneCompiled) {
  // The other process starts this test again, and inherits the variable.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const char* variable = "REPRISE_TEST_ARCHIVE";
  std::string path = environment_variable(variable);
  if (path.empty()) {
    const auto archive = std::make_shared<ProgramArchive>();
    Example(archive).check(9);
    path = cat(testing::TempDir(), "reprise-programs-", process_id());
    const Serialized bytes = archive->bytes();
    std::ofstream(path, std::ios::binary)
        .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
  const TemporaryVariable inherited(variable, path.c_str());
  EXPECT_EXIT(run_saved(path), testing::ExitedWithCode(0), "2 saved, 0 compiled");
  std::filesystem::remove(path);
}

TEST(ProgramArchive, RefusesOtherBytes) {
  Serialized bytes = ProgramArchive().bytes();
  ProgramArchive archive;
  archive.merge(bytes);
  EXPECT_EQ(archive.size(), 0);
  bytes.pop_back();
  EXPECT_TRUE(fails_with("not Programs", [&] { archive.merge(bytes); }));
}

}  // namespace
}  // namespace reprise::test
