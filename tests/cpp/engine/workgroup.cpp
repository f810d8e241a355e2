// An invocation runs alone until it meets its subgroup, and a subgroup until the next barrier. So a
// read that lacks a barrier before it finds workgroup memory as it starts, full of NaN.
#include "engine/workgroup.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "shader/builder.h"
#include "shader/liveness.h"

namespace reprise::test {
namespace {

using namespace shader;
using Matrix = std::vector<double>;  // which holds an i32 too

float from_half(uint32_t bits) {
  return static_cast<float>(read_scalar(DType::f16, reinterpret_cast<std::byte*>(&bits), 0).real);
}

class Workgroup {
 public:
  Workgroup(const Module& module, const std::vector<std::span<uint32_t>>& bindings, uint32_t group)
      : module_(module),
        code_(module.instructions),
        usage_(analyze(module)),
        group_(group),
        partner_(code_.size()) {
    auto next = bindings.begin();
    if (module.parameters > 0) parameters_ = *next++;
    for (const Declaration& memory : module.declarations) {
      ensure(memory.type != Type::f16, "the interpreter has no f16 in memory");
      arrays_.push_back(memory.access == Access::shared
                            ? shared_.emplace_back(memory.length, UINT32_MAX)
                            : *next++);
    }
    std::vector<size_t> open;
    for (size_t id = 0; id < code_.size(); ++id) {
      if (code_[id].op == Op::when || code_[id].op == Op::loop) open.push_back(id);
      if (code_[id].op == Op::leave) {
        partner_[id] = *std::find_if(open.rbegin(), open.rend(),
                                     [&](size_t i) { return code_[i].op == Op::loop; });
      }
      if (code_[id].op != Op::end) continue;
      partner_[partner_[id] = open.back()] = id;
      open.pop_back();
    }
    for (int i = 0; i < module.threads; ++i)
      threads_.push_back({static_cast<uint32_t>(i), 0, std::vector<Words>(code_.size())});
  }

  int64_t run() {
    const size_t size = std::max(module_.subgroup, 1);
    std::vector<std::vector<Matrix>> matrices(
        threads_.size() / size, std::vector<Matrix>(module_.matrix ? code_.size() : 0));
    for (;;) {
      for (size_t i = 0; i < matrices.size(); ++i)
        run_to_barrier(std::span(threads_).subspan(i * size, size), matrices[i]);
      const size_t barrier = std::ranges::min(threads_, {}, &Thread::next).next;
      if (barrier == code_.size()) return products_;
      for (Thread& thread : threads_)
        ensure(thread.next++ == barrier, "invocations miss a barrier");
    }
  }

 private:
  using Words = std::array<uint32_t, 4>;
  struct Thread {
    uint32_t index;
    size_t next;
    std::vector<Words> values;
  };

  static bool is_collective(const Instruction& in) {
    return in.type >= Type::left_matrix || in.op == Op::shuffle_xor || in.op == Op::barrier ||
           in.op == Op::subgroup_barrier;
  }

  void run_to_barrier(std::span<Thread> subgroup, std::vector<Matrix>& matrices) {
    for (;;) {
      for (Thread& thread : subgroup) {
        while (thread.next < code_.size()) {
          const bool is_used = usage_.placement[thread.next] != Placement::unused;
          if (is_used && is_collective(code_[thread.next])) break;
          if (is_used) step(thread);
          ++thread.next;
        }
        ensure(thread.next == subgroup[0].next, "a subgroup has diverged");
      }
      const size_t id = subgroup[0].next;
      if (id == code_.size() || code_[id].op == Op::barrier) return;
      step_together(subgroup, matrices, id);
      for (Thread& thread : subgroup) ++thread.next;
    }
  }

  uint32_t& word(const Instruction& in, uint64_t index) {
    ensure(index < arrays_[in.number].size(), "an index leaves ",
           module_.declarations[in.number].name);
    return arrays_[in.number][index];
  }

