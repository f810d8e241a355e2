#include "kernels/codegen/partials.h"

#include <algorithm>

namespace reprise {

using shader::Value;

Combine wordwise(shader::Op op) {
  return [op](Words a, const Words& b) {
    std::ranges::transform(a, b, a.begin(), [op](Value x, Value y) { return compute(op, x, y); });
    return a;
  };
}

Value Partials::cell(Value line, Value member) const {
  return line * layout_.line_pitch + member * layout_.member_pitch;
}

void Partials::store(Value line, Value member, std::span<const Value> words) const {
  if (layout_.words == 1) return memory_.store(cell(line, member), words[0]);
  memory_.store_vec4(cell(line, member), {words[0], words[1], words[2], words[3]});
}

Words Partials::load(Value line, Value member) const {
  if (layout_.words == 1) return {memory_.load(cell(line, member))};
  const shader::Vec4 words = memory_.load_vec4(cell(line, member));
  return {words.begin(), words.end()};
}

Words Partials::reduce(Value line, const Combine& combine) const {
  Words all = load(line, 0);
  for (int member = 1; member < layout_.members; ++member) all = combine(all, load(line, member));
  return all;
}

}  // namespace reprise
