// Finds the commands that have to wait for earlier ones.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace reprise {

class Hazards {
 public:
  struct Use {
    const void* buffer;
    int64_t offset;
    int64_t size;
    bool writes;
  };

  /// Notes the next command. True if a barrier must come before it, which is then taken as given.
  bool add(std::span<const Use> uses);
  /// Notes a barrier that was made for another reason.
  void clear() { since_barrier_.clear(); }

 private:
  std::unordered_map<const void*, std::vector<Use>> since_barrier_;
};

}  // namespace reprise
