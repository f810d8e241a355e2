// The kernel builder. A C++ loop unrolls, and `Builder::loop` stays a loop. Equal expressions are
// computed once, and operations on literals are done here, so a kernel need not care for either.
#pragma once

#include <bit>
#include <functional>
#include <type_traits>
#include <unordered_map>

#include "shader/module.h"

namespace reprise::shader {

class Builder;

/// A scalar. C++ integers are u32 literals, and a literal takes the type of the value that it
/// meets.
class Value {
 public:
  Value() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(T number) {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_floating_point_v<T>) {
      *this = literal(Type::f32, std::bit_cast<uint32_t>(static_cast<float>(number)));
    } else {
      *this = literal(std::is_same_v<T, bool> ? Type::boolean : Type::u32,
                      static_cast<uint32_t>(number));
    }
  }
  Value(Builder* builder, int id, Type type) : builder_(builder), id_(id), type_(type) {}
  static Value literal(Type type, uint32_t bits) { return {nullptr, static_cast<int>(bits), type}; }

  Type type() const { return type_; }
  bool is_literal() const { return builder_ == nullptr; }
  uint32_t bits() const { return static_cast<uint32_t>(id_); }
  int id() const { return id_; }
  Builder* builder() const { return builder_; }

 private:
  Builder* builder_ = nullptr;
  int id_ = 0;
  Type type_ = Type::u32;
};

using Vec4 = std::array<Value, 4>;

/// Any operation from `add` to `to_half`.
Value compute(Op op, Value a);
Value compute(Op op, Value a, Value b);
Value fma(Value a, Value b, Value c);
Value select(Value condition, Value if_true, Value if_false);
Value convert(Value value, Type type);
Value bitcast(Value value, Type type);

/// Halves that came out of one word go back without a conversion.
Value pack_halves(Value low, Value high);
Value multiply_matrices(Value left, Value right, Value sums);

inline Value operator+(Value a, Value b) { return compute(Op::add, a, b); }
inline Value operator-(Value a, Value b) { return compute(Op::subtract, a, b); }
inline Value operator*(Value a, Value b) { return compute(Op::multiply, a, b); }
inline Value operator/(Value a, Value b) { return compute(Op::divide, a, b); }
inline Value operator%(Value a, Value b) { return compute(Op::remainder, a, b); }
inline Value operator&(Value a, Value b) { return compute(Op::bit_and, a, b); }
inline Value operator|(Value a, Value b) { return compute(Op::bit_or, a, b); }
inline Value operator^(Value a, Value b) { return compute(Op::bit_xor, a, b); }
inline Value operator<<(Value a, Value b) { return compute(Op::shift_left, a, b); }
inline Value operator>>(Value a, Value b) { return compute(Op::shift_right, a, b); }
inline Value operator-(Value a) { return compute(Op::negate, a); }
inline Value operator~(Value a) { return compute(Op::invert, a); }
inline Value operator<(Value a, Value b) { return compute(Op::less, a, b); }
inline Value operator<=(Value a, Value b) { return compute(Op::less_equal, a, b); }
inline Value operator>(Value a, Value b) { return b < a; }
inline Value operator>=(Value a, Value b) { return b <= a; }
inline Value equal(Value a, Value b) { return compute(Op::equal, a, b); }
inline Value min(Value a, Value b) { return compute(Op::min, a, b); }
inline Value max(Value a, Value b) { return compute(Op::max, a, b); }
inline Value abs(Value a) { return compute(Op::abs, a); }
inline Value exp(Value a) { return compute(Op::exp, a); }

/// Gives `value` a name in the printed shader. `name` is a string literal.
Value named(const char* name, Value value);

class Variable {
 public:
  explicit Variable(Value declaration) : declaration_(declaration) {}
  Value get() const;
  void set(Value value) const;

 private:
  Value declaration_;
};

