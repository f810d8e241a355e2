#include "ops/foreign/sequences.h"

#include <algorithm>

namespace reprise {
namespace {

/// Each insertion copies the list, so this bounds the work.
constexpr int64_t kLongestSequence = 4096;
/// A position that is not a constant takes a Program for each of its values.
constexpr int64_t kMostChoices = 16;

bool is_sequence(const ValueTable& values, ValueId id) {
  return has_kind(values, id, Foreign::Kind::sequence);
}

bool is_scalar_or_short(const OnnxValue& value, int64_t longest) {
  const auto is_short = [&](int64_t size) { return size >= 0 && size <= longest; };
  return value.is_few || (value.shape && std::ranges::all_of(*value.shape, is_short));
}

/// Input `number`, counted from the front of `count` elements. It must be a constant up to `most`.
int64_t constant_position(const Replacement& r, size_t number, int64_t count, int64_t most) {
  int64_t position = most;
  if (r.input(number) != kAbsent) {
    const WeightPtr& given = r.values()[r.input(number)].constant;
    if (!given || !given->is_at_hand() || given->bytes() != byte_size(given->type, 1))
      r.decline(r.input(0));
    position = read_scalar(given->type, given->data.data(), 0).integer;
    if (position < 0) position += count;
  }
  support_only(position >= 0 && position <= most, "the position of node '", r.original().name,
               "' is out of range");
  return position;
}

}  // namespace

const SequenceRewrite::Sequence& SequenceRewrite::sequence(const Replacement& r, ValueId id) const {
  support_only(id != kAbsent, "node '", r.original().name, "' lacks its sequence");
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) r.decline(id);
  return found->second;
}

void SequenceRewrite::define(const Replacement& r, ValueId id, Sequence spans) {
  support_only(std::ssize(spans) <= kLongestSequence, "node '", r.original().name,
               "' makes a sequence of more than ", kLongestSequence, " tensors");
  sequences_[id] = std::move(spans);
}

std::vector<ValueId> SequenceRewrite::elements(const Replacement& r) const {
  std::vector<ValueId> tensors;
  for (const Span& span : sequence(r, r.input(0))) {
    if (span.kind != Span::Kind::element) r.decline(r.input(0));
    tensors.push_back(span.value);
  }
  return tensors;
}

void SequenceRewrite::replace(Replacement& r) {
  const OnnxNode& node = r.original();
  if (r.is("SequenceEmpty") || r.is("SequenceConstruct")) {
    Sequence spans;
    for (const ValueId input : node.inputs) spans.push_back({.value = input});
    define(r, r.output(), std::move(spans));
  } else if (r.is("SplitToSequence")) {
    define(r, r.output(), {{Span::Kind::chunks, kAbsent, std::make_shared<OnnxNode>(node)}});
  } else if (r.is("Identity")) {
    define(r, r.output(), sequence(r, r.input(0)));
  } else if (r.is("SequenceInsert") || r.is("SequenceErase")) {
    edit(r);
  } else if (r.is("SequenceAt") || r.is("SequenceLength")) {
    read(r);
  } else if (r.is("ConcatFromSequence") && r.values()[r.output()].type) {
    join(r, r, sequence(r, r.input(0)), r.output(), Part::tensor);
  } else {
    r.decline();
  }
}

void SequenceRewrite::edit(Replacement& r) {
  Sequence spans = sequence(r, r.input(0));
  if (r.is("SequenceInsert") && r.input(2) == kAbsent) {
    spans.push_back({.value = r.input(1)});
  } else if (const int64_t count = std::ssize(elements(r)); r.is("SequenceInsert")) {
    spans.insert(spans.begin() + constant_position(r, 2, count, count), {.value = r.input(1)});
  } else {
    spans.erase(spans.begin() + constant_position(r, 1, count, count - 1));
  }
  define(r, r.output(), std::move(spans));
}

