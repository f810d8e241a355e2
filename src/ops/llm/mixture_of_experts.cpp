// MoE and QMoE: each token goes through the few feed-forward networks that its router likes best.
#include <array>
#include <bit>
#include <cmath>

#include "ir/order.h"
#include "ops/compose.h"
#include "ops/delegate.h"
#include "ops/llm/routing.h"
#include "ops/quant/integer_matmul.h"
#include "ops/quant/quantization.h"
#include "ops/table.h"

namespace reprise {
namespace {

constexpr size_t kRouterWeights = 14;

/// One of fc1, fc2 and fc3, for all the experts.
class Projection {
 public:
  /// `number` is from 0.
  Projection(const Context& c, int number)
      : c_(c), name_(cat("fc", number + 1)), is_quantized_(c.node().type == "QMoE") {
    const size_t first = 2 + number * (is_quantized_ ? 3 : 2);
    weights_ = c.optional(first);
    bias_ = c.optional(first + (is_quantized_ ? 2 : 1));
    if (!is_quantized_) return;
    scales_ = c.optional(first + 1);
    zero_points_ = c.optional(11 + number);
    bits_ = c.integer(name_ + "_expert_weight_bits", c.integer("expert_weight_bits", 4));
    support_only(bits_ == 2 || bits_ == 4 || bits_ == 8, "the weights have ", bits_, " bits");
  }

  bool exists() const { return static_cast<bool>(weights_); }
  int64_t elements() const { return c_.symbols().fix(weights_->count()) * per_cell(); }

  /// Checks the inputs against the sizes. Older models name the matrices' axes the other way round,
  /// and store the same bytes.
  void arrange(int64_t experts, int64_t outputs, int64_t depth) {
    const Shape shape{experts, outputs, depth / per_cell()};
    const bool is_plain = same_shape(c_.symbols(), weights_->shape, shape);
    require(depth % per_cell() == 0 &&
                (is_plain ||
                 same_shape(c_.symbols(), weights_->shape, {experts, depth, outputs / per_cell()})),
            name_, "_experts_weights must have the shape ", hints(shape));
    support_only(is_plain || !is_quantized_ || c_.integer("weights_prepacked", -1) == 0,
                 "the weights have the shape of those packed for the CUDA provider. Build the "
                 "model for the CPU or WebGPU, or with qmoe_weights_prepacked=0");
    weights_ = reshape(weights_, shape);
    depth_ = depth;
    if (bias_) bias_ = reshape(bias_, {experts, 1, outputs});
    if (is_quantized_) arrange_blocks({experts, outputs});
  }

  Tensor operator()(Tensor rows, Tensor experts) const {
    Tensor matrices = entries_at(weights_, experts);
    if (is_quantized_) {
      matrices =
          c_.graph().add({prim::Dequantize{static_cast<int>(bits_), block_},
                          DType::f32,
                          joined(part(matrices->shape, 0, -1), {depth_}),
                          {matrices, entries_at(scales_, experts),
                           zero_points_ ? entries_at(zero_points_, experts)
                                        : fill(c_.graph(), DType::u8,
                                               joined(experts->shape, part(scales_->shape, 1)),
                                               {.integer = 1 << (bits_ - 1)})}});
    }
    const Tensor y = gemm(DType::f32, rows, transpose(matrices, {0, 2, 1}));
    return bias_ ? y + widen(entries_at(bias_, experts)) : y;
  }

 private:
  int64_t per_cell() const { return 8 / bits_; }

  void arrange_blocks(const Shape& rows) {
    require(static_cast<bool>(scales_), name_, "_scales are missing");
    require_rank(scales_, 2, 3);
    const int64_t blocks = scales_->rank() == 3 ? c_.symbols().fix(scales_->dim(2)) : 1;
    const int64_t given = c_.integer("block_size", 0);
    // A row with one scale is one block, of a length that any kernel's steps divide.
    block_ = blocks <= 1 ? std::bit_ceil(static_cast<uint32_t>(std::max<int64_t>(depth_, 16)))
             : given > 0 ? given
                         : depth_ / blocks;
    require(block_ >= 16 && std::has_single_bit(static_cast<uint64_t>(block_)) &&
                (depth_ - 1) / block_ + 1 == blocks &&
                same_shape(c_.symbols(), part(scales_->shape, 0, 2), rows),
            name_, "_scales do not fit the weights, in blocks of a power of two from 16");
    if (zero_points_) {
      require_rank(zero_points_, scales_->rank(), scales_->rank());
      zero_points_ =
          reshape(bit_fields(zero_points_, bits_, scales_->dim(-1)), joined(rows, {blocks}));
    }
    scales_ = reshape(scales_, joined(rows, {blocks}));
    weights_ = as_words(weights_);
  }