/// A binding, or workgroup memory. Nothing checks the index: the kernel keeps it in range.
class Array {
 public:
  Array() = default;
  Array(Builder* builder, uint32_t number) : builder_(builder), number_(number) {}
  Value load(Value index) const;
  Vec4 load_vec4(Value vec4) const;
  void store(Value index, Value value) const;
  void store_vec4(Value vec4, const Vec4& values) const;
  /// For workgroup memory, by a whole subgroup with the same arguments. The matrix's lines start
  /// `pitch` vec4s apart, and hold the bits of its elements whatever the array's type.
  Value load_matrix(Type type, Value vec4, int pitch, bool by_columns) const;
  void store_matrix(Value vec4, int pitch, Value matrix) const;

 private:
  Value loaded(Op op, Value index) const;
  Builder* builder_ = nullptr;
  uint32_t number_ = 0;
};

class Builder {
 public:
  /// `subgroup` is `Limits::subgroup`.
  explicit Builder(int threads, int subgroup = 1)
      : subgroup_(threads % subgroup == 0 ? subgroup : 1) {
    module_.threads = threads;
  }
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  int threads() const { return module_.threads; }
  Value local_index() { return emit(Op::local_index, Type::u32, {}); }
  /// A grid too long for one axis is folded, and may then have a few groups to spare.
  Value group_index() { return emit(Op::group_index, Type::u32, {}); }
  Value parameter(int number);
  Value unknown_zero() { return emit(Op::unknown_zero, Type::u32, {}); }
  /// The f32 `x`, of which the compiler then knows nothing. See shader/fence.h.
  Value fence(Value x) { return bitcast(bitcast(x, Type::u32) + unknown_zero(), Type::f32); }
  Array binding(std::string name, Type type, Access access);
  Array shared(std::string name, Type type, int64_t length);
  Variable variable(const char* name, Value initial);

  void when(Value condition, const std::function<void()>& body);
  void loop(const char* name, Value begin, Value end, Value step,
            const std::function<void(Value)>& body);
  void leave_loop() { emit(Op::leave, Type::u32, {}); }
  void barrier() { emit(Op::barrier, Type::u32, {}); }
  void subgroup_barrier() { emit(Op::subgroup_barrier, Type::u32, {}); }
  void stop() { emit(Op::stop, Type::u32, {}); }

  /// Starts the loads that `body` makes. What it computes from them is done anew when it is next
  /// asked for, so nothing has to wait for the loads until then.
  void start_loads(const std::function<void()>& body);

  /// How many consecutive invocations can shuffle. It is 1 without full subgroups.
  int subgroup() const { return subgroup_; }
  /// `value` as the invocation `local_index() ^ mask` has it. The mask is below `subgroup()`, and
  /// every invocation must get here.
  Value shuffle_xor(Value value, int mask);

  /// From now on, consecutive local indices make up a subgroup.
  void use_matrices(const MatrixUnit& unit, MatrixType type) {
    module_.matrix = unit;
    module_.matrix_type = type;
    module_.subgroup = unit.subgroup;
  }
  Variable matrix_of_sums(const char* name);
  void ask_to_keep_specials() { module_.keeps_specials = true; }
  void rely_on_rounding_halves() { module_.rounds_halves = true; }

  /// How many loops deep the operands of `value` were made. Sums that add the shallow terms first
  /// let the driver hoist them.
  int depth(Value value) const { return value.is_literal() ? 0 : depths_[value.id()]; }

  /// Whether `value`, the result of a pure operation, can still be used: its block has not ended.
  bool is_in_scope(Value value) const {
    return value.is_literal() || available_.contains(module_.instructions[value.id()]);
  }

  const Module& module() const { return module_; }

  // For Value, Variable and Array.
  Value emit(Op op, Type type, std::initializer_list<Value> operands, uint32_t number = 0);
  void name(Value value, const char* name);

 private:
  struct Hash {
    size_t operator()(const Instruction& instruction) const;
  };
  void block(const std::function<void()>& body);

  int subgroup_;
  Module module_;
  std::vector<int> depths_;
  int loop_depth_ = 0;
  std::unordered_map<Instruction, int, Hash> available_;
  std::vector<int> made_available_;  ///< so that a block's values can be forgotten at its end
};

}  // namespace reprise::shader
