#include "shader/builder.h"

#include <algorithm>
#include <cfloat>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reprise::shader {

namespace {

/// A fast-math compiler takes an infinity or a NaN for something that cannot happen, and the
/// largest float for something that nothing passes.
bool is_extreme(Value x) {
  return x.is_literal() && x.type() == Type::f32 &&
         (x.bits() & INT32_MAX) >= std::bit_cast<uint32_t>(FLT_MAX);
}

}  // namespace

size_t Builder::Hash::operator()(const Instruction& instruction) const {
  uint64_t hash = hash_combine(static_cast<uint64_t>(instruction.op) << 32U, instruction.number);
  for (const int operand : instruction.operands) hash = hash_combine(hash, operand);
  return hash;
}

Value Builder::emit(Op op, Type type, std::initializer_list<Value> operands, uint32_t number) {
  Instruction instruction{.op = op, .type = type, .number = number};
  int depth = 0;
  int* slot = instruction.operands.data();
  for (Value operand : operands) {
    if (is_extreme(operand)) operand = fence(operand);
    *slot = operand.is_literal() ? emit(Op::literal, operand.type(), {}, operand.bits()).id()
                                 : operand.id();
    depth = std::max(depth, depths_[*slot++]);
  }
  const int id = static_cast<int>(module_.instructions.size());
  const bool is_load = op == Op::load || op == Op::load_vec4;
  if (is_pure(op) || (is_load && module_.declarations[number].access == Access::read)) {
    const auto [known, is_new] = available_.emplace(instruction, id);
    if (!is_new) return {this, known->second, type};
    made_available_.push_back(id);
  } else {
    depth = loop_depth_;
  }
  module_.instructions.push_back(instruction);
  module_.names.push_back(nullptr);
  depths_.push_back(depth);
  return {this, id, type};
}

void Builder::name(Value value, const char* name) {
  if (module_.names[value.id()] == nullptr) module_.names[value.id()] = name;
}

Value named(const char* name, Value value) {
  if (!value.is_literal()) value.builder()->name(value, name);
  return value;
}

Value Builder::parameter(int number) {
  module_.parameters = std::max(module_.parameters, number + 1);
  return emit(Op::parameter, Type::u32, {}, number);
}

Array Builder::binding(std::string name, Type type, Access access) {
  module_.declarations.push_back({access, type, std::move(name)});
  return {this, static_cast<uint32_t>(module_.declarations.size() - 1)};
}

Array Builder::shared(std::string name, Type type, int64_t length) {
  const Array array = binding(std::move(name), type, Access::shared);
  module_.declarations.back().length = round_up(length, 4);
  return array;
}

Variable Builder::variable(const char* name, Value initial) {
  return Variable(named(name, emit(Op::variable, initial.type(), {initial})));
}

Variable Builder::matrix_of_sums(const char* name) {
  const Value zero = module_.matrix_type == MatrixType::i8 ? Value::literal(Type::i32, 0) : 0.0;
  return variable(name, emit(Op::convert, Type::sum_matrix, {zero}));
}

Value Builder::shuffle_xor(Value value, int mask) {
  ensure(mask > 0 && mask < subgroup_, "a shuffle leaves its subgroup");
  if (value.is_literal()) return value;
  module_.subgroup = subgroup_;
  // WGSL shuffles only numbers.
  const Type moved = value.type() == Type::boolean ? Type::u32 : value.type();
  return convert(emit(Op::shuffle_xor, moved, {convert(value, moved), mask}), value.type());
}

void Builder::block(const std::function<void()>& body) {
  const size_t outer = made_available_.size();
  body();
  for (; made_available_.size() > outer; made_available_.pop_back()) {
    available_.erase(module_.instructions[made_available_.back()]);
  }
  emit(Op::end, Type::u32, {});
}

void Builder::start_loads(const std::function<void()>& body) {
  const int first = static_cast<int>(module_.instructions.size());
  body();
  std::vector<bool> waits(module_.instructions.size() - first);
  for (size_t i = 0; i < waits.size(); ++i) {
    const Instruction& in = module_.instructions[first + i];
    const bool follows =
        std::ranges::any_of(in.operands, [&](int id) { return id >= first && waits[id - first]; });
    if (follows) available_.erase(in);
    waits[i] = follows || in.op == Op::load || in.op == Op::load_vec4;
  }
}

void Builder::when(Value condition, const std::function<void()>& body) {
  ensure(condition.type() == Type::boolean, "a condition is not a bool");
  if (condition.is_literal()) {
    if (condition.bits() != 0) body();
    return;
  }
  emit(Op::when, Type::u32, {condition});
  block(body);
}

void Builder::loop(const char* name, Value begin, Value end, Value step,
                   const std::function<void(Value)>& body) {
  ++loop_depth_;
  const Value counter = named(name, emit(Op::loop, Type::u32, {begin, end, step}));
  block([&] { body(counter); });
  --loop_depth_;
}

Value Variable::get() const {
  return declaration_.builder()->emit(Op::read, declaration_.type(), {declaration_});
}

void Variable::set(Value value) const {
  const Type type = declaration_.type();
  ensure(value.is_literal() || value.type() == type, "a variable is given another type");
  declaration_.builder()->emit(Op::assign, type, {declaration_, convert(value, type)});
}

Value Array::loaded(Op op, Value index) const {
  const Type type = builder_->module().declarations[number_].type;
  return builder_->emit(op, type == Type::f16 ? Type::f32 : type, {index}, number_);
}

Value Array::load(Value index) const { return loaded(Op::load, index); }

Vec4 Array::load_vec4(Value vec4) const {
  const Value whole = loaded(Op::load_vec4, vec4);
  Vec4 values;
  for (uint32_t lane = 0; lane < 4; ++lane)
    values[lane] = builder_->emit(Op::component, whole.type(), {whole}, lane);
  return values;
}

void Array::store(Value index, Value value) const {
  builder_->emit(Op::store, value.type(), {index, value}, number_);
}

void Array::store_vec4(Value vec4, const Vec4& values) const {
  builder_->emit(Op::store_vec4, values[0].type(),
                 {vec4, values[0], values[1], values[2], values[3]}, number_);
}

Value Array::load_matrix(Type type, Value vec4, int pitch, bool by_columns) const {
  return builder_->emit(Op::load_matrix, type, {vec4, pitch, by_columns}, number_);
}

void Array::store_matrix(Value vec4, int pitch, Value matrix) const {
  builder_->emit(Op::store_matrix, matrix.type(), {vec4, pitch, false, matrix}, number_);
}

}  // namespace reprise::shader
