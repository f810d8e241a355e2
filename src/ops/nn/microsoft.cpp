// The com.microsoft operators that ONNX Runtime's optimisers leave in files.
#include <array>

#include "base/contains.h"
#include "ops/compose.h"
#include "ops/delegate.h"
#include "ops/math/reduction.h"
#include "ops/nn/convolution.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// `x` plus input `bias`, if there is one, along the last axis.
Tensor biased(const Context& c, Tensor x, size_t bias) {
  return c.has(bias) ? x + broadcast_to(widen(c[bias]), x->shape) : x;
}

Lowering gelu(const char* approximation) {
  return [approximation](Context& c) {
    const Tensor x = biased(c, widen(c[0]), 1);
    return cast(lower_as(c, "Gelu", {x}, {{"approximate", approximation}}), c[0]->type);
  };
}

Tensor bias_split_gelu(Context& c) {
  require_rank(c[0], 1);
  const Tensor x = biased(c, widen(c[0]), 1);
  require(c.symbols().equal(x->dim(-1) % 2, 0), "the last axis has no two halves");
  const Dim half = x->dim(-1) / 2;
  const int last = x->rank() - 1;
  return cast(slice(x, last, 0, half) * lower_as(c, "Gelu", {slice(x, last, half, half)}),
              c[0]->type);
}

Tensor gemm_fast_gelu(Context& c) {
  const Tensor x = biased(c, widen(lower_as(c, "MatMul", {c[0], c[1]})), 2);
  return cast(lower_as(c, "Gelu", {x}, {{"approximate", "tanh"}}), c[0]->type);
}

Tensor bias_add(Context& c) { return cast(biased(c, biased(c, widen(c[0]), 1), 2), c[0]->type); }

Tensor swish(const Context& c, Tensor x, double alpha) {
  return x * lower_as(c, "Sigmoid", {x * alpha});
}

Tensor quick_gelu(Context& c) {
  return cast(swish(c, widen(c[0]), c.real("alpha", 1.702)), c[0]->type);
}

Tensor scaled(const Context& c, Tensor x, size_t gamma) {
  return x * broadcast_to(widen(c[gamma]), x->shape);
}

Outputs simplified_layer_norm(Context& c) {
  const Tensor x = widen(c[0]);
  const int axis = resolve_axis(c.integer("axis", -1), x->rank());
  const Tensor y = lower_as(c, "RMSNormalization", {x, c[1]}, c.node().attributes);
  if (!c.wants(1)) return y;
  return {
      y,
      moments(x, axes_between(axis, x->rank()), false).inverse_deviation(c.real("epsilon", 1e-5))};
}

Lowering skip_layer_norm(bool centred) {
  return [centred](Context& c) -> Outputs {
    require_rank(c[0], 2);
    const double epsilon = c.real("epsilon", 1e-12);
    const Tensor sum = biased(c, biased(c, widen(c[0]), 1), centred ? 4 : 3);
    const Tensor y = scaled(c, normalize(sum, epsilon, centred), 2);
    const Tensor result = cast(centred ? biased(c, y, 3) : y, c[0]->type);
    if (!c.wants(1) && !c.wants(2)) return {result, {}, {}, cast(sum, c[0]->type)};
    const Moments found = moments(sum, {sum->rank() - 1}, centred);
    return {result, found.mean, found.inverse_deviation(epsilon), cast(sum, c[0]->type)};
  };
}

Outputs embed_layer_norm(Context& c) {
  require_rank(c[0], 2, 2);
  const Shape& tokens = c[0]->shape;
  const auto embedded = [&](size_t table, Tensor ids) {
    require_rank(c[table], 2, 2);
    require(c.symbols().equal(c[table]->dim(1), c[2]->dim(1)), "the embeddings differ in width");
    const Shape shape = joined(tokens, {c[table]->dim(1)});
    return widen(gather(c[table], shape, {0, axis_variables(c.symbols(), shape)[2]}, {0},
                        {with_last_axis(broadcast_to(ids, tokens))}, Bounds::natural));
  };
  Tensor sum = embedded(2, c[0]);
  sum = sum + embedded(3, c.has(8) ? c[8] : iota(c.graph(), tokens, 1));
  if (c.has(1)) sum = sum + embedded(4, c[1]);
  const Tensor y = biased(c, scaled(c, normalize(sum, c.real("epsilon", 1e-12), true), 5), 6);
  const Tensor lengths =
      c.has(7) ? reduce(Reduction::sum, cast(equal(reshape(c[7], tokens), 1), DType::i32), {1})
               : fill(c.graph(), DType::i32, {tokens[0]}, {});
  return {cast(y, c[2]->type), reshape(lengths, {tokens[0]}), cast(sum, c[2]->type)};
}

