#include "kernels/codegen/emitter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "kernels/codegen/bf16x3.h"

namespace reprise {

using shader::Access;
using Kind = KernelBinding::Kind;

namespace {

/// How many neighbours of a row one invocation moves. They fill whole words.
int update_width(const Node& update) {
  const bool vec4s =
      provably_multiple(product(part(update.shape, update.as<prim::Update>().axis + 1)), 4);
  return std::max(32 / bits(update.type), vec4s ? 4 : 1);
}

/// The unknown zero keeps a compiler from cancelling the two conversions.
Value rounded_by_device(shader::Builder& k, Value x) {
  k.rely_on_rounding_halves();
  return compute(shader::Op::from_half, pack_halves(x, x) + k.unknown_zero());
}

/// Or a zero point.
bool may_be_scale(const Node& node, Tensor operand) {
  using enum ScalarOp;
  if (!operand->is(Primitive::fill) || bits(operand->type) != 32) return false;
  if (node.is(count_steps)) return operand->fill_value().real != 1;
  return node.is(divide)
             ? is_float(node.type)
             : node.is(add) || node.is(subtract) || node.is(multiply) || node.is(bit_xor);
}

}  // namespace

Dim update_items(const Node& update) {
  if (update.is(Primitive::copy)) return update.count() / 4;
  return update[prim::Update::kRows]->count() / update_width(update);
}

// Put in the mantissa of a float whose exponent gives it a weight of one, a level needs neither a
// shift of its own nor a conversion. Only a whole zero point can be added to that bias exactly.
Value centred_level(const Node& matrix, Value word, Value bit, Value zero) {
  constexpr uint32_t kMantissa = 23;
  const uint32_t mask = (1U << matrix.as<prim::Dequantize>().bits) - 1;
  if (!bit.is_literal() || is_float(matrix[prim::Dequantize::kZeroPoints]->type))
    return convert((word >> bit) & mask, shader::Type::f32) - zero;
  const uint32_t place = bit.bits() % 16;
  const Value bias = static_cast<float>(1U << (kMantissa - place));
  const Value field = (word >> (bit.bits() - place)) & (mask << place);
  return bitcast(field | bias.bits(), shader::Type::f32) - (zero + bias);
}

Emitter::Emitter(const Job& job, int threads)
    : k(threads, job.target.limits.subgroup), at(k, job.root->graph->symbols()), job_(job) {
  if (job.target.limits.keeps_specials) k.ask_to_keep_specials();
  if (job.fused.checks_range) range_check_.emplace(k, job.target.limits);
}

Dim Emitter::group(Dim groups) {
  groups_ = groups;
  const Value number = named("group", k.group_index());
  if (!provably_at_most(groups, job_.target.limits.groups_per_axis)) {
    k.when(number >= at.value(groups), [&] { k.stop(); });
  }
  return at.index(number, groups);
}

Dim Emitter::invocation(Dim count) {
  groups_ = ceil_divide(count, k.threads());
  const Value number = named("item", k.group_index() * k.threads() + k.local_index());
  k.when(number >= at.value(count), [&] { k.stop(); });
  return at.index(number, count);
}

const shader::Storage& Emitter::storage(KernelBinding binding, Access access) {
  const std::pair key(binding.kind, binding.tensor ? binding.tensor->id : 0);
  if (const auto known = storages_.find(key); known != storages_.end()) return known->second;
  const bool real_sums = binding.kind == Kind::scratch && is_float(job_.anchor->type);
  shader::Format format{real_sums ? DType::f32 : DType::u32};
  std::string name = binding.kind == Kind::scratch    ? "partial_sums"
                     : binding.kind == Kind::counters ? "counters"
                                                      : "error_record";
  if (binding.tensor) {
    format = *job_.format_of(binding.tensor);
    if (in_words_[binding.tensor->id]) format.type = DType::u32;
    name =
        access == Access::write
            ? (binding.tensor == job_.root              ? "result"
               : binding.tensor == job_.fused.converted ? "converted"
                                                        : cat("cache", storages_.size()))
            : cat(binding.tensor->is(Primitive::constant) ? "weight" : "tensor", storages_.size());
  }
  for (; binding.segment < format.segments; ++binding.segment) bindings_.push_back(binding);
  return storages_.try_emplace(key, k, name, format, access, job_.target.limits).first->second;
}

shader::Address Emitter::address(Dim offset) {
  const auto vec4 = split_vec4(offset);
  return vec4 ? shader::Address{at.value(vec4->first), vec4->second}
              : shader::Address{at.value(offset)};
}

Number Emitter::read(Tensor x, const Index& index, Tensor placeholder, const Number& given) {
  known_.clear();
  if (placeholder)
    known_.emplace(placeholder->id,
                   std::pair(index, Number{placeholder->type, given.low, given.high}));
  const size_t before = k.module().instructions.size();
  const Number result = element(x, index);
  if (!placeholder)
    longest_read_ = std::max(longest_read_, k.module().instructions.size() - before);
  return result;
}

Number Emitter::read(Tensor x, const Index& index,
                     std::span<const std::pair<Tensor, Value>> given) {
  known_.clear();
  for (const auto& [placeholder, value] : given)
    known_.emplace(placeholder->id, std::pair(index, Number{DType::f32, value}));
  return element(x, index);
}

Number Emitter::finish(const Index& index, const Number& anchor) {
  return read(job_.root, index, job_.anchor, anchor);
}

Number Emitter::element(Tensor x, const Index& index) {
  for (auto [it, end] = known_.equal_range(x->id); it != end; ++it) {
    if (it->second.first == index) return it->second.second;
  }
  const Number value = x != job_.root && job_.format_of(x) ? loaded(x, flatten(index, x->shape))
                                                           : compute(*x, index);
  known_.emplace(x->id, std::pair(index, value));
  return value;
}

/// Its first reader decides.
bool Emitter::is_bound_as_words(Tensor x, bool wanted) {
  return in_words_.try_emplace(x->id, wanted && !job_.format_of(x)->widened).first->second;
}

Number Emitter::loaded(Tensor x, Dim offset) {
  const bool in_words = is_bound_as_words(x, binds_words_ && x->type == DType::f16);
  const shader::Storage& cells = storage({Kind::tensor, x}, Access::read);
  if (!in_words) return cells.load(address(offset));
  const int per_word = 32 / bits(x->type);
  const Value word = cells.load(address(offset / per_word)).low;
  return shader::decode(x->type, word >> at.value(offset % per_word * bits(x->type)));
}

Number Emitter::packed(const Node& node, const Index& index) {
  if (const Tensor bytes = beneath_reshape(node.inputs[0]);
      job_.format_of(bytes) && is_bound_as_words(bytes, true))
    return storage({Kind::tensor, bytes}, Access::read).load(address(flatten(index, node.shape)));
  Value word = 0;
  for (int i = 0; i < 4; ++i) {
    const Index byte = joined(part(index, 0, -1), {index.back() * 4 + i});
    word = word | shader::encode(element(node.inputs[0], byte)) << 8 * i;
  }
  return {node.type, word};
}

Number Emitter::compute(const Node& node, const Index& index) {
  switch (node.primitive()) {
    case Primitive::fill:
      return shader::number(node.type, node.fill_value());
    case Primitive::sizes:
      return size_element(node, index);
    case Primitive::iota:
      return shader::from_index(node.type,
                                at.value(reprise::at(node.as<prim::Iota>().expression, index)));
    case Primitive::elementwise: {
      std::vector<Number> arguments;
      arguments.reserve(node.inputs.size());
      for (const Tensor input : node.inputs) {
        Number& argument = arguments.emplace_back(element(input, index));
        if (job_.fused.has_scales && may_be_scale(node, input))
          argument.low = at.constant_parameter(input->id, argument.low);
      }
      if (node.is(ScalarOp::split_bf16))
        return {node.type, split_bf16(shader::fenced(arguments[0].low))};
      if (node.is(ScalarOp::join_bf16)) return {node.type, join_bf16(arguments[0].low)};
      if (node.is(ScalarOp::check_half)) {
        range_check().check_size(arguments[0].low);
        return arguments[0];
      }
      if (node.is(ScalarOp::fit_half))
        return {node.type, range_check().fitted_to_half(arguments[0].low)};
      if (node.is(ScalarOp::cast) && node.type == DType::f16 && is_float(arguments[0].type) &&
          job_.target.limits.rounds_halves && !arguments[0].low.is_literal())
        return {node.type, rounded_by_device(k, arguments[0].low)};
      if (is_float(arguments[0].type) && node.op() != ScalarOp::cast &&
          node.op() != ScalarOp::bitcast)
        fence_operands(k, node.op(), arguments.front().low, arguments.back().low);
      return shader::apply(k, node.op(), node.type, arguments);
    }
    case Primitive::copy:
      return element(node.inputs[0], index);
    case Primitive::reshape:
    case Primitive::transpose:
    case Primitive::broadcast:
    case Primitive::view:
      return element(node.inputs[0], source_index(node, index));
    case Primitive::gather:
      return gathered(node, index);
    case Primitive::pad:
      return padded(node, index);
    case Primitive::concat:
      return joined_element(node, index);
    case Primitive::dequantize:
      return dequantized(node, index);
    case Primitive::pack:
      return packed(node, index);
    case Primitive::normalize: {
      const auto [mean, scale] = statistics_of(node, part(index, 0, -1));
      return {node.type, (element(node.inputs[0], index).low - mean) * scale};
    }
    case Primitive::matmul:
      ensure(sibling_sums_.contains(node.id), "a kernel reads a product that is not stored");
      return {node.type, sibling_sums_[node.id]};
    default:
      fail(Fault::internal, "a kernel reads ", node.primitive(), ", which is not stored");
  }
}

const RangeCheck& Emitter::range_check() const {
  if (!range_check_) fail(Fault::internal, "a kernel checks a range that its job does not");
  return *range_check_;
}

void Emitter::measure_prologue(std::span<const Dim> rows) {
  const Tensor norm = job_.fused.prologue;
  if (!norm) return;
  const auto operand = [&](size_t row, Dim position) {
    const Index outer = unflatten(rows[row], part(norm->shape, 0, -1));
    return read(norm->inputs[0], joined(outer, {position})).low;
  };
  prologue_rows_ =
      measure_rows(k, at, *norm, rows.size(), operand, k.threads(), job_.target.device.unroll);
}

/// Any other norm has short rows, and an invocation measures those that it reads by itself.
RowStatistics Emitter::statistics_of(const Node& norm, const Index& row) {
  if (Tensor(&norm) == job_.fused.prologue) return prologue_rows_.at(selected_row_);
  for (auto [it, end] = measured_alone_.equal_range(norm.id); it != end; ++it) {
    const auto& [index, statistics] = it->second;
    if (index == row && k.is_in_scope(statistics.scale)) return statistics;
  }
  // What is computed inside its loop cannot be used after it.
  const auto outside = known_;
  const auto operand = [&](size_t, Dim position) {
    known_ = outside;
    return element(norm.inputs[0], joined(row, {position})).low;
  };
  const RowStatistics statistics = measure_rows(k, at, norm, 1, operand, 1, false)[0];
  known_ = outside;
  measured_alone_.emplace(norm.id, std::pair(row, statistics));
  return statistics;
}

Number Emitter::size_element(const Node& node, const Index& index) {
  const Value offset = at.value(flatten(index, node.shape));
  const std::vector<Dim>& sizes = node.as<prim::Sizes>().elements;
  Number result;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Number size{node.type, at.value(sizes[i]), at.value(sizes[i] / (int64_t{1} << 32))};
    result = i == 0 ? size : select(equal(offset, i), size, result);
  }
  return result;
}

