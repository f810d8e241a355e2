// What the attention kernels share.
#pragma once

#include "kernels/codegen/emitter.h"

namespace reprise {

using prim::Attention;

/// The keys that one query sees.
struct Reach {
  Value begin;
  Value end;

  Value has(Value key) const { return (begin <= key) & (key < end); }
};

inline bool is_bounded(const Node& attention) { return attention.has(Attention::kFirstKey); }

/// `query` is a position in all axes of the attention but the last.
Reach reach_of(Emitter& e, const Node& attention, const Index& query);
/// From the first to the last key that any of `count` queries sees.
Reach reach_of_block(Emitter& e, const Node& attention, const Index& batch, Value first_query,
                     int count);

/// Whether a row with this sum of weights gives zero.
Value is_zeroed(const Node& attention, Value total);

/// Nothing if the matrix unit cannot be used.
std::optional<Launch> cooperative_matrix_attention(const Job& job, int subgroups);

/// For few queries: workgroups share out the keys, and a second launch joins their results.
/// Nothing if those results would not fit one binding with `length` queries in each head.
/// The keys are split for a batch that is `growth` times the least.
std::optional<Schedule> flash_decoding(const Job& job, Dim length, int growth = 1);

}  // namespace reprise
