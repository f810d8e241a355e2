// The QLinear operators that ORT's quantiser writes: dequantise, apply a standard one, quantise.
#include "ops/delegate.h"
#include "ops/nn/convolution.h"
#include "ops/quant/quantization.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// Input `first`, which its scale and its zero point follow.
Tensor real_input(const Context& c, size_t first) {
  return dequantize(c[first], c.single(first + 1), c.single(first + 2));
}

/// `y` in `type`, by the scale that is input `scale` and the zero point after it.
Tensor quantized_output(const Context& c, Tensor y, size_t scale, DType type) {
  require(c.has(scale), "the output's scale is missing");
  return quantize(y, c.single(scale), c.single(scale + 1), type);
}

Lowering wrapping(const char* type, size_t operands) {
  return [type, operands](Context& c) {
    std::vector<Tensor> inputs(operands);
    for (size_t i = 0; i < operands; ++i) inputs[i] = real_input(c, 3 * i);
    const Tensor y = lower_as(c, type, inputs, c.node().attributes);
    return quantized_output(c, y, 3 * operands, c[0]->type);
  };
}

Lowering pooling(const char* type) {
  return [type](Context& c) {
    require_rank(c[0], 3);
    const bool last = c.flag("channels_last");
    const Tensor x = real_input(c, 0);
    // The CPU provider's quantised kernel counts the taps past the padding too.
    auto attributes = c.node().attributes;
    attributes["whole_windows"] = int64_t{1};
    const Tensor y = lower_as(c, type, {last ? channels_first(x) : x}, attributes);
    return quantized_output(c, last ? channels_last(y) : y, 3, c[0]->type);
  };
}

Tensor qlinear_concat(Context& c) {
  std::vector<Tensor> parts;
  for (size_t i = 2; i < c.inputs().size(); i += 3)
    parts.push_back(quantized_output(c, real_input(c, i), 0, c[1]->type));
  require(!parts.empty(), "there is nothing to join");
  return lower_as(c, "Concat", parts, c.node().attributes);
}

Tensor qlinear_where(Context& c) {
  return quantized_output(c, where(c[0], real_input(c, 1), real_input(c, 4)), 7, c[1]->type);
}

Tensor qlinear_softmax(Context& c) {
  const int version = c.integer("opset") < 13 ? 11 : 13;
  const Tensor y = lower_as(c, "Softmax", {real_input(c, 0)}, c.node().attributes, version);
  // The CPU provider takes a whole number of steps to span the probabilities.
  const Tensor steps = apply(ScalarOp::floor, {1 / reshape(c[3], {})});
  return saturate(y * steps, c.single(4), c[0]->type);
}

}  // namespace

void add_qlinear_operators(OperatorTable& table) {
  const auto add = [&](const char* name, Lowering lower) -> Signature& {
    return table.add(name, 1, std::move(lower), kMicrosoftDomain);
  };
  add("QLinearAdd", wrapping("Add", 2)).inputs(8);
  add("QLinearMul", wrapping("Mul", 2)).inputs(8);
  add("QLinearSigmoid", wrapping("Sigmoid", 1)).inputs(5);
  add("QLinearLeakyRelu", wrapping("LeakyRelu", 1)).inputs(5).reads("alpha");
  add("QLinearAveragePool", pooling("AveragePool"))
      .inputs(5)
      .reads("auto_pad kernel_shape pads strides")
      .flags("ceil_mode channels_last count_include_pad");
  add("QLinearGlobalAveragePool", pooling("GlobalAveragePool")).inputs(5).flags("channels_last");
  add("QLinearConcat", qlinear_concat).inputs(SIZE_MAX).reads("axis");
  add("QLinearWhere", qlinear_where).inputs(9);
  add("QLinearSoftmax", qlinear_softmax).inputs(5).reads("axis opset");
}

}  // namespace reprise