void SequenceRewrite::read(Replacement& r) {
  const Sequence& spans = sequence(r, r.input(0));
  const bool counts = r.is("SequenceLength");
  if (spans.size() == 1 && spans[0].kind == Span::Kind::chunks) {
    const OnnxNode& split = *spans[0].node;
    std::vector<ValueId> inputs = split.inputs;
    inputs.resize(2, kAbsent);
    const bool is_fixed = counts || r.values().at(r.input(1)).constant;
    if (inputs[1] != kAbsent &&
        !is_scalar_or_short(r.values()[inputs[1]], is_fixed ? kLongestSequence : kMostChoices))
      r.decline();
    if (!counts) inputs.push_back(r.input(1));
    return r.add_own(counts ? "ChunkCount" : "Chunk", inputs, r.output(), split.attributes);
  }
  std::vector<ValueId> inputs = elements(r);
  if (counts) return r.add("Identity", {r.constant(DType::i64, std::ssize(inputs))}, {r.output()});
  if (r.values().at(r.input(1)).constant) {
    const int64_t count = std::ssize(inputs);
    return r.add("Identity", {inputs[constant_position(r, 1, count, count - 1)]}, {r.output()});
  }
  if (std::ssize(inputs) > kMostChoices) r.decline();
  inputs.insert(inputs.begin(), r.input(1));
  r.add_own("Choose", inputs, r.output());
}

void SequenceRewrite::enter_loop(const OnnxNode& loop, const ValueTable& values) {
  for (const ValueId input : loop.bodies.at("body").inputs) {
    if (is_sequence(values, input)) sequences_[input] = {{Span::Kind::earlier, input}};
  }
}

void SequenceRewrite::leave_loop(Replacement& r, const std::shared_ptr<OnnxNode>& loop) {
  Subgraph& body = loop->bodies.at("body");
  loop->inputs.resize(std::max<size_t>(loop->inputs.size(), 2), kAbsent);
  support_only(body.inputs.size() == loop->inputs.size() &&
                   body.outputs.size() > std::max(loop->inputs.size() - 2, loop->outputs.size()),
               "node '", loop->name, "' does not fit its body");
  loop->outputs.resize(body.outputs.size() - 1, kAbsent);
  for (auto i = std::ssize(loop->inputs) - 1; i >= 2; --i) {
    if (!is_sequence(r.values(), body.inputs[i])) continue;
    const Sequence& after = sequence(r, body.outputs[i - 1]);
    if (after.empty() || after[0].kind != Span::Kind::earlier || after[0].value != body.inputs[i])
      r.decline(body.outputs[i - 1]);
    Sequence whole = sequence(r, loop->inputs[i]);
    whole.push_back({Span::Kind::collected, kAbsent, loop,
                     std::make_shared<Sequence>(after.begin() + 1, after.end())});
    define(r, loop->outputs[i - 2], std::move(whole));
    loop->inputs.erase(loop->inputs.begin() + i);
    body.inputs.erase(body.inputs.begin() + i);
    body.outputs.erase(body.outputs.begin() + i - 1);
    loop->outputs.erase(loop->outputs.begin() + i - 2);
  }
}

void SequenceRewrite::join(Replacement& r, const Replacement& joiner, const Sequence& spans,
                           ValueId result, Part form) {
  std::vector<ValueId> parts;
  std::vector<int64_t> forms;
  for (const Span& span : spans) {
    const bool is_element = span.kind == Span::Kind::element;
    if (!is_element && span.kind != Span::Kind::collected) joiner.decline();
    parts.push_back(is_element ? span.value : collect(joiner, span));
    forms.push_back(static_cast<int64_t>(is_element ? Part::tensor : Part::rows));
  }
  if (parts.empty()) joiner.decline();
  r.add_own("Join", parts, result,
            {{"axis", joiner.integer("axis")},
             {"new_axis", joiner.integer("new_axis")},
             {"forms", forms},
             {"result", static_cast<int64_t>(form)}});
}

ValueId SequenceRewrite::collect(const Replacement& joiner, const Span& span) {
  OnnxNode& loop = *span.node;
  Subgraph& body = loop.bodies.at("body");
  Replacement inside(joiner.original(), joiner.values(), body.nodes);
  const DType type = joiner.type_of(joiner.output());
  const ValueId rows = inside.value(type);
  join(inside, joiner, *span.each_step, rows, Part::rows);
  Attribute& joined =
      loop.attributes.try_emplace(kJoinedOutputs, std::vector<int64_t>()).first->second;
  const int64_t carried = std::ssize(loop.inputs) - 2;
  std::get<std::vector<int64_t>>(joined).push_back(std::ssize(loop.outputs) - carried);
  body.outputs.push_back(rows);
  return loop.outputs.emplace_back(inside.value(type));
}

}  // namespace reprise
