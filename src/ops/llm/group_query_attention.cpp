// GroupQueryAttention. Its cache has a capacity, and each row of the batch has a length within it.
#include "ops/llm/group_query_attention.h"

#include <array>
#include <optional>

#include "ir/kv_cache.h"
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/llm/cache_format.h"
#include "ops/llm/grouped_attention.h"
#include "ops/llm/heads.h"
#include "ops/llm/rotary.h"
#include "ops/llm/window_cache.h"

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
  kChunk,  ///< not the model's: see `attention_of_chunk`
};

bool sees_no_key(const Context& c) { return c.integer("local_window_size", -1) == 0; }

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Context& c)
      : c_(c),
        symbols_(c.symbols()),
        formats_{CacheFormat(c, c.optional(kPastKey), "k_", kKeyScale),
                 CacheFormat(c, c.optional(kPastValue), "v_", kValueScale)},
        heads_(c.integer("num_heads")) {
    split_inputs();
    sinks_ = GroupedAttention::sinks_of(c, kSink);
    find_positions();
    prepare(query_, kQueryNorm, "q_norm_epsilon");
    // A prompt's queries are stored, and matrix units take them only in f16.
    if (!decoding_) query_ = cast(query_, c[kQuery]->type);
    prepare(fresh_[0], kKeyNorm, "k_norm_epsilon");
  }

  Outputs lower() {
    Cache key = extend(0);
    Cache value = extend(1);
    const auto in_cache = [&](Tensor position) {
      return window_ ? position - window_->first() : position;
    };
    // What lies beyond a row's length may be anything. A lone new token is read in its place.
    const Tensor is_held = less_equal(count_up(keys_, 2), in_cache(last_key_));
    if (sinks_) key.seen = where(is_held, key.seen, 0);
    if (!decoding_ || sinks_ || fresh_[1]->empty()) value.seen = where(is_held, value.seen, 0);
    const Tensor last = in_cache(decoding_ || !c_.flag("causal", true)
                                     ? last_key_
                                     : minimum(start_ + count_up(length_, 2), last_key_));
    const GroupedAttention attention{query_, key.seen, value.seen, last, last, bias(), sinks_};
    const Tensor y =
        sees_no_key(c_) ? fill(c_.graph(), DType::f32, query_->shape, {}) : attention.attend(c_);
    return {join_heads(cast(y, c_[kQuery]->type)), key.present, value.present,
            c_.wants(3) ? shown_scores(attention) : Tensor()};
  }

 private:
  struct Cache {
    Tensor seen;  ///< by the queries, in floats
    Tensor present;
  };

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
    if (decoding_) query_ = reshape(query_, {batch_, heads_, 1, size_});
    const Dim added = fresh_[0]->empty() ? 0 : length_;
    for (const Tensor fresh : fresh_) {
      require(same_shape(symbols_, fresh->shape, {batch_, shared, added, size_}),
              "the keys and values do not fit the queries");
    }
  }

  void find_positions() {
    const bool in_window = c_.flag("sliding_window_cache");
    const bool padded = c_.has(kQueryLengths);
    total_ = c_.dim(kTotal);
    prompt_ = c_.has(kChunk) ? c_.dims(kChunk)[1] : length_;
    require(symbols_.at_most(in_window && padded ? 1 : max(prompt_, 1), total_) &&
                symbols_.at_most(total_, INT32_MAX - 1),
            "total_sequence_length is ", total_.hint(), ", and there are ", prompt_.hint(),
            " new tokens");
    if (in_window || padded) {
      require(
          c_.has(kPastKey) && c_.has(kPastValue) && !fresh_[0]->empty() && c_.flag("causal", true),
          "sliding_window_cache and query_seqlens need a past, new keys and a causal mask");
      require_rank(c_[kPastKey], 4, 4);
    }
    c_.advise(
        padded
            ? "Each of seqlens_k must be less than total_sequence_length and count its "
              "query_seqlens, which must fit the queries and the cache, and position_ids must be "
              "inside cos_cache"
            : "Each of seqlens_k must be less than total_sequence_length and count the new "
              "tokens, and position_ids must be inside cos_cache");
    const Tensor given = reshape(c_[kLastKeys], {batch_});
    if (padded) real_tokens_ = reshape(c_[kQueryLengths], {batch_});
    // In the first prompt a row may be shorter than the batch. Later every new token counts.
    later_ = padded ? 1 : min(total_ - prompt_, 1);
    if (c_.flag("do_rotary") && c_.has(kPositions)) {
      require_rank(c_[kCosines], 2, 2);
      add_cache_condition(given_positions(), c_[kCosines]->dim(0));
    }
    start_ = along(materialized(padded ? padded_starts(given, in_window) : starts(given)), 0, 4);
    last_key_ = decoding_ && !padded ? start_ : along(given, 0, 4);
    rows_ = total_;
    const Tensor window_start = c_.has(kChunk) ? narrow_to_chunk(given) : start_;
    if (in_window) {
      const Dim capacity = c_[kPastKey]->dim(2);
      window_.emplace(capacity, c_.integer("local_window_size", -1), window_start, last_key_);
      rows_ = capacity + length_;
    }
    keys_ = sinks_ ? rows_ + 1 : rows_;
  }

  /// The tokens of the prompt that come before this chunk.
  Dim skipped() const { return c_.dims(kChunk)[0] - 1; }

  /// Returns where a window goes on from: a row that has only padding left stays at its end.
  Tensor narrow_to_chunk(Tensor last_keys) {
    rows_ = alias_of(min(max(total_ - prompt_ + skipped() + length_, 1), total_));
    const Tensor failed = equal(start_, kNowhere);
    last_key_ = materialized(minimum(along(last_keys, 0, 4), start_ + size_of(length_ - 1)));
    return where(failed, start_, minimum(start_, last_key_ + 1));
  }

  Tensor starts(Tensor last_keys) const {
    const Dim least = (prompt_ - 1) * later_;
    const Tensor past = cache_starts(last_keys - size_of(least), total_ - least);
    if (decoding_) return past;
    const Tensor start = past * size_of(later_);
    return where(equal(past, kNowhere), past, c_.has(kChunk) ? start + size_of(skipped()) : start);
  }

  /// With query_seqlens, `total_` is only a bound.
  Tensor padded_starts(Tensor last_keys, bool in_window) const {
    add_cache_condition(real_tokens_, length_ + 1);
    add_cache_condition(last_keys, total_);
    return cache_starts(last_keys + 1 - real_tokens_,
                        (in_window ? total_ : min(total_, c_[kPastKey]->dim(2))) + 1);
  }

  /// Of the first prompt's positions, only the very first is read. Those of padding are not.
  Tensor given_positions() const {
    const Tensor given = c_[kPositions];
    require_rank(given, 2, 2);
    const Tensor steps = positions_along(c_.graph(), {1, length_}, 1);
    const Tensor first = view(given, {1, 1}, {0, 0}) + cast(steps, DType::i64);
    const bool whole = same_shape(symbols_, given->shape, {batch_, length_});
    require(whole || symbols_.equal(later_, 0), "position_ids do not fit the queries");
    if (real_tokens_) return where(less(steps, along(real_tokens_, 0, 2)), given, 0);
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
    x = normalized_heads(c_, x, norm, epsilon);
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

  /// Appends the new keys, for 0, or the new values.
  Cache extend(size_t which) const {
    const Tensor fresh = formats_[which].encode(fresh_[which]);
    const auto decoded = [&](Tensor x) { return formats_[which].decode(x, decoding_); };
    const Tensor past = past_for(kPastKey + which, fresh);
    if (window_) {
      require(symbols_.equal(past->dim(2), c_[kPastKey]->dim(2)),
              "the two caches differ in length");
      const auto [staged, present] = window_->append(past, fresh);
      return {decoded(rows_of(staged)), present};
    }
    const Tensor base = kept(past, fresh);
    const Tensor step = count_up(fresh->dim(2), 2);
    const Tensor places =
        real_tokens_ ? where(less(step, along(real_tokens_, 0, 4)), start_ + step, kNowhere)
                     : start_ + step;
    const Tensor present = update(base, fresh, places, 2);
    // One token reads the cache as it was, so the append need not come before the attention.
    return {decoding_ && !fresh->empty()
                ? where(less(count_up(keys_, 2), start_), decoded(rows_of(base)), decoded(fresh))
                : decoded(rows_of(present)),
            present};
  }

  Tensor past_for(size_t input, Tensor fresh) const {
    Shape shape = fresh->shape;
    shape[2] = 0;
    const Tensor past = c_.has(input) ? c_[input] : fill(c_.graph(), fresh->type, shape, {});
    require_rank(past, 4, 4);
    shape[2] = past->dim(2);
    require(same_shape(symbols_, past->shape, shape), "the cache does not fit the keys and values");
    return past;
  }

  /// The present before the new tokens are put in. As on the CPU, a new one is zero beyond them.
  Tensor kept(Tensor past, Tensor fresh) const {
    Shape shape = fresh->shape;
    const Dim capacity = past->dim(2);
    require(real_tokens_ ? symbols_.equal(capacity, c_[kPastKey]->dim(2))
                         : symbols_.at_most(fresh->empty() ? total_ : total_ - prompt_, capacity),
            "the cache is too short: it has ", capacity.hint(),
            " places, and total_sequence_length is ", total_.hint());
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
    if (sinks_) at[2] = min(at[2], rows_ - 1);
    return view(cache, shape, at);
  }

  /// output_qk. It is zero for a key that a query does not see.
  Tensor shown_scores(const GroupedAttention& attention) const {
    const int64_t kind = c_.integer("qk_output", 0);
    require(kind == 1 || kind == 2, "output_qk needs a qk_output of 1 or 2");
    const Tensor scores = attention.scores(c_);
    const Tensor shown = kind == 1 ? where(equal(scores, kMasked), 0, scores) : softmax(scores);
    const Tensor no_sink = where(less_equal(count_up(keys_, 3), attention.last), shown, 0);
    return cast(slice(no_sink, 3, 0, total_), c_[kQuery]->type);
  }

  Tensor bias() const {
    if (!c_.has(kBias)) return {};
    const Tensor given = c_[kBias];
    require(given->rank() == 4 && symbols_.at_most(total_, given->dim(3)),
            "attention_bias does not cover total_sequence_length");
    if (!window_) return pad_axis(slice(given, 3, 0, total_), 3, 0, keys_ - total_);
    return take_along(broadcast_to(given, joined({batch_}, part(given->shape, 1))), 3,
                      window_->first() + count_up(keys_, 3));
  }

  Context& c_;
  Symbols& symbols_;
  std::array<CacheFormat, 2> formats_;
  std::optional<WindowCache> window_;
  int64_t heads_;
  int64_t size_ = 0;
  Dim batch_;
  Dim length_;
  Dim prompt_;  ///< its length, of which a chunk has a part
  Dim total_;
  Dim rows_;  ///< of a cache, that may hold a key
  Dim keys_;
  Dim later_;  ///< 0 in the first prompt, and 1 after it
  bool decoding_ = false;
  Tensor query_;
  std::array<Tensor, 2> fresh_;  ///< the new keys and values
  Tensor sinks_;
  // For each row of the batch:
  Tensor start_;  ///< where its new tokens go
  Tensor last_key_;
  Tensor real_tokens_;  ///< query_seqlens
};

