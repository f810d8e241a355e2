#include "kernels/codegen/team.h"

#include <algorithm>

#include "base/text.h"

namespace reprise {

using shader::Type;
using shader::Value;

int power_of_two(int64_t wanted, int least, int most) {
  int size = least;
  while (size < wanted && size * 2 <= most) size *= 2;
  return size;
}

Value Team::member() const { return named("member", k_.local_index() / stride_ % size_); }
Value Team::team() const {
  const Value index = k_.local_index();
  if (size_ * stride_ == k_.threads()) return index % stride_;
  return index / (size_ * stride_) * stride_ + index % stride_;
}

Words Team::shuffle(const Words& words, int mask, const Combine& combine) {
  // Both partners combine in one order, and so get the same bits.
  const Value is_earlier = equal(k_.local_index() & mask, 0);
  Words earlier;
  Words later;
  for (const Value own : words) {
    const Value other = k_.shuffle_xor(own, mask);
    earlier.push_back(select(is_earlier, own, other));
    later.push_back(select(is_earlier, other, own));
  }
  return combine(earlier, later);
}

Words Team::exchange(const Words& words, Spacing group, const Combine& combine) {
  const auto is_real = [](Value word) { return word.type() == Type::f32; };
  const int width = words.size() == 4 && std::ranges::all_of(words, is_real) ? 4 : 1;
  const Value member = k_.local_index() / group.stride % group.size;
  const Value line = k_.local_index() - member * group.stride;
  std::vector<Partials> parts;
  for (size_t n = 0; n < words.size(); n += width) {
    const Type type = words[n].type() == Type::boolean ? Type::u32 : words[n].type();
    if (used_ == memory_.size()) {
      memory_.emplace_back(k_, cat("exchange", k_.module().declarations.size()), type, k_.threads(),
                           Partials::Layout{group.size, 1, group.stride, width});
    }
    parts.push_back(memory_[used_++]);
    parts.back().store(k_.local_index(), 0, width == 4 ? words : Words{convert(words[n], type)});
  }
  k_.barrier();
  Words all;
  for (int i = 0; i < group.size; ++i) {
    Words other;
    for (const Partials& part : parts) {
      for (const Value word : part.load(line, i))
        other.push_back(convert(word, words[other.size()].type()));
    }
    all = i == 0 ? other : combine(all, other);
  }
  return all;
}

Words Team::combine(Words words, const Combine& combine) {
  int done = 1;
  for (; done < size_ && done * stride_ < k_.subgroup(); done *= 2)
    words = shuffle(words, done * stride_, combine);
  // Two wide steps, each with memory of its own, need two barriers where a tree needs eight.
  while (done < size_) {
    const int left = size_ / done;
    const int radix = left <= 16 ? left : left > 64 ? 16 : 8;
    words = exchange(words, {radix, done * stride_}, combine);
    done *= radix;
  }
  return words;
}

}  // namespace reprise