  /// The builder does arithmetic on literals itself.
  uint32_t evaluate(const Thread& thread, const Instruction& in) const {
    const auto x = [&](size_t n) {
      return Value::literal(code_[in.operands[n]].type, thread.values[in.operands[n]][0]);
    };
    switch (in.op) {
      case Op::literal:
        return in.number;
      case Op::local_index:
        return thread.index;
      case Op::group_index:
        return group_ + (module_.first_group < 0 ? 0 : parameters_[module_.first_group]);
      case Op::unknown_zero:
        return 0;
      case Op::parameter:
        return parameters_[in.number];
      case Op::fma:
        return shader::fma(x(0), x(1), x(2)).bits();
      case Op::from_half:
        return Value(from_half(x(0).bits())).bits();
      case Op::pack_halves:
        return pack_halves(x(0), x(1)).bits();
      case Op::fma_halves: {
        const auto half = [&](uint32_t shift) {
          const auto of = [&](size_t n) { return double{from_half(x(n).bits() >> shift)}; };
          return Value(of(0) * of(1) + of(2));
        };
        return pack_halves(half(0), half(16)).bits();
      }
      case Op::select:
        return x(x(0).bits() != 0 ? 1 : 2).bits();
      case Op::convert:
        return convert(x(0), in.type).bits();
      case Op::component:
        return thread.values[in.operands[0]][in.number];
      case Op::bitcast:
      case Op::read:
      case Op::variable:
      case Op::loop:
        return x(0).bits();
      default:
        return (in.operands[1] < 0 ? compute(in.op, x(0)) : compute(in.op, x(0), x(1))).bits();
    }
  }

  /// A jump leaves `next` just before its target.
  void step(Thread& thread) {
    const size_t id = thread.next;
    const Instruction& in = code_[id];
    const auto x = [&](const Instruction& of, size_t n) {
      return thread.values[of.operands[n]][0];
    };
    const size_t lanes = in.op == Op::load_vec4 || in.op == Op::store_vec4 ? 4 : 1;
    if (in.op == Op::load || in.op == Op::load_vec4) {
      for (size_t i = 0; i < lanes; ++i) thread.values[id][i] = word(in, x(in, 0) * lanes + i);
    } else if (in.op == Op::store || in.op == Op::store_vec4) {
      for (size_t i = 0; i < lanes; ++i) word(in, x(in, 0) * lanes + i) = x(in, 1 + i);
    } else if (in.op == Op::assign) {
      thread.values[in.operands[0]][0] = x(in, 1);
    } else if (in.op == Op::when) {
      if (x(in, 0) == 0) thread.next = partner_[id];
    } else if (in.op == Op::end) {
      const Instruction& head = code_[partner_[id]];
      if (head.op != Op::loop) return;
      uint32_t& counter = thread.values[partner_[id]][0];
      counter += x(head, 2);
      if (counter < x(head, 1)) thread.next = partner_[id];
    } else if (in.op == Op::leave || in.op == Op::stop) {
      thread.next = in.op == Op::stop ? code_.size() - 1 : partner_[partner_[id]];
    } else {
      thread.values[id][0] = evaluate(thread, in);
      if (in.op == Op::loop && x(in, 0) >= x(in, 1)) thread.next = partner_[id];
    }
  }

  double operand(const Instruction& in, size_t first_word, size_t position) {
    if (module_.matrix_type == MatrixType::i8)
      return static_cast<int8_t>(word(in, first_word + position / 4) >> (position % 4 * 8));
    const uint32_t half = word(in, first_word + position / 2) >> (position % 2 * 16);
    return module_.matrix_type == MatrixType::f16 ? from_half(half)
                                                  : std::bit_cast<float>(half << 16U);
  }

  /// As NVIDIA's units round the sums of floats: towards zero.
  double truncated(double sum) const {
    constexpr uint64_t kBeyondFloat = (uint64_t{1} << 29U) - 1;
    if (module_.matrix_type == MatrixType::i8) return sum;
    return std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & ~kBeyondFloat);
  }