Outputs group_query_attention(Context& c) {
  support_only(!c.wants(3) || (!c.flag("sliding_window_cache") && !sees_no_key(c)),
               "it gives the scores of a window-sized cache, or of a window of no keys");
  return GroupQueryAttention(c).lower();
}

}  // namespace

bool attends_in_chunks(const OnnxNode& node) {
  const auto lacks = [](const std::vector<ValueId>& values, size_t number) {
    return number >= values.size() || values[number] == kAbsent;
  };
  return lacks(node.inputs, kPositions) && lacks(node.inputs, kBias) &&
         lacks(node.inputs, kQueryLengths) && lacks(node.outputs, 3) &&
         (!node.attributes.contains("causal") || attribute<int64_t>(node, "causal") != 0);
}

OnnxNode attention_of_chunk(OnnxNode node, ValueId place) {
  node.inputs.resize(kChunk, kAbsent);
  node.inputs.push_back(place);
  return node;
}

void add_group_query_attention_operators(OperatorTable& table) {
  table.add("GroupQueryAttention", 1, group_query_attention, kMicrosoftDomain)
      .inputs(17)
      .reads(
          "k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads "
          "q_norm_epsilon qk_norm_epsilon qk_output scale smooth_softmax softcap v_quant_type")
      // ONNX Runtime's operator has no such attributes: see ops/foreign/minifloats.cpp.
      .choice("k_cache_dtype", " float8e4m3fn")
      .choice("v_cache_dtype", " float8e4m3fn")
      .flags("causal do_rotary rotary_interleaved sliding_window_cache");
}

}  // namespace reprise
