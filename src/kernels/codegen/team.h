// Invocations of one workgroup that work on the same result.
#pragma once

#include "kernels/codegen/partials.h"

namespace reprise {

/// Members within a subgroup shuffle, and the others go through workgroup memory. So it is right
/// for any size of subgroup, and without them.
class Team {
 public:
  /// `size` is a power of two. Members are neighbours in the workgroup, or else teams are.
  Team(shader::Builder& k, int size, bool members_adjacent)
      : Team(k, Spacing{size, members_adjacent ? 1 : k.threads() / size}) {}

  /// Members are `stride` invocations apart. Both are powers of two.
  struct Spacing {
    int size;
    int stride;
  };
  Team(shader::Builder& k, Spacing spacing) : k_(k), size_(spacing.size), stride_(spacing.stride) {}

  int size() const { return size_; }
  bool only_shuffles() const { return size_ * stride_ <= k_.subgroup(); }
  int teams() const { return k_.threads() / size_; }
  shader::Value member() const;
  shader::Value team() const;

  /// Gives every member the combination of all members' words. Every invocation must get here,
  /// and pass a barrier before it does so again. This may have no barrier of its own.
  Words combine(Words words, const Combine& combine);
  /// After a barrier, the same combinations again can take the memory of the earlier ones.
  void reuse_memory() { used_ = 0; }

 private:
  Words shuffle(const Words& words, int mask, const Combine& combine);
  Words exchange(const Words& words, Spacing group, const Combine& combine);

  shader::Builder& k_;
  int size_;
  int stride_;
  std::vector<Partials> memory_;
  size_t used_ = 0;
};

/// The least power of two that is at least `wanted`, kept within `least` and `most`.
int power_of_two(int64_t wanted, int least, int most);

}  // namespace reprise
