// The layers that hybrid models have in place of attention: a state of fixed size, and its gates.
#include <cmath>

#include "ir/kv_cache.h"
#include "ops/compose.h"
#include "ops/delegate.h"
#include "ops/llm/heads.h"

namespace reprise {
namespace {

/// With `state_window`, the input and the output hold the states after each of the last few tokens,
/// along a leading axis, so that a speculative decoder can go back to one of them.
class State {
 public:
  /// The input `past` holds states of `shape`. Without it they are zeros.
  State(const Context& c, size_t past, const Shape& shape)
      : shape_(shape), window_(window_of(c)), carried_(given(c, past)) {}

  /// How many states come before the last.
  int64_t earlier() const { return std::max<int64_t>(window_ - 1, 0); }
  Tensor past() const {
    return window_ == 0 ? carried_.past()
                        : reshape(slice(carried_.past(), 0, earlier(), 1), shape_);
  }
  /// The output of a run with no token.
  Tensor unchanged() const { return carried_.present(carried_.past()); }
  /// `states` are those of the window. One from before the first of `tokens` becomes zeros.
  Tensor present(std::vector<Tensor> states, Dim tokens) const {
    if (window_ == 0) return carried_.present(states[0]);
    for (Tensor& state : states) state = reshape(state, joined({1}, shape_));
    const Tensor all = concat(std::move(states), 0);
    const Tensor slot = counting(*all->graph, DType::i32, window_, 0, all->rank());
    return carried_.present(where(less(slot + size_like(slot, tokens), window_), 0, all));
  }

 private:
  static int64_t window_of(const Context& c) {
    const int64_t window = c.integer("state_window", 0);
    require(window >= 0 && window <= 8, "state_window must be from 0 to 8");
    return window;
  }
  Tensor given(const Context& c, size_t past) const {
    const Shape shape = window_ == 0 ? shape_ : joined({window_}, shape_);
    if (!c.has(past)) return fill(c.graph(), c[0]->type, shape, {});
    require(same_shape(c.symbols(), c[past]->shape, shape), "past_state must have the shape ",
            hints(shape));
    return c[past];
  }

  Shape shape_;
  int64_t window_;
  CarriedState carried_;
};

/// A depthwise convolution over time, which goes on from the inputs that the last run ended with.
Outputs causal_convolution(Context& c) {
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
  const State state(c, 3, shape);
  const Dim tokens = c[0]->dim(time);
  if (c[0]->empty()) return {c[0], state.unchanged()};
  // The convolution may come after the update, so it reads a copy.
  const Tensor whole = concat({materialized(state.past()), c[0]}, time);
  Tensor y = widen(
      lower_as(c, "Conv", {last ? move_axis(as_rows(whole, 2), 1, 2) : whole, c[1], c.optional(2)},
               {{"group", c.symbols().fix(c[1]->dim(0))}, {"dilations", std::vector{dilation}}}));
  if (activation != "none") y = lower_as(c, "Swish", {y});
  std::vector<Tensor> states;
  for (int64_t back = state.earlier(); back >= 0; --back)
    states.push_back(slice(whole, time, max(tokens - back, 0), kept));
  return {reshape(cast(last ? move_axis(y, 1, 2) : y, c[0]->type), c[0]->shape),
          state.present(std::move(states), tokens)};
}

/// A gate that the rule needs, as [batch, heads, tokens, 1 or `size`].
Tensor gate_of_heads(const Context& c, size_t input, const char* name, const Shape& key_shape) {
  require(c.has(input), "this update_rule needs ", name);
  require_rank(c[input], 3, 3);
  const Dim heads = c.symbols().equal(c[input]->dim(2), 1) ? 1 : key_shape[1];
  return split_heads(widen(c[input]), heads.constant());
}

/// The operands of `prim::LinearAttention` that have an entry for each token. `rate` may be null.
struct Sequence {
  Tensor query;
  Tensor key;
  Tensor decay;
  Tensor value;
  Tensor rate = {};

  /// `count` tokens from `first`, after `padding` ones that leave a state as it is.
  Sequence piece(int64_t padding, Dim first, Dim count) const {
    if (padding == 0) return *this;
    const auto cut = [&](Tensor x, int axis, double neutral = 0) {
      return x ? slice(pad_axis(x, axis, padding, 0, {.real = neutral}), axis, first, count) : x;
    };
    return {cut(query, 3), cut(key, 2), cut(decay, 2, 1), cut(value, 2), cut(rate, 2)};
  }

  /// The outputs, as [batch, heads, queries, tokens, size], and the state after them.
  std::pair<Tensor, Tensor> run(Tensor past) const {
    const Dim size = key->dim(3);
    const Dim rows = query->dim(2) * query->dim(3);
    Node node{prim::LinearAttention{},
              DType::f32,
              {key->dim(0), key->dim(1), rows + size, value->dim(3)},
              {query, past, key, decay, value}};
    if (rate) node.inputs.push_back(rate);
    const Tensor all = value->empty() ? past : past->graph->add(std::move(node));
    return {reshape(slice(all, 2, size, rows), joined(part(query->shape, 0, -1), {value->dim(3)})),
            slice(all, 2, 0, size)};
  }
};

Outputs linear_attention(Context& c) {
  using prim::LinearAttention;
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
  const State state(c, 3, {batch, heads, size, value->dim(3)});
  const int64_t queries = output_heads / heads;
  Sequence sequence{reshape(query, {batch, heads, queries, tokens, size}), key, literal(key, 1),
                    value};
  if (rule.starts_with("gated")) sequence.decay = exp(gate_of_heads(c, 4, "decay", key->shape));
  sequence.decay = broadcast_to(sequence.decay, key->shape);
  if (rule.ends_with("delta")) {
    const Tensor rate = gate_of_heads(c, 5, "beta", key->shape);
    sequence.rate = reshape(broadcast_to(rate, joined(each_token, {1})), each_token);
  }
  // Tokens that change nothing come first, so that each state of a window ends a piece of its own.
  const int64_t earlier = state.earlier();
  std::vector<Tensor> outputs;
  std::vector<Tensor> states;
  for (int64_t i = 0; i <= earlier; ++i) {
    const Sequence piece =
        i == 0 ? sequence.piece(earlier, 0, tokens) : sequence.piece(earlier, tokens + i - 1, 1);
    const auto [output, after] = piece.run(i == 0 ? widen(state.past()) : states.back());
    outputs.push_back(output);
    states.push_back(after);
  }
  const double given = c.real("scale", 0);
  const Tensor y = reshape(slice(concat(std::move(outputs), 3), 3, earlier, tokens),
                           {batch, output_heads, tokens, value->dim(3)}) *
                   (given == 0 ? 1 / std::sqrt(size) : given);
  return {join_heads(cast(y, c[0]->type)),
          value->empty() ? state.unchanged() : state.present(std::move(states), tokens)};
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
