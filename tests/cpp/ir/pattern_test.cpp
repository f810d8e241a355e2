// The pattern language, and what it says of a near miss.
#include "ir/pattern.h"

#include <numbers>

#include "passes/passes.h"
#include "test_graph.h"

namespace reprise::test {
namespace {

using pattern::Pattern;

TEST(Pattern, APartThatIsUsedTwiceMatchesOneTensor) {
  TestGraph graph;
  const Tensor a = graph.input({4});
  const Tensor b = graph.input({4});
  const Pattern x = pattern::any("x");
  const Pattern gated = x * pattern::op(ScalarOp::tanh, {x});
  EXPECT_TRUE(gated.match(a * tanh(a))[x] == a);
  EXPECT_FALSE(gated.match(a * tanh(b)));
}

TEST(Pattern, AnEarlierChoiceIsUndoneWhenALaterPartFails) {
  TestGraph graph;
  const Tensor a = graph.input({4});
  const Tensor b = graph.input({4});
  const Pattern x = pattern::any("x");
  const Pattern y = pattern::any("y");
  const pattern::Match found = ((x + y) / x).match((a + b) / b);
  ASSERT_TRUE(found);
  EXPECT_TRUE(found[x] == b && found[y] == a);
  EXPECT_FALSE(((x - y) / x).match((a - b) / b));
}

TEST(Pattern, AConstantMayBeNegative) {
  TestGraph graph;
  const Tensor x = graph.input({4});
  EXPECT_TRUE((pattern::any("x") * pattern::about(-0.1)).match(x * -0.1));
  EXPECT_FALSE((pattern::any("x") * pattern::about(-0.1)).match(x * 0.1));
}

std::vector<std::string> notes_on_gelu(double divisor) {
  TestGraph graph;
  const Tensor x = graph.input({8}) * graph.input({8});
  graph.outputs = {x * (apply(ScalarOp::erf, {x / divisor}) + 1) * 0.5};
  return recognize_patterns(graph)->info()->notes;
}

TEST(Pattern, ANearMissNamesWhatDiffers) {
  const std::vector<std::string> notes = notes_on_gelu(1.42);
  ASSERT_FALSE(notes.empty());
  EXPECT_TRUE(notes.back().ends_with("Gelu, because it has 1.42 in place of 1.4142135."))
      << notes.back();
}

TEST(Pattern, APartOfAMatchIsNoNearMiss) {
  EXPECT_TRUE(notes_on_gelu(std::numbers::sqrt2).empty());
}

}  // namespace
}  // namespace reprise::test