Number Emitter::padded(const Node& node, const Index& index) {
  const auto& pad = node.as<prim::Pad>();
  const Tensor x = node.inputs[0];
  Index source = source_index(node, index);
  Value inside = true;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    if (pad.before[axis] == 0 && node.shape[axis] == x->shape[axis]) continue;
    const MaskedIndex lane = at.bounded(source[axis], x->shape[axis]);
    source[axis] = lane.index;
    inside = inside & lane.inside;
  }
  return select(inside, element(x, source), shader::number(node.type, pad.filler.value));
}

Number Emitter::joined_element(const Node& node, const Index& index) {
  const int axis = node.as<prim::Concat>().axis;
  Number result = shader::number(node.type, {});
  Dim start = 0;
  for (const Tensor piece : node.inputs) {
    const MaskedIndex lane = at.bounded(index[axis] - start, piece->shape[axis]);
    start = start + piece->shape[axis];
    if (lane.inside.is_literal() && lane.inside.bits() == 0) continue;
    Index source = index;
    source[axis] = lane.index;
    result = select(lane.inside, element(piece, source), result);
  }
  return result;
}

Number Emitter::dequantized(const Node& node, const Index& index) {
  using prim::Dequantize;
  const auto& format = node.as<Dequantize>();
  const int per_word = 32 / format.bits;
  const Index row = part(index, 0, -1);
  const Value word = element(node[Dequantize::kWords], joined(row, {index.back() / per_word})).low;
  const Value bit = at.value(index.back() % per_word * format.bits);
  const Index block = joined(row, {index.back() / format.block});
  const Value zero = convert(element(node[Dequantize::kZeroPoints], block).low, shader::Type::f32);
  const Value scale = element(node[Dequantize::kScales], block).low;
  return {node.type, centred_level(node, word, bit, zero) * scale};
}

