// RNN, GRU and LSTM. Each becomes one product of the whole input, and one recurrence that has both
// directions. The state is f32 throughout.
#include <algorithm>
#include <cctype>

#include "ir/recurrence.h"
#include "ops/compose.h"
#include "ops/delegate.h"
#include "ops/quant/quantization.h"
#include "ops/table.h"

namespace reprise {
namespace {

enum Input : uint8_t {
  kSequence,
  kWeights,
  kRecurrence,
  kBias,
  kLengths,
  kInitialState,
  kPeepholes = kInitialState + 2,
  // DynamicQuantizeLSTM has these too, each followed by its zero point.
  kWeightScale,
  kRecurrenceScale = kWeightScale + 2,
};

using Activation = std::function<Tensor(Tensor)>;

/// `next` returns the next value of activation_alpha or activation_beta, or else the default given.
Activation activation(const Context& c, std::string name,
                      const std::function<double(int, double)>& next) {
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto standard = [&](const char* type, std::vector<double> defaults = {}) -> Activation {
    Attributes attributes;
    for (int i = 0; i < std::ssize(defaults); ++i)
      attributes[i == 0 ? "alpha" : "beta"] = static_cast<float>(next(i, defaults[i]));
    return [&c, type, attributes](Tensor x) { return lower_as(c, type, {x}, attributes); };
  };
  if (name == "sigmoid") return standard("Sigmoid");
  if (name == "tanh") return standard("Tanh");
  if (name == "relu") return standard("Relu");
  if (name == "softsign") return standard("Softsign");
  if (name == "softplus") return standard("Softplus");
  if (name == "leakyrelu") return standard("LeakyRelu", {0.01});
  if (name == "thresholdedrelu") return standard("ThresholdedRelu", {1});
  if (name == "elu") return standard("Elu", {1});
  if (name == "hardsigmoid") return standard("HardSigmoid", {0.2, 0.5});
  if (name == "affine") return [a = next(0, 1), b = next(1, 0)](Tensor x) { return a * x + b; };
  require(name == "scaledtanh", "unknown activation ", name);
  return [a = next(0, 1), b = next(1, 1)](Tensor x) { return a * tanh(b * x); };
}

enum class Kind : uint8_t { rnn, gru, lstm };

/// Block `number` of `size` elements along the last axis.
Tensor block(Tensor x, int number, Dim size) {
  return slice(x, x->rank() - 1, size * number, size);
}

/// The sequence lengths as [batch, 1], looked up in a table of the valid ones so that the device
/// reports any other.
Tensor checked_lengths(Tensor lengths, Dim steps) {
  const Tensor valid = counting(*lengths->graph, DType::i32, steps + 1);
  return with_last_axis(take_along(valid, 0, lengths, Bounds::natural));
}

std::vector<Activation> activations_of(const Context& c, Kind kind, int directions, int which) {
  std::vector<std::string> defaults{"Sigmoid", "Tanh", "Tanh"};
  if (kind != Kind::lstm)
    defaults = {defaults.begin() + (kind == Kind::rnn ? 1 : 0), defaults.end() - 1};
  const ptrdiff_t count = std::ssize(defaults);
  const bool given = !c.texts("activations").empty();
  const std::vector<std::string> names = given ? c.texts("activations") : defaults;
  require(!given || std::ssize(names) >= count * directions, "each direction needs ", count,
          " activations");
  std::array unused{c.reals("activation_alpha"), c.reals("activation_beta")};
  const auto next = [&](int list, double otherwise) {
    std::vector<float>& values = unused.at(list);
    if (values.empty()) return otherwise;
    const double value = values.front();
    values.erase(values.begin());
    return value;
  };
  std::vector<Activation> all(names.size());
  for (size_t i = 0; i < names.size(); ++i) all[i] = activation(c, names[i], next);
  const auto first = all.begin() + (given ? which * count : 0);
  return {first, first + count};
}

class Layer {
 public:
  Layer(Context& c, Kind kind)
      : c_(c),
        kind_(kind),
        direction_(c.text("direction", "forward")),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        gates_(kind == Kind::lstm  ? 4
               : kind == Kind::gru ? 3
                                   : 1),
        states_(kind == Kind::lstm ? 2 : 1),
        batch_first_(c.flag("layout")),
        quantized_(c.node().domain == kMicrosoftDomain),
        resets_last_(kind == Kind::gru && c.integer("linear_before_reset", 0) != 0) {
    require_rank(c[kRecurrence], 3, 3);
    require_rank(c[kSequence], 3, 3);
    x_ = batch_first_ ? move_axis(c[kSequence], 1, 0) : c[kSequence];
    steps_ = x_->dim(0);
    batch_ = x_->dim(1);
    hidden_ = c[kRecurrence]->dim(quantized_ ? 1 : 2);
    check_shapes();
    if (c.has(kLengths)) lengths_ = checked_lengths(c[kLengths], steps_);
    input_ = share_of_input();
  }

