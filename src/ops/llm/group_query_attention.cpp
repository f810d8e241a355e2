// GroupQueryAttention. Its cache has a capacity, and each row of the batch has a length within it.
#include <array>

#include "ir/kv_cache.h"
#include "ir/order.h"
#include "ops/llm/heads.h"
#include "ops/llm/rotary.h"

namespace reprise {
namespace {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastKeys,  ///< seqlens_k
  kTotal,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSink,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths,
};

void decline_variants(const Context& c) {
  support_only(c.integer("local_window_size", -1) != 0, "a window of no keys");
  support_only(c.text("k_quant_type", "NONE") == "NONE" &&
                   c.text("v_quant_type", "NONE") == "NONE" &&
                   (!c.has(kPastKey) || c[kPastKey]->type == c[kQuery]->type),
               "the cache is quantised");
  support_only(!c.flag("sliding_window_cache"), "the cache holds only a window");
  support_only(!c.wants(3), "GroupQueryAttention gives its scores");
  support_only(!c.has(kQueryLengths), "GroupQueryAttention has query_seqlens");
}

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Context& c)
      : c_(c), symbols_(c.symbols()), heads_(c.integer("num_heads")) {
    split_inputs();
    find_positions();
    prepare(query_, kQueryNorm, "q_norm_epsilon");
    // A prompt's queries are stored, and matrix units take them only in f16.
    if (!decoding_) query_ = cast(query_, c[kQuery]->type);
    prepare(fresh_[0], kKeyNorm, "k_norm_epsilon");
  }

  Outputs lower() {
    std::array<Tensor, 2> present;
    std::array<Tensor, 2> seen;
    for (size_t i = 0; i < 2; ++i) {
      const Tensor fresh = cast(fresh_[i], c_[kQuery]->type);
      const Tensor base = kept_past(kPastKey + i, fresh);
      present[i] = update(base, fresh, start_ + count_up(fresh->dim(2), 2), 2);
      // One token reads the cache as it was, so the append need not come before the attention.
      seen[i] = decoding_ && !fresh->empty()
                    ? where(less(count_up(keys_, 2), start_), widen(rows_of(base)), widen(fresh))
                    : rows_of(present[i]);
    }
    // What lies beyond a row's length may be anything, and zero times NaN is NaN.
    if (!decoding_ || has_sink() || fresh_[1]->empty())
      seen[1] = where(less_equal(count_up(keys_, 2), last_key_), seen[1], 0);
    const Tensor y = reshape(attend(seen[0], seen[1]), query_->shape);
    return {join_heads(cast(y, c_[kQuery]->type)), present[0], present[1]};
  }

 private:
  bool has_sink() const { return c_.has(kSink) || c_.integer("smooth_softmax", 0) == 1; }
  Tensor count_up(Dim size, int axis) const {
    return along(positions_along(c_.graph(), {size}, 0), axis, 4);
  }
  Tensor size_of(Dim size) const {
    return size.is_constant() ? fill(c_.graph(), DType::i32, {}, {.integer = size.hint()})
                              : c_.graph().add({prim::Sizes{{size}}, DType::i32});
  }

  void split_inputs() {
    const int64_t shared = c_.integer("kv_num_heads");
    require(shared > 0 && heads_ > 0 && heads_ <= INT32_MAX && heads_ % shared == 0,
            "num_heads must be a multiple of kv_num_heads");
    if (c_.has(kKey)) {
      query_ = split_heads(c_[kQuery], heads_);
      fresh_ = {split_heads(c_[kKey], shared), split_heads(c_[kValue], shared)};
    } else {
      const Tensor all = split_heads(c_[kQuery], heads_ + 2 * shared);
      query_ = slice(all, 1, 0, heads_);
      fresh_ = {slice(all, 1, heads_, shared), slice(all, 1, heads_ + shared, shared)};
    }
    batch_ = query_->dim(0);
    length_ = query_->dim(2);
    size_ = symbols_.fix(query_->dim(3));
    require(size_ > 0 && size_ % 8 == 0, "the size of a head must be a multiple of 8");
    decoding_ = single_out_token(symbols_, batch_, length_);
    const Dim added = fresh_[0]->empty() ? 0 : length_;
    for (const Tensor fresh : fresh_) {
      require(same_shape(symbols_, fresh->shape, {batch_, shared, added, size_}),
              "the keys and values do not fit the queries");
    }
  }

  void find_positions() {
    total_ = c_.dim(kTotal);
    require(symbols_.at_most(max(length_, 1), total_) && symbols_.at_most(total_, INT32_MAX - 1),
            "total_sequence_length is ", total_.hint(), ", and there are ", length_.hint(),
            " new tokens");
    keys_ = has_sink() ? total_ + 1 : total_;
    c_.advise(
        "Each of seqlens_k must be less than total_sequence_length and count the new tokens, and "
        "position_ids must be inside cos_cache");
    const Tensor given = reshape(c_[kLastKeys], {batch_});
    // In the first prompt a row may be shorter than the batch. Later every new token counts.
    later_ = min(total_ - length_, 1);
    const Dim least = (length_ - 1) * later_;
    if (c_.flag("do_rotary") && c_.has(kPositions)) {
      require_rank(c_[kCosines], 2, 2);
      add_cache_condition(given_positions(), c_[kCosines]->dim(0));
    }
    const Tensor past = cache_starts(given - size_of(least), total_ - least);
    start_ = along(
        materialized(decoding_ ? past : where(equal(past, kNowhere), past, past * size_of(later_))),
        0, 4);
    last_key_ = decoding_ ? start_ : along(given, 0, 4);
  }

  /// Of the first prompt's positions, only the very first is read.
  Tensor given_positions() const {
    const Tensor given = c_[kPositions];
    require_rank(given, 2, 2);
    const Tensor steps = positions_along(c_.graph(), {1, length_}, 1);
    const Tensor first = view(given, {1, 1}, {0, 0}) + cast(steps, DType::i64);
    const bool whole = same_shape(symbols_, given->shape, {batch_, length_});
    require(whole || symbols_.equal(later_, 0), "position_ids do not fit the queries");
    if (!whole) return first;
    return given->count() == 1 ? given : where(equal(size_of(later_), 0), first, given);
  }

  /// With multiRotaryCacheConcatOffset, a sequence too long for the first table uses a second.
  Dim skipped_rotary_rows() const {
    const int64_t first = std::min<int64_t>(c_.integer("second_rotary_table", 0), INT32_MAX);
    return first == 0 ? Dim(0) : min(max(total_ - first, 0), 1) * first;
  }

  void prepare(Tensor& x, Input norm, const char* epsilon) const {
    if (x->empty()) return;
    if (c_.has(norm)) {
      x = normalize(widen(x), c_.real(epsilon, c_.real("qk_norm_epsilon", 1e-6)), false) *
          reshape(widen(c_[norm]), {size_});
    }
    if (!c_.flag("do_rotary")) return;
    require_rank(c_[kCosines], 2, 2);
    const Tensor steps = positions_along(c_.graph(), {1, length_}, 1);
    Rotation rotation{c_[kCosines],
                      c_[kSines],
                      reshape(start_, {batch_, 1}) + steps,
                      Bounds::clamp,
                      c_[kCosines]->dim(1) * 2,
                      c_.flag("rotary_interleaved")};
    if (c_.has(kPositions)) {
      rotation.positions = given_positions();
      rotation.bounds = Bounds::natural;
    } else {
      const Dim skipped = skipped_rotary_rows();
      const Dim rows = min(c_[kCosines]->dim(0), c_[kSines]->dim(0)) - skipped;
      require(symbols_.at_most(total_, rows), "total_sequence_length is ", total_.hint(),
              ", and cos_cache has only ", rows.hint(), " positions");
      if (skipped != 0) rotation.positions = rotation.positions + size_of(skipped);
    }
    x = rotate(x, 2, rotation);
  }

  /// The present before the new tokens are put in. As on the CPU, a new one is zero beyond them.
  Tensor kept_past(size_t input, Tensor fresh) const {
    Shape shape = fresh->shape;
    shape[2] = 0;
    const Tensor past = c_.has(input) ? c_[input] : fill(c_.graph(), fresh->type, shape, {});
    require_rank(past, 4, 4);
    const Dim capacity = shape[2] = past->dim(2);
    require(same_shape(symbols_, past->shape, shape), "the cache does not fit the keys and values");
    require(symbols_.at_most(total_ - fresh->dim(2), capacity), "the cache is too short: it has ",
            capacity.hint(), " places, and total_sequence_length is ", total_.hint());
    shape[2] = max(capacity, total_);
    const Tensor grown = past->empty() ? fill(c_.graph(), past->type, shape, {})
                                       : pad_axis(past, 2, 0, shape[2] - capacity);
    if (fresh->empty()) return grown;
    return workspace(where(less(count_up(shape[2], 2), start_), grown, 0), past);
  }

  /// The rows that can be attended to. The row of a sink repeats the last.
  Tensor rows_of(Tensor cache) const {
    Shape shape = cache->shape;
    shape[2] = keys_;
    Index at = axis_variables(symbols_, shape);
    if (has_sink()) at[2] = min(at[2], total_ - 1);
    return view(cache, shape, at);
  }

  /// `x`, which broadcasts to the scores, with its heads arranged as those of `query` are.
  Tensor like_scores(Tensor x, Tensor query) const {
    return reshape(broadcast_to(widen(x), {batch_, heads_, length_, x->dim(-1)}),
                   joined(part(query->shape, 0, -1), {x->dim(-1)}));
  }

  Tensor attend(Tensor key, Tensor value) const {
    // Heads that share their keys become the queries of one head, so that the keys are read once.
    int64_t folded = decoding_ ? kFewQueries : 1;
    while (heads_ / key->dim(1).hint() % folded != 0) --folded;
    const Tensor query = reshape(query_, {batch_, heads_ / folded, length_ * folded, size_});
    Tensor scores = capped_scores(c_, scaled_scores(c_, query, key));
    if (c_.has(kBias)) {
      const Tensor bias = c_[kBias];
      require(bias->rank() == 4 && symbols_.at_most(total_, bias->dim(3)),
              "attention_bias does not cover total_sequence_length");
      const Tensor cut = slice(bias, 3, 0, total_);
      scores = scores + like_scores(pad_axis(cut, 3, 0, keys_ - total_), query);
    }
    const Tensor place = count_up(keys_, 3);
    const Tensor last = decoding_ || !c_.flag("causal", true)
                            ? last_key_
                            : minimum(start_ + count_up(length_, 2), last_key_);
    const Tensor reached = less_equal(place, last);
    const int64_t window = std::min<int64_t>(c_.integer("local_window_size", -1), INT32_MAX);
    const Tensor recent = window < 0 ? Tensor() : less_equal(last - (window - 1), place);
    if (has_sink()) {
      // A sink is one more key, with a fixed score and a value of zero.
      const Tensor sink = c_.has(kSink) ? like_scores(reshape(c_[kSink], {heads_, 1, 1}), query)
                                        : literal(scores, 0);
      scores = where(recent ? reached & recent : reached, scores,
                     where(equal(place, size_of(total_)), sink, kMasked));
    } else {
      scores = where(reached, scores, kMasked);
      if (recent) scores = where(recent, scores, kMasked);
    }
    return weighted_values(softmax(scores), value);
  }

  Context& c_;
  Symbols& symbols_;
  int64_t heads_;
  int64_t size_ = 0;
  Dim batch_;
  Dim length_;
  Dim total_;
  Dim keys_;
  Dim later_;  ///< 0 in the first prompt, and 1 after it
  bool decoding_ = false;
  Tensor query_;
  std::array<Tensor, 2> fresh_;  ///< the new keys and values
  // For each row of the batch:
  Tensor start_;  ///< where its new tokens go
  Tensor last_key_;
};

Outputs group_query_attention(Context& c) {
  decline_variants(c);
  return GroupQueryAttention(c).lower();
}

}  // namespace

void add_group_query_attention_operators(OperatorTable& table) {
  table.add("GroupQueryAttention", 1, group_query_attention, kMicrosoftDomain)
      .inputs(17)
      .reads(
          "k_norm_epsilon k_quant_type kv_num_heads local_window_size num_heads "
          "q_norm_epsilon qk_norm_epsilon scale smooth_softmax softcap v_quant_type")
      .flags("causal do_rotary rotary_interleaved sliding_window_cache")
      .ignores("kv_cache_bit_width qk_output");
}

}  // namespace reprise