/// GroupNorm, and SkipGroupNorm with its two more inputs and its second output.
Outputs group_norm(Context& c) {
  require_rank(c[0], 3);
  const bool last = c.flag("channels_last", true);
  const auto to_last = [&](Tensor x) { return last ? x : channels_last(x); };
  const auto restored = [&](Tensor x) { return cast(last ? x : channels_first(x), c[0]->type); };
  Tensor sum = to_last(widen(c[0]));
  const Dim batch = sum->dim(0);
  const Dim channels = sum->dim(-1);
  if (c.has(3)) {
    require_rank(c[3], 2);
    Tensor skip = to_last(widen(c[3]));
    if (skip->rank() == 2)
      skip = reshape(skip, joined(joined({batch}, Shape(sum->rank() - 2, 1)), {channels}));
    sum = sum + broadcast_to(skip, sum->shape);
  }
  sum = biased(c, sum, 4);
  const int64_t groups = c.integer("groups");
  require(groups > 0 && c.symbols().equal(channels % groups, 0), "the channels do not make ",
          groups, " groups");
  const Dim places = product(part(sum->shape, 1, -1));
  const Dim width = channels / groups;
  const Tensor grouped = move_axis(reshape(sum, {batch, places, groups, width}), 1, 2);
  const Tensor unit =
      normalize(reshape(grouped, {batch, groups, places * width}), c.real("epsilon", 1e-5), true);
  const Tensor y = biased(
      c, scaled(c, reshape(move_axis(reshape(unit, grouped->shape), 2, 1), sum->shape), 1), 2);
  return {restored(c.flag("activation") ? swish(c, y, 1) : y), restored(sum)};
}

/// The activation that a fused operator names. Its parameters are a list, or attributes by name.
std::function<Tensor(Tensor)> activation_of(const Context& c) {
  constexpr std::array kKnown{
      "Relu", "LeakyRelu", "Sigmoid",  "HardSigmoid", "HardSwish",       "Tanh",   "Clip",
      "Elu",  "Selu",      "Softplus", "Softsign",    "ThresholdedRelu", "Softmax"};
  const std::string name = c.text("activation", "");
  if (name.empty()) return [](Tensor x) { return x; };
  support_only(contains(kKnown, name), "the device has no activation ", name);
  const std::vector<float> listed = c.reals("activation_params");
  if (name == "Clip") {
    support_only(listed.size() == 2, "Clip needs two activation_params");
    return [listed](Tensor x) { return clamp(x, listed[0], listed[1]); };
  }
  constexpr std::string_view kPrefix = "activation_";
  Attributes attributes;
  for (const auto& [key, value] : c.node().attributes) {
    if (key.starts_with(kPrefix)) attributes[key.substr(kPrefix.size())] = value;
  }
  if (!listed.empty()) attributes["alpha"] = listed[0];
  if (listed.size() > 1) attributes["beta"] = listed[1];
  return [&c, name, attributes](Tensor x) { return lower_as(c, name, {x}, attributes); };
}

Tensor fused_conv(Context& c) {
  const auto activation = activation_of(c);
  const Tensor y = lower_as(c, "Conv", {c[0], c[1], c.optional(2)}, c.node().attributes);
  return activation(c.has(3) ? y + broadcast_to(c[3], y->shape) : y);
}

/// The standard operator `type`, whose result and first `count` inputs have their channels last.
Lowering with_channels_last(const char* type, size_t count) {
  return [type, count](Context& c) {
    std::vector<Tensor> inputs = c.inputs();
    for (size_t i = 0; i < count; ++i) {
      require_rank(c[i], 3);
      inputs[i] = channels_first(c[i]);
    }
    return channels_last(lower_as(c, type, inputs, c.node().attributes));
  };
}

