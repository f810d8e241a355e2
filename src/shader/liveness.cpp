#include "shader/liveness.h"

#include <algorithm>

namespace reprise::shader {
namespace {

constexpr int kDeepestExpression = 3;

bool accesses_memory(Op op) {
  return op == Op::load || op == Op::load_vec4 || op == Op::store || op == Op::store_vec4;
}

/// Where each instruction stands. Nothing is written between two instructions of one epoch.
struct Position {
  int block;
  int epoch;
};

std::vector<Position> positions_of(const Module& module) {
  std::vector<Position> positions;
  std::vector<int> blocks{0};
  int epoch = 0;
  for (const Instruction& in : module.instructions) {
    positions.push_back({blocks.back(), epoch});
    if (is_statement(in.op)) ++epoch;
    if (in.op == Op::when || in.op == Op::loop) blocks.push_back(epoch);
    if (in.op == Op::end) blocks.pop_back();
  }
  return positions;
}

}  // namespace

Usage analyze(const Module& module) {
  const std::vector<Instruction>& code = module.instructions;
  Usage usage{std::vector(code.size(), Placement::unused),
              std::vector<bool>(module.declarations.size())};
  std::vector<bool> single_stores(module.declarations.size());
  std::vector<int> uses(code.size());
  std::vector<int> user(code.size());
  for (size_t id = code.size(); id-- > 0;) {
    const Instruction& in = code[id];
    if (uses[id] == 0 && !is_statement(in.op)) continue;
    usage.placement[id] = Placement::own_line;
    for (size_t n = 0; n < in.operands.size() && in.operands[n] >= 0; ++n) {
      // A loop evaluates its end and step on every turn.
      uses[in.operands[n]] += in.op == Op::loop && n > 0 ? 2 : 1;
      user[in.operands[n]] = static_cast<int>(id);
    }
    if (!accesses_memory(in.op)) continue;
    if (in.op == Op::load_vec4 || in.op == Op::store_vec4) usage.in_vec4s[in.number] = true;
    if (in.op == Op::store) single_stores[in.number] = true;
  }
  for (size_t i = 0; i < single_stores.size(); ++i)
    usage.in_vec4s[i] = usage.in_vec4s[i] && !single_stores[i];

  const std::vector<Position> positions = positions_of(module);
  std::vector<int> depth(code.size());
  std::vector<bool> reads_variable(code.size());
  for (size_t id = 0; id < code.size(); ++id) {
    const Instruction& in = code[id];
    if (usage.placement[id] == Placement::unused || (!is_pure(in.op) && in.op != Op::read))
      continue;
    int below = 0;
    bool timely = in.op == Op::read;
    for (const int operand : in.operands) {
      if (operand < 0) break;
      below = std::max(below, depth[operand]);
      timely = timely || reads_variable[operand];
    }
    const bool trivial = in.op == Op::literal || in.op == Op::local_index ||
                         in.op == Op::component || in.op == Op::parameter;
    const Position here = positions[id];
    const Position there = positions[user[id]];
    const bool movable = uses[id] == 1 && module.names[id] == nullptr &&
                         below < kDeepestExpression && here.block == there.block &&
                         (!timely || here.epoch == there.epoch);
    if (!trivial && !movable) continue;
    usage.placement[id] = Placement::inlined;
    depth[id] = trivial || in.op == Op::read ? 0 : below + 1;
    reads_variable[id] = timely;
  }
  return usage;
}

}  // namespace reprise::shader