  Outputs lower() {
    const Recurred result =
        recur(steps_, matrices(), initial_states(),
              [&](const auto& sums, const auto& now) { return cell(sums, now); });
    const auto arranged = [&](Tensor y, Tensor time) {
      if (lengths_) y = where(less(time, lengths_), y, 0);
      return cast(batch_first_ ? move_axis(y, -2, 0) : y, x_->type);
    };
    std::vector outputs{arranged(turned(result.history), times())};
    for (int state = 0; state < states_; ++state)
      outputs.push_back(arranged(result.last[state], fill(c_.graph(), DType::i32, {}, {})));
    return outputs;
  }

 private:
  using Tensors = std::vector<Tensor>;

  /// Such a GRU multiplies twice in a step: the state, and then the state after its reset.
  bool has_two_phases() const { return kind_ == Kind::gru && !resets_last_; }

  void check_shapes() const {
    const Dim width = hidden_ * gates_;
    const auto expect = [&](size_t input, const Shape& shape) {
      require(!c_.has(input) || same_shape(c_.symbols(), c_[input]->shape, shape), "input ", input,
              " must have the shape ", hints(shape));
    };
    require(!c_.has("hidden_size") || c_.symbols().equal(hidden_, c_.integer("hidden_size")),
            "hidden_size does not fit the weights");
    for (const auto& [input, depth] : {std::pair(kWeights, x_->dim(2)), {kRecurrence, hidden_}}) {
      expect(input,
             quantized_ ? Shape{directions_, depth, width} : Shape{directions_, width, depth});
    }
    for (size_t input = kWeightScale; quantized_ && input < kRecurrenceScale + 2; ++input)
      expect(input, c_[input]->rank() == 2 ? Shape{directions_, width} : Shape{directions_});
    expect(kBias, {directions_, 2 * width});
    expect(kLengths, {batch_});
    expect(kPeepholes, {directions_, 3 * hidden_});
    for (int state = 0; state < states_; ++state) {
      expect(kInitialState + state, batch_first_ ? Shape{batch_, directions_, hidden_}
                                                 : Shape{directions_, batch_, hidden_});
    }
  }

  /// `x`, which is [steps, directions, ...], from the order of time to that of the steps, or back.
  Tensor turned(Tensor x) const {
    if (directions_ == 1) return direction_ == "reverse" ? reversed(x, 0) : x;
    return concat({slice(x, 1, 0, 1), reversed(slice(x, 1, 1, 1), 0)}, 1);
  }

  /// [steps, directions, ...] as the cell reads it.
  Tensor for_cell(Tensor x) const {
    return reshape(turned(x), joined({steps_, 1}, part(x->shape, 1)));
  }

  Tensor times() const {
    return broadcast_to(counting(c_.graph(), DType::i32, steps_, 0, 4),
                        {steps_, directions_, 1, 1});
  }

  /// Block `number` of an input that has a row for each direction.
  Tensor parameter(Input input, int number) const {
    // The blocks of a constant would each become a constant, and take a binding. A copy's do not.
    const Tensor x = widen(c_[input]);
    const Tensor copy =
        c_.graph().add({prim::Copy{prim::Copy::Purpose::materialize}, x->type, x->shape, {x}});
    return reshape(block(copy, number, hidden_), {directions_, 1, hidden_});
  }

  /// A scale or a zero point as [directions, gates x hidden, 1].
  Tensor per_gate(size_t input) const {
    const Dim columns = c_[input]->rank() == 2 ? c_[input]->dim(1) : 1;
    return broadcast_to(reshape(c_[input], {directions_, columns, 1}),
                        {directions_, hidden_ * gates_, 1});
  }

  /// [steps, batch, directions x gates x hidden]
  Tensor product_of_input() const {
    const Dim columns = hidden_ * gates_ * directions_;
    const Tensor given = quantized_ ? transpose(c_[kWeights], {0, 2, 1}) : c_[kWeights];
    const Tensor weights = transpose(reshape(given, {columns, x_->dim(2)}), {1, 0});
    if (!quantized_) return matmul(widen(x_), widen(weights));
    // What pads a sequence must not widen the range.
    const Tensor time = counting(c_.graph(), DType::i32, steps_, 0, 3);
    return product_in_floats(
        quantize_dynamically(lengths_ ? where(less(time, lengths_), x_, 0) : x_),
        {weights, flat(per_gate(kWeightScale)), flat(per_gate(kWeightScale + 1))}, {});
  }

  /// With every bias that is only added.
  Tensor share_of_input() const {
    const Dim width = hidden_ * gates_;
    Tensor sums = product_of_input();
    if (c_.has(kBias)) {
      const Tensor both = widen(c_[kBias]);
      const Tensor own = block(both, 0, width);
      sums = sums + flat(resets_last_ ? own : own + block(both, 1, width));
    }
    return move_axis(reshape(sums, {steps_, batch_, directions_, width}), 2, 1);
  }