Outputs qlinear_conv(Context& c) {
  if (c.flag("channels_last")) return with_channels_last("QLinearConv", 1)(c);
  return lower_as(c, "QLinearConv", c.inputs(), c.node().attributes);
}

Lowering standard(const char* type) {
  return [type](Context& c) { return lower_as(c, type, c.inputs(), c.node().attributes); };
}

Tensor fused_gemm(Context& c) {
  const auto activation = activation_of(c);
  return activation(lower_as(c, "Gemm", c.inputs(), c.node().attributes));
}

Tensor fused_matmul(Context& c) {
  const auto activation = activation_of(c);
  const auto operand = [&](size_t input, const char* batch_transposed, const char* transposed) {
    Tensor x = c[input];
    if (c.integer(batch_transposed, 0) != 0) {
      require_rank(x, 3);
      x = move_axis(x, 0, -2);
    }
    return c.integer(transposed, 0) != 0 && x->rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Tensor y = lower_as(
      c, "MatMul", {operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")});
  return activation(y * c.real("alpha", 1));
}

}  // namespace

void add_microsoft_operators(OperatorTable& table) {
  const auto add = [&](const char* name, Lowering lower) -> Signature& {
    return table.add(name, 1, std::move(lower), kMicrosoftDomain);
  };
  add("Gelu", gelu("none"));
  add("BiasGelu", gelu("none")).inputs(2);
  add("FastGelu", gelu("tanh")).inputs(2);
  add("QuickGelu", quick_gelu).reads("alpha");
  add("BiasSplitGelu", bias_split_gelu).inputs(2);
  add("GemmFastGelu", gemm_fast_gelu).inputs(3);
  add("BiasAdd", bias_add).inputs(3);
  add("NhwcConv", with_channels_last("Conv", 2))
      .inputs(3)
      .reads("auto_pad dilations group kernel_shape pads strides");
  add("NhwcMaxPool", with_channels_last("MaxPool", 1))
      .reads("auto_pad dilations kernel_shape pads strides")
      .flags("ceil_mode");
  add("QLinearConv", qlinear_conv)
      .inputs(9)
      .reads("auto_pad dilations group kernel_shape pads strides")
      .flags("channels_last");
  add("GridSample", standard("GridSample"))
      .inputs(2)
      .reads("mode padding_mode")
      .flags("align_corners");
  add("Trilu", standard("Trilu")).inputs(2).flags("upper");
  // ORT registers this one in the standard domain.
  table.add("SimplifiedLayerNormalization", 1, simplified_layer_norm)
      .inputs(2)
      .reads("axis epsilon")
      .ignores("stash_type");
  add("SkipLayerNormalization", skip_layer_norm(true)).inputs(5).reads("epsilon");
  add("SkipSimplifiedLayerNormalization", skip_layer_norm(false)).inputs(4).reads("epsilon");
  add("EmbedLayerNormalization", embed_layer_norm)
      .inputs(9)
      .reads("epsilon")
      .ignores("mask_index_type");
  add("GroupNorm", group_norm).inputs(3).reads("epsilon groups").flags("activation channels_last");
  add("SkipGroupNorm", group_norm)
      .inputs(5)
      .reads("epsilon groups")
      .flags("activation channels_last");
  add("FusedConv", fused_conv)
      .inputs(4)
      .reads(
          "activation activation_params auto_pad dilations group kernel_shape pads "
          "strides");
  add("FusedGemm", fused_gemm)
      .inputs(3)
      .reads(
          "activation activation_alpha activation_beta activation_gamma alpha beta "
          "transA transB");
  add("FusedMatMul", fused_matmul).inputs(2).reads("alpha transA transB transBatchA transBatchB");
  add("TransposeMatMul", fused_matmul).inputs(2).reads("alpha transA transB");
  add("FusedMatMulActivation", fused_matmul)
      .inputs(2)
      .reads(
          "activation activation_alpha activation_axis activation_beta "
          "activation_gamma alpha transA transB transBatchA transBatchB");
}

}  // namespace reprise
