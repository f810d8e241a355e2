// The layers that hybrid models have in place of attention: a state of fixed size, and its gates.
#include <cmath>

#include "ir/kv_cache.h"
#include "ops/compose.h"
#include "ops/delegate.h"
#include "ops/llm/heads.h"

namespace reprise {
namespace {

void decline_state_window(const Context& c) {
  support_only(c.integer("state_window", 0) == 0, "the state has a window of several tokens");
}

/// The input `past`, which must have `shape`, or else zeros of `type`.
CarriedState carried_state(const Context& c, size_t past, DType type, const Shape& shape) {
  if (!c.has(past)) return CarriedState(fill(c.graph(), type, shape, {}));
  require(same_shape(c.symbols(), c[past]->shape, shape), "past_state must have the shape ",
          hints(shape));
  return CarriedState(c[past]);
}

/// A depthwise convolution over time, which goes on from the inputs that the last run ended with.
Outputs causal_convolution(Context& c) {
  decline_state_window(c);
  support_only(c.integer("ndim", 1) == 1, "the convolution has several spatial axes");
  const std::string activation = c.choice("activation", "none", {"none", "silu", "swish"});
  const bool last = c.flag("channels_last");
  const int64_t dilation = c.integer("dilation", 1);
  require(dilation >= 1 && dilation <= INT16_MAX, "dilation is ", dilation);
  require_rank(c[0], 3, last ? INT32_MAX : 3);
  require_rank(c[1], 3, 3);
  const int time = last ? 1 : 2;
  const Dim kept = (c[1]->dim(2) - 1) * dilation;
  Shape shape = c[0]->shape;
  shape[time] = kept;
  const CarriedState state = carried_state(c, 3, c[0]->type, shape);
  if (c[0]->empty()) return {c[0], state.present(state.past())};
  // The convolution may come after the update, so it reads a copy.
  const Tensor whole = concat({materialized(state.past()), c[0]}, time);
  Tensor y = widen(
      lower_as(c, "Conv", {last ? move_axis(as_rows(whole, 2), 1, 2) : whole, c[1], c.optional(2)},
               {{"group", c.symbols().fix(c[1]->dim(0))}, {"dilations", std::vector{dilation}}}));
  if (activation != "none") y = lower_as(c, "Swish", {y});
  return {reshape(cast(last ? move_axis(y, 1, 2) : y, c[0]->type), c[0]->shape),
          state.present(slice(whole, time, c[0]->dim(time), kept))};
}

/// A gate that the rule needs, as [batch, heads, tokens, 1 or `size`].
Tensor gate_of_heads(const Context& c, size_t input, const char* name, const Shape& key_shape) {
  require(c.has(input), "this update_rule needs ", name);
  require_rank(c[input], 3, 3);
  const Dim heads = c.symbols().equal(c[input]->dim(2), 1) ? 1 : key_shape[1];
  return split_heads(widen(c[input]), heads.constant());
}

Outputs linear_attention(Context& c) {
  using prim::LinearAttention;
  decline_state_window(c);
  const std::string rule =
      c.choice("update_rule", "gated_delta", {"linear", "gated", "delta", "gated_delta"});
  Symbols& symbols = c.symbols();
  const int64_t heads = c.integer("kv_num_heads");
  const int64_t query_heads = c.integer("q_num_heads");
  const int64_t output_heads = std::max(heads, query_heads);
  require(heads > 0 && query_heads > 0 && output_heads <= INT32_MAX &&
              output_heads % std::min(heads, query_heads) == 0,
          "one of q_num_heads and kv_num_heads must be a multiple of the other");
  const Tensor query = share_heads(split_heads(widen(c[0]), query_heads), output_heads);
  const Tensor value = split_heads(widen(c[2]), heads);
  const Dim batch = query->dim(0);
  const Dim tokens = query->dim(2);
  const int64_t size = symbols.fix(query->dim(3));
  require(size > 0 && size <= LinearAttention::kLongestKey, "a head's keys must have from 1 to ",
          LinearAttention::kLongestKey, " elements");
  require_rank(c[1], 3, 3);
  const Tensor key = share_heads(split_heads(widen(c[1]), symbols.fix(c[1]->dim(2)) / size), heads);
  const Shape each_token{batch, heads, tokens};
  require(same_shape(symbols, key->shape, joined(each_token, {size})) &&
              same_shape(symbols, part(value->shape, 0, -1), each_token),
          "the keys and values do not fit the queries");
  const CarriedState state = carried_state(c, 3, c[0]->type, {batch, heads, size, value->dim(3)});
  const Tensor decay =
      rule.starts_with("gated") ? exp(gate_of_heads(c, 4, "decay", key->shape)) : literal(key, 1);
  const int64_t queries = output_heads / heads;
  Node node{LinearAttention{},
            DType::f32,
            {batch, heads, tokens * queries + size, value->dim(3)},
            {reshape(query, {batch, heads, queries, tokens, size}), widen(state.past()), key,
             broadcast_to(decay, key->shape), value}};
  if (rule.ends_with("delta")) {
    const Tensor rate = gate_of_heads(c, 5, "beta", key->shape);
    node.inputs.push_back(reshape(broadcast_to(rate, joined(each_token, {1})), each_token));
  }
  const Tensor all = value->empty() ? widen(state.past()) : c.graph().add(std::move(node));
  const double given = c.real("scale", 0);
  const Tensor y =
      reshape(slice(all, 2, size, tokens * queries), {batch, output_heads, tokens, value->dim(3)}) *
      (given == 0 ? 1 / std::sqrt(size) : given);
  return {join_heads(cast(y, c[0]->type)), state.present(slice(all, 2, 0, size))};
}

Outputs linear_attention_gate(Context& c) {
  require_rank(c[0], 1);
  const auto of_heads = [&](size_t input) { return reshape(widen(c[input]), {c[0]->dim(-1)}); };
  const Tensor decay = lower_as(c, "Softplus", {widen(c[0]) + of_heads(1)}) * of_heads(2);
  if (!c.wants(1)) return cast(decay, c[0]->type);
  require(c.has(3) && same_shape(c.symbols(), c[3]->shape, c[0]->shape),
          "beta needs b, with the shape of a");
  return {cast(decay, c[0]->type), lower_as(c, "Sigmoid", {c[3]})};
}

Tensor gated_rms_norm(Context& c) {
  const std::string activation = c.choice("activation", "silu", {"silu", "swish", "sigmoid"});
  require_rank(c[0], 1);
  require_rank(c[1], 1, 1);
  const Dim size = c[1]->dim(0);
  require(c.symbols().at_most(1, size) && c.symbols().equal(c[0]->dim(-1) % size, 0),
          "the last axis is not a multiple of the scale's length");
  require(same_shape(c.symbols(), c[2]->shape, c[0]->shape), "the gate does not fit X");
  const Shape groups = joined(part(c[0]->shape, 0, -1), {c[0]->dim(-1) / size, size});
  const Tensor unit = normalize(reshape(widen(c[0]), groups), c.real("epsilon", 1e-5), false);
  const Tensor gate =
      lower_as(c, activation == "sigmoid" ? "Sigmoid" : "Swish", {reshape(widen(c[2]), groups)});
  return reshape(cast(unit * widen(c[1]) * gate, c[0]->type), c[0]->shape);
}

Tensor gated_add(Context& c) {
  require_rank(c[0], 1);
  require(same_shape(c.symbols(), c[1]->shape, c[0]->shape) &&
              same_shape(c.symbols(), c[2]->shape, joined(part(c[0]->shape, 0, -1), {1})),
          "Y needs the shape of X, and the gate one value for each row");
  return c[0] + c[1] * c[2];
}

}  // namespace

void add_linear_attention_operators(OperatorTable& table) {
  const auto add = [&](const char* name, Lowering lower) -> Signature& {
    return table.add(name, 1, std::move(lower), kMicrosoftDomain);
  };
  table.add("CausalConvWithState", 27, causal_convolution).reads("activation");
  add("CausalConvWithState", causal_convolution)
      .inputs(4)
      .reads("activation dilation ndim state_window")
      .flags("channels_last")
      .number("input_channel_offset input_channels state_length state_update_capacity", 0)
      .number("state_channels_last", -1);
  for (Signature* signature : {&table.add("LinearAttention", 27, linear_attention),
                               &add("LinearAttention", linear_attention).inputs(6)}) {
    signature->reads("kv_num_heads q_num_heads scale state_window update_rule")
        .ignores("chunk_size");
  }
  add("LinearAttentionGate", linear_attention_gate).inputs(4);
  add("GatedRMSNorm", gated_rms_norm).inputs(3).reads("activation epsilon");
  add("GatedAdd", gated_add).inputs(3);
}

}  // namespace reprise