  Tensor matrices() const {
    // The state is not rounded to bytes, which would take a reduction over it in each step.
    const Tensor reals =
        quantized_ ? dequantize(transpose(c_[kRecurrence], {0, 2, 1}), per_gate(kRecurrenceScale),
                                per_gate(kRecurrenceScale + 1))
                   : widen(c_[kRecurrence]);
    const Tensor all = reshape(reals, {directions_, gates_, hidden_, hidden_});
    if (!has_two_phases()) return reshape(all, joined({1}, all->shape));
    return move_axis(reshape(pad_axis(all, 1, 0, 1), {directions_, 2, 2, hidden_, hidden_}), 1, 0);
  }

  Tensors initial_states() const {
    Tensors states(has_two_phases() ? 3 : states_,
                   fill(c_.graph(), DType::f32, {directions_, batch_, hidden_}, {}));
    for (int state = 0; state < states_; ++state) {
      if (const size_t input = kInitialState + state; c_.has(input))
        states[state] = move_axis(widen(c_[input]), batch_first_ ? 1 : 0, 0);
    }
    return states;
  }

  /// Past the end of a sequence the state stays as it is, so a reversed one can start from the end
  /// of the longest.
  Tensors cell(const Tensors& sums, const Tensors& states) const {
    Tensors next = advance(0, sums, states);
    const Tensors backward = advance(directions_ - 1, sums, states);
    const Tensor is_first = equal(counting(c_.graph(), DType::i32, directions_, 0, 3), 0);
    for (size_t i = 0; i < next.size(); ++i) {
      if (backward[i] != next[i]) next[i] = where(is_first, next[i], backward[i]);
      if (lengths_) next[i] = where(less(for_cell(times()), lengths_), next[i], states[i]);
    }
    return next;
  }

  /// The next states, with the activations of one direction.
  Tensors advance(int which, const Tensors& sums, const Tensors& states) const {
    const std::vector<Activation> activations = activations_of(c_, kind_, directions_, which);
    const double clip = c_.real("clip", 0);
    const auto gate = [&](int function, int number, Tensor recurrent) {
      const Tensor x = for_cell(block(input_, number, hidden_)) + recurrent;
      return activations[function](c_.has("clip") ? clamp(x, -clip, clip) : x);
    };
    const Tensor h = states[0];
    if (kind_ == Kind::rnn) return {gate(0, 0, sums[0])};

    if (has_two_phases()) {
      // Between the phases, the other two states hold h and the update gate.
      const Tensor is_first = equal(counting(c_.graph(), DType::i32, 2, 0, 4), 0);
      const Tensor updated = (1 - states[2]) * gate(1, 2, sums[0]) + states[2] * states[1];
      return {where(is_first, gate(0, 1, sums[1]) * h, updated), h, gate(0, 0, sums[0])};
    }
    if (kind_ == Kind::gru) {
      const auto biased = [&](int number) {
        return c_.has(kBias) ? sums[number] + parameter(kBias, gates_ + number) : sums[number];
      };
      const Tensor update = gate(0, 0, biased(0));
      return {(1 - update) * gate(1, 2, gate(0, 1, biased(1)) * biased(2)) + update * h};
    }

    const auto peeping = [&](int number, Tensor cell) {
      const Tensor sum = sums[number];
      return gate(0, number, c_.has(kPeepholes) ? sum + cell * parameter(kPeepholes, number) : sum);
    };
    const Tensor admit = peeping(0, states[1]);
    const Tensor forget = c_.flag("input_forget") ? 1 - admit : peeping(2, states[1]);
    const Tensor cell = forget * states[1] + admit * gate(1, 3, sums[3]);
    return {peeping(1, cell) * activations[2](cell), cell};
  }

  Context& c_;
  Kind kind_;
  std::string direction_;
  int directions_;
  int gates_;
  int states_;
  bool batch_first_;
  bool quantized_;  ///< its weights are bytes, with the gates last
  bool resets_last_;
  Tensor x_;  ///< [steps, batch, features]
  Dim steps_;
  Dim batch_;
  Dim hidden_;
  Tensor lengths_;
  Tensor input_;  ///< its share of the gates: [steps, directions, batch, gates x hidden]
};

}  // namespace

void add_recurrent_operators(OperatorTable& table) {
  const auto add = [&](const char* name, Kind kind, int since = 7,
                       const std::string& domain = "") -> Signature& {
    return table.add(
                    name, since, [kind](Context& c) { return Layer(c, kind).lower(); }, domain)
        .reads("activation_alpha activation_beta activations clip hidden_size")
        .choice("direction", "forward reverse bidirectional")
        .flags("layout");
  };
  add("RNN", Kind::rnn);
  add("GRU", Kind::gru).reads("linear_before_reset");
  add("LSTM", Kind::lstm).flags("input_forget");
  add("DynamicQuantizeLSTM", Kind::lstm, 1, kMicrosoftDomain)
      .inputs(kRecurrenceScale + 2)
      .flags("input_forget");
}

}  // namespace reprise
