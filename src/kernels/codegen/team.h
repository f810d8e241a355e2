// Invocations of one workgroup that work on the same result.
#pragma once

#include <functional>
#include <vector>

#include "shader/builder.h"

namespace reprise {

/// It goes through workgroup memory, so it assumes nothing about subgroups.
class Team {
 public:
  using Words = std::vector<shader::Value>;
  using Combine = std::function<Words(const Words&, const Words&)>;

  /// `size` is a power of two. Members are neighbours in the workgroup, or else teams are.
  Team(shader::Builder& k, int size, bool members_adjacent);

  int size() const { return size_; }
  int teams() const { return k_.threads() / size_; }
  shader::Value member() const;
  shader::Value team() const;

  /// Gives every member the combination of all members' words. Every invocation must get here,
  /// and only once.
  Words combine(Words words, const Combine& combine);

 private:
  shader::Builder& k_;
  int size_;
  int stride_;
  int arrays_ = 0;
};

/// The least power of two that is at least `wanted`, kept within `least` and `most`.
int power_of_two(int64_t wanted, int least, int most);

}  // namespace reprise