Number Emitter::gathered(const Node& node, const Index& index) {
  const auto& gather = node.as<prim::Gather>();
  const Tensor data = node[prim::Gather::kData];
  Index source = source_index(node, index);
  for (size_t i = 0; i < gather.axes.size(); ++i) {
    const Dim extent = data->shape[gather.axes[i]];
    const Number position = element(node[prim::Gather::positions(i)], index);
    const Number given = shader::apply(k, ScalarOp::cast, DType::i64, {&position, 1});
    const Value size = at.value(extent);
    const Value natural = equal(given.high, 0);
    if (gather.bounds == Bounds::clamp) {
      const Value clamped =
          select(given.high > INT32_MAX, 0, select(natural, min(given.low, size - 1), size - 1));
      source[gather.axes[i]] = at.index(clamped, extent);
      continue;
    }
    const Value from_end =
        gather.bounds == Bounds::check ? equal(given.high, ~0U) & (given.low > INT32_MAX) : false;
    const Value wrapped = select(from_end, given.low + size, given.low);
    const Value valid = named("valid", (natural | from_end) & (wrapped < size));
    if (valid.is_literal() || checked_.insert(valid.id()).second) {
      k.when(~valid, [&] {
        const auto word = [](Value value) { return Number{DType::u32, value}; };
        const std::array record{word(node.id + 1), word(gather.axes[i]), word(given.low),
                                word(given.high)};
        storage({Kind::error_record}, Access::write).store({0, 0}, record);
      });
    }
    source[gather.axes[i]] = at.index(select(valid, wrapped, 0), extent);
  }
  return element(data, source);
}