  const Context& c_;
  std::string name_;
  bool is_quantized_;
  int64_t bits_ = 8;
  int64_t depth_ = 0;
  int64_t block_ = 0;
  Tensor weights_;
  Tensor scales_;
  Tensor zero_points_;
  Tensor bias_;
};

/// `linear` is the other half of a gated unit, or null.
Tensor activated(const Context& c, const std::string& name, Tensor x, Tensor linear) {
  if (name == "swiglu") {
    const double limit = c.real("swiglu_limit", INFINITY);
    const bool limits_after = c.flag("swiglu_limit_after_activation");
    const auto limited = [&](Tensor y, bool now) {
      return now && std::isfinite(limit) ? minimum(y, limit) : y;
    };
    x = limited(x, !limits_after);
    x = limited(x * apply(ScalarOp::sigmoid, {x * c.real("activation_alpha", 1)}), limits_after);
    if (std::isfinite(limit)) linear = clamp(linear, -limit, limit);
    return x * (linear + c.real("activation_beta", 0));
  }
  if (name.starts_with("relu")) x = maximum(x, 0);
  if (name == "relu2") x = x * x;
  if (name == "silu") x = lower_as(c, "Swish", {x});
  if (name == "gelu" || name == "geglu") x = lower_as(c, "Gelu", {x}, {{"approximate", "tanh"}});
  return linear ? x * linear : x;
}

/// What each of a token's `chosen` experts counts for.
Tensor mixing_weights(const Context& c, Tensor logits, Tensor chosen) {
  const bool normalized = c.flag("normalize_routing_weights");
  if (!c.has(kRouterWeights))
    return normalized ? softmax(take(logits, chosen)) : take(softmax(logits), chosen);
  require(same_shape(c.symbols(), c[kRouterWeights]->shape, logits->shape),
          "router_weights do not fit router_probs");
  const Tensor weights = take(widen(c[kRouterWeights]), chosen);
  if (!normalized) return weights;
  const Tensor total = reduce(Reduction::sum, weights, {1});
  return where(equal(total, 0), 0, weights / total);
}

Tensor mixture_of_experts(Context& c) {
  const std::string activation = c.choice(
      "activation_type", "relu", {"relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"});
  std::array fc{Projection(c, 0), Projection(c, 1), Projection(c, 2)};
  const bool fused = activation.ends_with("glu") && !fc[2].exists();
  const int64_t fusion = c.integer("swiglu_fusion", 0);
  support_only(fused ? fusion == 1 || fusion == 2 : fusion == 0 || !fc[2].exists(),
               "swiglu_fusion=", fusion, " does not fit the activation and the weights");
  support_only(
      c.node().type == "MoE" || c.flag("normalize_routing_weights") || c.has(kRouterWeights),
      "ONNX Runtime's providers disagree on QMoE without normalize_routing_weights");
  support_only(c.integer("weights_prepacked", -1) != 1,
               "the weights are packed for another provider");

  require_rank(c[0], 2, 3);
  require_rank(c[1], 2, 2);
  const int64_t width = c.symbols().fix(c[0]->dim(-1));
  const int64_t count = c.symbols().fix(c[1]->dim(1));
  const int64_t choices = c.integer("k", 1);
  require(choices >= 1 && choices <= count, "k is ", choices, ", and there are ", count,
          " experts");
  const Tensor tokens = reshape(c[0], {product(part(c[0]->shape, 0, -1)), width});
  require(c.symbols().equal(c[1]->dim(0), tokens->dim(0)),
          "router_probs need a row for each token");
  if (tokens->empty()) return c[0];
  const int64_t inner = fc[1].elements() / count / width;
  require(inner > 0, "fc2_experts_weights do not fit ", count, " experts");
  fc[0].arrange(count, fused ? 2 * inner : inner, width);
  fc[1].arrange(count, width, inner);
  if (fc[2].exists()) fc[2].arrange(count, inner, width);

  const auto feed_forward = [&](Tensor rows, Tensor experts) {
    Tensor x = fc[0](rows, experts);
    Tensor linear = fc[2].exists() ? fc[2](rows, experts) : Tensor();
    if (fused) {
      const int step = fusion == 1 ? 2 : 1;
      linear = slice(x, 2, fusion == 1 ? 1 : inner, inner, step);
      x = slice(x, 2, 0, inner, step);
    }
    x = activated(c, activation, x, linear);
    // Matrix units take blocks of rows only in the model's type.
    return fc[1](rows->dim(1) == 1 ? x : cast(x, c[0]->type), experts);
  };
  const Tensor logits = widen(c[1]);
  const Tensor chosen = sorted_positions(with_last_axis(logits), choices, true);
  const Tensor weights = with_last_axis(mixing_weights(c, logits, chosen));
  const Tensor terms = through_experts(tokens, chosen, count, feed_forward) * weights;
  return reshape(cast(reduce(Reduction::sum, terms, {1}), c[0]->type), c[0]->shape);
}

}  // namespace

void add_mixture_of_experts_operators(OperatorTable& table) {
  const auto add = [&](const char* name) -> Signature& {
    return table.add(name, 1, mixture_of_experts, kMicrosoftDomain)
        .reads("activation_alpha activation_beta activation_type k swiglu_fusion swiglu_limit")
        .flags("normalize_routing_weights swiglu_limit_after_activation")
        .number("use_sparse_mixer", 0);
  };
  add("MoE").inputs(8);
  add("QMoE")
      .inputs(kRouterWeights + 1)
      .reads(
          "block_size expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits "
          "fc3_expert_weight_bits weights_prepacked")
      .choice("quant_type", "int")
      .ignores("accuracy_level");
}

}  // namespace reprise
