// The kernel builder and the WGSL printer.
#include <limits>

#include "shader/builder.h"
#include "support.h"

namespace reprise::shader {
namespace {

using test::contains;

/// The shader of a kernel that stores what `make` computes from one element.
std::string shader_of(const std::function<Value(Value)>& make) {
  Builder k(64);
  const Array in = k.binding("in", Type::f32, Access::read);
  const Array out = k.binding("out", Type::f32, Access::write);
  out.store(k.local_index(), make(in.load(k.local_index())));
  return print_wgsl(k.module()).code;
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST(Wgsl, DeclaresParametersFirstAndBindingsInOrder) {
  Builder k(32);
  const Array in = k.binding("in", Type::f16, Access::read);
  const Array tile = k.shared("tile", Type::f32, 32);
  const Array out = k.binding("out", Type::f32, Access::write);
  tile.store(k.local_index(), in.load(k.parameter(4)));
  k.barrier();
  out.store(k.local_index(), tile.load(0));
  const Source source = print_wgsl(k.module());
  EXPECT_TRUE(source.has_parameters);
  EXPECT_EQ(source.bindings, (std::vector{Access::read, Access::write}));
  EXPECT_TRUE(source.code.starts_with("enable f16;\n"));
  for (const char* part :
       {"@binding(0) var<uniform> sizes: array<vec4<u32>, 2>;",
        "@binding(1) var<storage, read> in: array<f16>;", "var<workgroup> tile: array<f32, 32>;",
        "@binding(2) var<storage, read_write> out: array<f32>;", "@workgroup_size(32)",
        "f32(in[sizes[1].x])", "workgroupBarrier();"}) {
    EXPECT_TRUE(contains(source.code, part));
  }
}

TEST(Wgsl, ComputesEqualExpressionsOnceAndUnusedOnesNever) {
  const std::string text = shader_of([](Value x) {
    compute(Op::sqrt, x);
    return exp(x) * exp(x);
  });
  EXPECT_EQ(occurrences(text, "exp("), 1);
  EXPECT_EQ(occurrences(text, "sqrt("), 0);
}

TEST(Wgsl, BracketsKeepTheOrderOfOperations) {
  const std::string text = shader_of([](Value x) { return 3.0F - (5.0F - x); });
  EXPECT_TRUE(contains(text, "3f - (5f - "));
}

TEST(Wgsl, LiteralsAreFoldedAndExact) {
  EXPECT_TRUE(contains(shader_of([](Value) { return convert(Value(6) * 7, Type::f32); }), "42"));
  EXPECT_TRUE(contains(shader_of([](Value x) { return x * 0.1F; }), "0.1f"));
  // Two minus signs side by side would be a decrement.
  EXPECT_TRUE(contains(shader_of([](Value x) { return x - -2.5F; }), "(-2.5f)"));
}

TEST(Wgsl, InfinityIsNotAConstantExpression) {
  const std::string text =
      shader_of([](Value x) { return min(x, std::numeric_limits<float>::infinity()); });
  EXPECT_TRUE(contains(text, "bitcast<f32>((0u - group.z) + 2139095040u)"));
}

TEST(Wgsl, AValueFromABlockIsComputedAgainAfterIt) {
  Builder k(64);
  const Array out = k.binding("out", Type::f32, Access::write);
  const Value x = convert(k.local_index(), Type::f32);
  k.when(k.local_index() < 3, [&] { out.store(0, exp(x) * exp(x)); });
  out.store(1, exp(x) * exp(x));
  EXPECT_EQ(occurrences(print_wgsl(k.module()).code, "exp("), 2);
}

TEST(Wgsl, ALoadIsNotMovedPastAStore) {
  Builder k(1);
  const Array data = k.binding("data", Type::u32, Access::write);
  const Value before = data.load(0);
  data.store(0, 7);
  data.store(1, before);
  const std::string text = print_wgsl(k.module()).code;
  ASSERT_TRUE(contains(text, "data[0u] = 7u;"));
  EXPECT_LT(text.find("= data[0u];"), text.find("data[0u] = 7u;")) << text;
}

TEST(Wgsl, ALoopStaysALoop) {
  Builder k(1);
  const Array out = k.binding("out", Type::u32, Access::write);
  k.loop("step", 0, k.parameter(0), 2, [&](Value step) { out.store(step, step); });
  const std::string text = print_wgsl(k.module()).code;
  EXPECT_EQ(occurrences(text, "for (var step_"), 1);
  EXPECT_EQ(occurrences(text, "{"), occurrences(text, "}"));
}

}  // namespace
}  // namespace reprise::shader
