#include "ir/rotary.h"

namespace reprise {

RotaryPairs::RotaryPairs(Symbols& symbols, const Shape& shape, bool interleaved)
    : shape(shape), at(axis_variables(symbols, shape)) {
  const Dim pairs = shape.back() / 2;
  pair = interleaved ? at.back() / 2 : at.back() % pairs;
  member = interleaved ? at.back() % 2 : at.back() / pairs;
  partner = interleaved ? pair * 2 + (1 - member) : pair + (1 - member) * pairs;
}

Tensor RotaryPairs::turn(Tensor x, Tensor cosines, Tensor sines) const {
  const Tensor other = view(x, shape, joined(part(at, 0, -1), {partner}));
  const Tensor is_first = less(tabulate(*x->graph, DType::i32, shape, member), 1);
  return slice(x, x->rank() - 1, 0, shape.back()) * cosines +
         where(is_first, -other, other) * sines;
}

}  // namespace reprise