void Emitter::copy_vec4(Tensor node, Dim vec4) {
  std::array<Number, 4> elements;
  for (int i = 0; i < 4; ++i)
    elements[i] = read(node->inputs[0], unflatten(vec4 * 4 + i, node->shape));
  storage({Kind::tensor, node}, Access::write).store(address(vec4 * 4), elements);
}

void Emitter::update(Tensor node, Dim item) {
  if (node->is(Primitive::copy)) return copy_vec4(node, item);
  const Tensor values = node[prim::Update::kRows];
  const int axis = node->as<prim::Update>().axis;
  const int width = update_width(*node);
  const Shape row = part(values->shape, axis + 1);
  const Index place =
      unflatten(item, joined(part(values->shape, 0, axis + 1), {product(row) / width}));
  const auto source = [&](int i) {
    return joined(part(place, 0, -1), unflatten(place.back() * width + i, row));
  };
  const Value position = named("position", read(node[prim::Update::kPositions], source(0)).low);
  std::vector<Number> elements(width);
  for (int i = 0; i < width; ++i) elements[i] = read(values, source(i));
  k.when(position < at.value(node->dim(axis)), [&] {
    const Index target = joined(part(place, 0, axis), {at.index(position, node->dim(axis))});
    const Dim first = flatten(target, part(node->shape, 0, axis + 1)) * product(row);
    storage({Kind::tensor, node}, Access::write)
        .store(address(first + place.back() * width), elements);
  });
}

