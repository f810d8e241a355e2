// RNN, GRU and LSTM. Each becomes one product of the whole input, a Loop over the steps, and a node
// that arranges the results. The directions share the Loop, and the state is f32 throughout.
#include <algorithm>
#include <cctype>
#include <utility>

#include "ops/compose.h"
#include "ops/delegate.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// The inputs of every node here: those of the original, and then its own.
enum Input : uint8_t {
  kSequence,
  kWeights,
  kRecurrence,
  kBias,
  kLengths,
  kInitialState,
  kPeepholes = kInitialState + 2,
  kOwn,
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

/// The original node's attributes and sizes.
struct Layer {
  explicit Layer(const Context& c)
      : cell(c.text("cell", "")),
        direction(c.text("direction", "forward")),
        directions(direction == "bidirectional" ? 2 : 1),
        gates(cell == "LSTM"  ? 4
              : cell == "GRU" ? 3
                              : 1),
        states(cell == "LSTM" ? 2 : 1),
        batch_first(c.flag("layout")) {
    require_rank(c[kRecurrence], 3, 3);
    hidden = c[kRecurrence]->dim(2);
  }

  bool is_reversed(int which) const { return direction == "reverse" || which == 1; }

  std::string cell;
  std::string direction;
  int directions;
  int gates;
  int states;
  bool batch_first;
  Dim hidden;
};

Tensor entry(Tensor x, Dim which) { return reshape(slice(x, 0, which, 1), part(x->shape, 1)); }

/// One direction's weights, as the right operand of a product.
Tensor matrix(Tensor weights, int which) { return widen(entry(move_axis(weights, 1, 2), which)); }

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

/// Gives the number of steps, the lengths, the input's share of the gates, and the first state.
Outputs start(Context& c) {
  const Layer layer(c);
  require_rank(c[kSequence], 3, 3);
  const Tensor x = layer.batch_first ? move_axis(c[kSequence], 1, 0) : c[kSequence];
  const Dim batch = x->dim(1);
  const Dim width = layer.hidden * layer.gates;
  const auto expect = [&](size_t input, const Shape& shape) {
    require(!c.has(input) || same_shape(c.symbols(), c[input]->shape, shape), "input ", input,
            " must have the shape ", hints(shape));
  };
  require(!c.has("hidden_size") || c.symbols().equal(layer.hidden, c.integer("hidden_size")),
          "hidden_size does not fit the weights");
  require(!c.has("steps") || c.symbols().equal(x->dim(0), c.integer("steps")),
          "the sequence does not have the length that the model declares");
  expect(kWeights, {layer.directions, width, x->dim(2)});
  expect(kRecurrence, {layer.directions, width, layer.hidden});
  expect(kBias, {layer.directions, 2 * width});
  expect(kLengths, {batch});
  expect(kPeepholes, {layer.directions, 3 * layer.hidden});

  const int which = static_cast<int>(c.integer("which"));
  Tensor gates = matmul(widen(x), matrix(c[kWeights], which));
  if (c.has(kBias)) gates = gates + block(entry(widen(c[kBias]), which), 0, width);
  std::vector<Tensor> results{sizes(c.graph(), {}, {x->dim(0)}),
                              c.has(kLengths) ? checked_lengths(c[kLengths], x->dim(0)) : Tensor(),
                              gates};
  for (int state = 0; state < layer.states; ++state) {
    const size_t input = kInitialState + state;
    expect(input, layer.batch_first ? Shape{batch, layer.directions, layer.hidden}
                                    : Shape{layer.directions, batch, layer.hidden});
    results.push_back(c.has(input)
                          ? entry(move_axis(widen(c[input]), layer.batch_first ? 1 : 0, 0), which)
                          : fill(c.graph(), DType::f32, {batch, layer.hidden}, {}));
  }
  return results;
}

std::vector<Activation> activations_of(const Context& c, const Layer& layer, int which) {
  std::vector<std::string> defaults{"Sigmoid", "Tanh", "Tanh"};
  if (layer.cell != "LSTM")
    defaults = {defaults.begin() + (layer.cell == "RNN" ? 1 : 0), defaults.end() - 1};
  const ptrdiff_t count = std::ssize(defaults);
  const bool given = !c.texts("activations").empty();
  const std::vector<std::string> names = given ? c.texts("activations") : defaults;
  require(!given || std::ssize(names) >= count * layer.directions, "each direction needs ", count,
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

/// The state after one step. `input` is the input's share of the gates, with its bias.
std::vector<Tensor> advance(Context& c, const Layer& layer, int which, Tensor input,
                            const std::vector<Tensor>& state) {
  const Dim hidden = layer.hidden;
  const std::vector<Activation> activations = activations_of(c, layer, which);
  const double clip = c.real("clip", 0);
  const auto gate = [&](int function, Tensor x) {
    return activations[function](c.has("clip") ? clamp(x, -clip, clip) : x);
  };
  const auto recurrent = [&](Tensor h, int first, int count) {
    const Tensor sums =
        matmul(h, slice(matrix(c[kRecurrence], which), 1, hidden * first, hidden * count));
    if (!c.has(kBias)) return sums;
    return sums +
           slice(entry(widen(c[kBias]), which), 0, hidden * (layer.gates + first), hidden * count);
  };
  const Tensor h = state[0];
  if (layer.cell == "RNN") return {gate(0, input + recurrent(h, 0, 1))};

  if (layer.cell == "GRU") {
    const bool resets_last = c.integer("linear_before_reset", 0) != 0;
    const Tensor sums = recurrent(h, 0, resets_last ? 3 : 2);
    const Tensor update = gate(0, block(input, 0, hidden) + block(sums, 0, hidden));
    const Tensor reset = gate(0, block(input, 1, hidden) + block(sums, 1, hidden));
    const Tensor kept = resets_last ? reset * block(sums, 2, hidden) : recurrent(reset * h, 2, 1);
    return {(1 - update) * gate(1, block(input, 2, hidden) + kept) + update * h};
  }

  const Tensor sums = input + recurrent(h, 0, 4);
  const auto peeping = [&](int number, Tensor cell) {
    const Tensor sum = block(sums, number, hidden);
    if (!c.has(kPeepholes)) return gate(0, sum);
    return gate(0, sum + cell * block(entry(widen(c[kPeepholes]), which), number, hidden));
  };
  const Tensor admit = peeping(0, state[1]);
  const Tensor forget = c.flag("input_forget") ? 1 - admit : peeping(2, state[1]);
  const Tensor cell = forget * state[1] + admit * gate(1, block(sums, 3, hidden));
  return {peeping(1, cell) * activations[2](cell), cell};
}

/// Its own inputs are the step's number, the gates and the state. Past the end of a sequence the
/// state stays as it is, so a reversed one can start from the end of the longest.
Outputs step(Context& c) {
  const Layer layer(c);
  const int which = static_cast<int>(c.integer("which"));
  const Tensor gates = c[kOwn + 1];
  const Dim time = layer.is_reversed(which) ? gates->dim(0) - 1 - c.dim(kOwn) : c.dim(kOwn);
  const std::vector<Tensor> state(c.inputs().begin() + kOwn + 2, c.inputs().end());
  std::vector<Tensor> next = advance(c, layer, which, entry(gates, time), state);
  for (size_t i = 0; c.has(kLengths) && i < next.size(); ++i)
    next[i] = where(less(size_like(c[kLengths], time), c[kLengths]), next[i], state[i]);
  return next;
}

/// Its own inputs are, for each direction, the last state and then h after every step.
Outputs finish(Context& c) {
  const Layer layer(c);
  const Dim steps = c[kSequence]->dim(layer.batch_first ? 1 : 0);
  const Dim batch = c[kSequence]->dim(layer.batch_first ? 0 : 1);
  const auto own = [&](int which, int number) {
    return c[kOwn + which * (layer.states + 1) + number];
  };
  const auto arranged = [&](const std::vector<Tensor>& parts, int axis, Tensor time) {
    Tensor all = concat(parts, axis);
    if (c.has(kLengths)) all = where(less(time, c[kLengths]), all, 0);
    return cast(layer.batch_first ? move_axis(all, -2, 0) : all, c[kSequence]->type);
  };
  std::vector<Tensor> results(1 + layer.states);
  std::vector<Tensor> parts(layer.directions);
  if (c.wants(0)) {
    for (int which = 0; which < layer.directions; ++which) {
      parts[which] = reshape(own(which, layer.states), {steps, 1, batch, layer.hidden});
      if (layer.is_reversed(which)) parts[which] = reversed(parts[which], 0);
    }
    results[0] = arranged(parts, 1, counting(c.graph(), DType::i32, steps, 0, 4));
  }
  for (int state = 0; state < layer.states; ++state) {
    for (int which = 0; which < layer.directions; ++which)
      parts[which] = reshape(own(which, state), {1, batch, layer.hidden});
    results[1 + state] = arranged(parts, 0, fill(c.graph(), DType::i32, {}, {}));
  }
  return results;
}

using Ids = std::vector<ValueId>;

Ids operator+(Ids first, const Ids& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Recurrence {
 public:
  explicit Recurrence(Expansion& e) : e_(e), attributes_(e.original().attributes) {
    attributes_["cell"] = e.original().type;
    Ids inputs = e.original().inputs;
    inputs.resize(kOwn, kAbsent);
    // A short sequence of a static length needs no Loop, so a streaming model is one Program.
    constexpr int64_t kMostUnrolled = 8;
    const auto& declared = e.values()[inputs[kSequence]].shape;
    const int64_t steps =
        declared && declared->size() == 3 ? (*declared)[is("layout", int64_t{1}) ? 1 : 0] : -1;
    unrolled_ = steps > 0 && steps <= kMostUnrolled ? steps : 0;
    if (unrolled_ > 0) attributes_["steps"] = unrolled_;

    shared_.assign(kOwn, kAbsent);
    for (const Input input : {kRecurrence, kBias, kPeepholes}) shared_[input] = inputs[input];
    if (inputs[kLengths] != kAbsent) shared_[kLengths] = e.value(DType::i32);
    count_ = e.scalar(DType::i64);
    for (int which = 0; which < (is("direction", std::string("bidirectional")) ? 2 : 1); ++which) {
      gates_.push_back(e.value(DType::f32));
      states_.push_back(new_state());
      const Ids once = which == 0 ? Ids{count_, shared_[kLengths]} : Ids{kAbsent, kAbsent};
      e.add(".RecurrentStart", inputs, once + Ids{gates_[which]} + states_[which], of(which));
    }
  }

  void expand() {
    const Ids& outputs = e_.original().outputs;
    const bool keeps_history = !outputs.empty() && outputs[0] != kAbsent;
    Ids histories(states_.size(), kAbsent);
    for (ValueId& history : histories) history = keeps_history ? e_.value(DType::f32) : kAbsent;
    if (unrolled_ > 0) {
      unroll(histories);
    } else {
      loop(histories);
    }
    Ids inputs = shared_;
    inputs[kSequence] = e_.original().inputs[kSequence];
    for (size_t which = 0; which < states_.size(); ++which)
      inputs = inputs + states_[which] + Ids{histories[which]};
    e_.add(".RecurrentFinish", inputs, outputs, attributes_);
  }

 private:
  template <class T>
  bool is(const char* name, const T& value) const {
    const auto found = attributes_.find(name);
    return found != attributes_.end() && found->second == Attribute(value);
  }

  Attributes of(size_t which) const {
    Attributes attributes = attributes_;
    attributes["which"] = static_cast<int64_t>(which);
    return attributes;
  }

  Ids new_state() const {
    Ids state(e_.original().type == "LSTM" ? 2 : 1);
    for (ValueId& id : state) id = e_.value(DType::f32);
    return state;
  }

  Ids add_step(Expansion& to, size_t which, ValueId number, const Ids& state) const {
    const Ids next = new_state();
    to.add(".RecurrentStep", shared_ + Ids{number, gates_[which]} + state, next, of(which));
    return next;
  }

  void unroll(const Ids& histories) {
    for (size_t which = 0; which < states_.size(); ++which) {
      Ids history;
      for (int64_t time = 0; time < unrolled_; ++time) {
        states_[which] = add_step(e_, which, e_.constant(DType::i64, time), states_[which]);
        history.push_back(states_[which][0]);
      }
      if (histories[which] != kAbsent)
        e_.add("Concat", history, {histories[which]}, {{"axis", int64_t{0}}});
    }
  }

  void loop(const Ids& histories) {
    OnnxNode node{e_.original().name, "", "Loop", kNewestOpset, {count_, kAbsent}};
    node.captures = shared_ + gates_;
    std::erase(node.captures, kAbsent);
    Subgraph& body = node.bodies["body"];
    body.inputs = {e_.scalar(DType::i64), e_.scalar(DType::boolean)};
    body.outputs = {body.inputs[1]};
    Expansion inside(e_.original(), e_.values(), body.nodes);
    Ids stacked;
    for (size_t which = 0; which < states_.size(); ++which) {
      const Ids before = new_state();
      const Ids after = add_step(inside, which, body.inputs[0], before);
      body.inputs = body.inputs + before;
      body.outputs = body.outputs + after;
      stacked.push_back(after[0]);
      node.inputs = node.inputs + std::exchange(states_[which], new_state());
      node.outputs = node.outputs + states_[which];
    }
    if (histories[0] != kAbsent) {
      body.outputs = body.outputs + stacked;
      node.outputs = node.outputs + histories;
    }
    Subgraph alone{.nodes = {std::make_shared<OnnxNode>(std::move(node))}};
    desugar(alone, e_.values());
    for (const OnnxNodePtr& made : alone.nodes) e_.add(*made);
  }

  Expansion& e_;
  Attributes attributes_;
  int64_t unrolled_ = 0;
  Ids shared_;  ///< those of the original's inputs that every step reads
  ValueId count_ = kAbsent;
  // For each direction:
  Ids gates_;
  std::vector<Ids> states_;
};

}  // namespace

void add_recurrent_operators(OperatorTable& table) {
  const auto add = [&](const char* name) -> Signature& {
    return table.add_expansion(name, 7, [](Expansion& e) { Recurrence(e).expand(); })
        .reads("activation_alpha activation_beta activations clip hidden_size")
        .choice("direction", "forward reverse bidirectional")
        .flags("layout");
  };
  add("RNN");
  add("GRU").reads("linear_before_reset");
  add("LSTM").flags("input_forget");
  table.add("RecurrentStart", 1, start, kInternalDomain);
  table.add("RecurrentStep", 1, step, kInternalDomain);
  table.add("RecurrentFinish", 1, finish, kInternalDomain);
}

}  // namespace reprise
