// The online softmax of one row: a running max, and a running sum of the weights under it.
#pragma once

#include <span>
#include <vector>

#include "shader/builder.h"

namespace reprise {

class OnlineSoftmax {
 public:
  using Value = shader::Value;

  struct Step {
    std::vector<Value> weights;  ///< zero for a key that is not seen
    Value rescale;               ///< the factor for all that was summed under the last max
  };

  explicit OnlineSoftmax(shader::Builder& k);

  /// The greatest score, where one that is not seen counts as the lowest finite float.
  static Value max_of(std::span<const Value> scores, std::span<const Value> seen);
  /// Takes in a block of scores. `block_max` covers the others who share the row too.
  Step advance(std::span<const Value> scores, std::span<const Value> seen, Value block_max) const;

  Value running_max() const { return max_.get(); }
  Value running_sum() const { return sum_.get(); }

 private:
  shader::Variable max_;
  shader::Variable sum_;
};

}  // namespace reprise