void Emitter::store(Dim offset, std::vector<Number> elements, Value condition) {
  pending_.push_back({address(offset), std::move(elements), condition});
}

void Emitter::write(const Index& row, std::span<const MaskedIndex> columns,
                    std::span<const Value> values, Value condition) {
  const Shape& shape = job_.root->shape;
  const bool together = columns.size() == 4 && columns[3].index == columns[0].index + 3;
  std::vector<Number> run;
  for (size_t i = 0; i < columns.size(); ++i) {
    const Index index = joined(row, {columns[i].index});
    const Number sum{DType::f32, values[i]};
    run.push_back(split_ ? sum : finish(index, sum));
    if (together && i < 3) continue;
    const Dim offset =
        flatten(index, shape) - (std::ssize(run) - 1) + split_.value_or(0) * product(shape);
    store(offset, std::exchange(run, {}), condition & columns[i].inside);
  }
}

void Emitter::flush() {
  const auto& target =
      storage(split_ ? KernelBinding{Kind::scratch} : KernelBinding{Kind::tensor, job_.root},
              Access::write);
  for (const PendingStore& pending : std::exchange(pending_, {})) {
    k.when(pending.condition, [&] {
      target.store(pending.address, pending.elements);
      if (job_.fused.converted && !split_) store_converted(pending);
    });
  }
}

void Emitter::store_converted(const PendingStore& pending) {
  const Tensor converted = job_.fused.converted;
  const Index anywhere(converted->shape.size(), 0);
  std::vector<Number> elements;
  for (const Number& element : pending.elements) {
    known_ = {{job_.root->id, {anywhere, element}}};
    elements.push_back(compute(*converted, anywhere));
  }
  storage({Kind::tensor, converted}, Access::write).store(pending.address, elements);
}

Number Emitter::read_result(Dim offset) {
  return storage({Kind::tensor, job_.root}, Access::write).load(address(offset));
}

Value Emitter::read_partial(Dim offset) {
  return storage({Kind::scratch}, Access::read).load(address(offset)).low;
}

std::pair<Value, Value> Emitter::rounds(Dim count) {
  rounds_.emplace(count, static_cast<int>(at.parameters().size()));
  const Value first = at.variable_parameter(0);
  return {first, at.variable_parameter(count)};
}

Value Emitter::count_dispatch(Dim invocation) {
  const shader::Storage& counters = storage({Kind::counters}, Access::write);
  const Value count = named("dispatch", counters.load(address(invocation)).low);
  counters.store(address(invocation), std::array{Number{DType::u32, count + 1}});
  return count;
}

void Emitter::clear_count(Dim invocation) {
  storage({Kind::counters}, Access::write)
      .store(address(invocation), std::array{Number{DType::u32, 0}});
}

Launch Emitter::launch(std::string kernel, std::string variant, double reads) {
  // Most instructions compute addresses, and a load takes as long as several of them.
  constexpr double kInstruction = 4;
  constexpr size_t kShortestRead = 10;
  flush();
  if (range_check_) {
    k.when(range_check_->has_failed(), [&] {
      storage({Kind::error_record}, Access::write)
          .store({0, 0}, std::array{Number{DType::u32, ErrorRecord::kOutOfRange}});
    });
  }
  const auto time_of = [](size_t instructions) {
    return kInstruction * static_cast<double>(instructions);
  };
  const Cost cost{reads > 0 ? 1 + reads * time_of(std::max(longest_read_, kShortestRead)) : 0,
                  time_of(k.module().instructions.size()), k.threads(), may_skip_};
  return {std::move(kernel), std::move(variant), k.module(), groups_,
          at.parameters(),   bindings_,          cost,       rounds_};
}

}  // namespace reprise
