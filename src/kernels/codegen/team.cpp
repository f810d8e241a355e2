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

Team::Team(shader::Builder& k, int size, bool members_adjacent)
    : k_(k), size_(size), stride_(members_adjacent ? 1 : k.threads() / size) {}

Value Team::member() const { return named("member", k_.local_index() / stride_ % size_); }
Value Team::team() const {
  return stride_ == 1 && size_ < k_.threads() ? k_.local_index() / size_
                                              : k_.local_index() % teams();
}

Team::Words Team::combine(Words words, const Combine& combine) {
  // Two wide steps, each with memory of its own, need two barriers where a tree needs eight.
  const int widest = size_ > 64 ? 16 : 8;
  for (int done = 1; done < size_;) {
    const int radix = std::min(widest, size_ / done);
    const int step = done * stride_;
    std::vector<shader::Array> arrays;
    for (const Value word : words) {
      const Type stored = word.type() == Type::boolean ? Type::u32 : word.type();
      arrays.push_back(k_.shared(cat("exchange", arrays_++), stored, k_.threads()));
      arrays.back().store(k_.local_index(), convert(word, stored));
    }
    k_.barrier();
    const Value first = k_.local_index() - k_.local_index() / step % radix * step;
    for (int i = 0; i < radix; ++i) {
      Words other(words.size());
      for (size_t n = 0; n < words.size(); ++n)
        other[n] = convert(arrays[n].load(first + i * step), words[n].type());
      words = i == 0 ? other : combine(words, other);
    }
    done *= radix;
  }
  return words;
}

}  // namespace reprise