  void move_matrix(std::span<Thread> subgroup, const Instruction& in, Matrix& matrix) {
    const auto uniform = [&](size_t n) -> size_t {
      const uint32_t value = subgroup[0].values[in.operands[n]][0];
      for (const Thread& thread : subgroup)
        ensure(thread.values[in.operands[n]][0] == value, "a matrix's place is not uniform");
      return value;
    };
    const MatrixUnit& unit = module_.matrix;
    const size_t depth = unit.depth_of(module_.matrix_type);
    const size_t rows = in.type == Type::right_matrix ? depth : unit.rows;
    const size_t columns = in.type == Type::left_matrix ? depth : unit.columns;
    const std::array place{uniform(0), uniform(1), uniform(2)};
    matrix.resize(rows * columns);
    for (size_t i = 0; i < matrix.size(); ++i) {
      const size_t line = place[2] != 0 ? i % columns : i / columns;
      const size_t along = place[2] != 0 ? i / columns : i % columns;
      const size_t first = 4 * (place[0] + line * place[1]);
      if (in.op == Op::store_matrix) {
        word(in, first + along) = module_.matrix_type == MatrixType::i8
                                      ? static_cast<uint32_t>(static_cast<int64_t>(matrix[i]))
                                      : std::bit_cast<uint32_t>(static_cast<float>(matrix[i]));
      } else {
        matrix[i] = in.type == Type::sum_matrix ? std::bit_cast<float>(word(in, first + along))
                                                : operand(in, first, along);
      }
    }
  }

  Matrix multiply(const Matrix& left, const Matrix& right, Matrix sums) {
    const size_t columns = module_.matrix.columns;
    const size_t depth = module_.matrix.depth_of(module_.matrix_type);
    for (size_t i = 0; i < sums.size(); ++i) {
      for (size_t k = 0; k < depth; ++k)
        sums[i] += left[i / columns * depth + k] * right[k * columns + i % columns];
      sums[i] = truncated(sums[i]);
    }
    ++products_;
    return sums;
  }

  void step_together(std::span<Thread> subgroup, std::vector<Matrix>& matrices, size_t id) {
    const Instruction& in = code_[id];
    const auto x = [&](size_t n) -> Matrix& { return matrices[in.operands[n]]; };
    if (in.op == Op::shuffle_xor) {
      const uint32_t mask = code_[in.operands[1]].number;
      for (size_t i = 0; i < subgroup.size(); ++i)
        subgroup[i].values[id] = subgroup[i ^ mask].values[in.operands[0]];
    } else if (in.op == Op::load_matrix || in.op == Op::store_matrix) {
      move_matrix(subgroup, in, in.op == Op::load_matrix ? matrices[id] : x(3));
    } else if (in.op == Op::convert) {
      matrices[id].assign(static_cast<size_t>(module_.matrix.rows) * module_.matrix.columns,
                          std::bit_cast<float>(code_[in.operands[0]].number));
    } else if (in.op == Op::multiply_matrices) {
      matrices[id] = multiply(x(0), x(1), x(2));
    } else if (in.op == Op::multiply) {
      matrices[id] = x(0);
      std::ranges::transform(x(0), x(1), matrices[id].begin(), std::multiplies());
    } else if (in.op == Op::add) {
      matrices[id] = x(0);
      std::ranges::transform(x(0), x(1), matrices[id].begin(), std::plus<float>());
    } else if (in.op == Op::assign) {
      x(0) = x(1);
    } else if (in.op != Op::subgroup_barrier) {
      ensure(in.op == Op::variable || in.op == Op::read, "the interpreter lacks an operation");
      matrices[id] = x(0);
    }
  }

  const Module& module_;
  const std::vector<Instruction>& code_;
  Usage usage_;
  uint32_t group_;
  std::vector<size_t> partner_;  ///< a block's start and end have each other, a `leave` its loop
  std::span<uint32_t> parameters_;
  std::vector<std::vector<uint32_t>> shared_;
  std::vector<std::span<uint32_t>> arrays_;
  std::vector<Thread> threads_;
  int64_t products_ = 0;
};

}  // namespace

int64_t run_workgroup(const Module& module, const std::vector<std::span<uint32_t>>& bindings,
                      uint32_t group) {
  return Workgroup(module, bindings, group).run();
}

}  // namespace reprise::test
