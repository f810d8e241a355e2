#include "ops/signature.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace reprise {
namespace {

// No release of ONNX Runtime accepts a model with an input that only a later one has.
TEST(Signature, AnUnknownInputIsUnsupportedUnlessItIsAbsent) {
  Signature signature;
  signature.inputs(2);
  OnnxNode node;
  node.type = "Later";
  node.inputs = {0, 1, kAbsent};
  EXPECT_NO_THROW(signature.check(node));
  node.inputs.push_back(2);
  try {
    signature.check(node);
    ADD_FAILURE() << "the node was accepted";
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), Fault::unsupported);
    EXPECT_STREQ(error.what(), "the device does not know input 3 of Later");
  }
}

}  // namespace
}  // namespace reprise
