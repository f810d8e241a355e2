// Feature extraction on numbers: TfIdfVectorizer and two operators of ai.onnx.ml.
#include <algorithm>

#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

using Integers = std::vector<int64_t>;

Tensor integer_table(Graph& graph, Integers shape, std::span<const int64_t> values) {
  return constant(graph, copied_weight(DType::i64, std::move(shape), std::as_bytes(values)));
}

/// How often each of `grams`, [count, n], occurs in each of `rows` with items 1 to `strides` apart.
Tensor occurrences(Tensor rows, Tensor grams, Dim strides) {
  Graph& graph = *rows->graph;
  const Dim width = rows->dim(1);
  const Dim length = grams->dim(1);
  const Shape shape{rows->dim(0), grams->dim(0), strides, width};
  const Index at = axis_variables(graph.symbols(), shape);
  const Tensor last = iota(graph, shape, 3) + (iota(graph, shape, 2) + 1) * (length.hint() - 1);
  Tensor matches = less(last, sizes(graph, {}, {width}));
  for (int64_t item = 0; item < length.hint(); ++item) {
    const Dim position = min(at[3] + (at[2] + 1) * item, width - 1);
    matches =
        matches & equal(view(rows, shape, {at[0], position}), view(grams, shape, {at[1], item}));
  }
  return reshape(reduce(Reduction::sum, cast(matches, DType::f32), {2, 3}), part(shape, 0, 2));
}

/// The counts of the pool's n-grams in its order, and then a column of zeros.
Tensor pool_counts(Context& c, Tensor rows) {
  const Integers pool = c.integers("pool_int64s");
  Integers starts = c.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  require(std::ranges::is_sorted(starts) && starts[0] >= 0, "ngram_counts does not fit the pool");
  const int64_t skips = std::clamp<int64_t>(c.integer("max_skip_count"), 0, INT32_MAX);
  const auto zeros = [&](Dim count) {
    return fill(c.graph(), DType::f32, {rows->dim(0), count}, {});
  };
  std::vector<Tensor> parts;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const auto items = std::span(pool).subspan(starts[n - 1], starts[n] - starts[n - 1]);
    require(items.size() % n == 0, "the pool's ", n, "-grams are not whole");
    const int64_t count = std::ssize(items) / n;
    const bool counted = count > 0 && !rows->empty() && n >= c.integer("min_gram_length") &&
                         n <= c.integer("max_gram_length");
    parts.push_back(counted ? occurrences(rows, integer_table(c.graph(), {count, n}, items),
                                          n == 1 ? 1 : min(skips + 1, rows->dim(1)))
                            : zeros(count));
  }
  parts.push_back(zeros(1));
  return concat(parts, 1);
}

Tensor tf_idf(Context& c) {
  const std::string mode = c.choice("mode", "", {"TF", "IDF", "TFIDF"});
  const Integers places = c.integers("ngram_indexes");
  constexpr int64_t kWidest = 1 << 24;
  support_only(
      !places.empty() && std::ranges::min(places) >= 0 && std::ranges::max(places) < kWidest,
      "ngram_indexes is out of range");
  Integers sources(std::ranges::max(places) + 1, std::ssize(places));
  for (size_t gram = 0; gram < places.size(); ++gram) {
    support_only(sources[places[gram]] == std::ssize(places), "two n-grams share an output");
    sources[places[gram]] = static_cast<int64_t>(gram);
  }
  std::vector<float> weights = c.reals("weights");
  support_only(weights.empty() || weights.size() == places.size(), "each n-gram needs one weight");

  const Tensor x = cast(c[0], DType::i64);
  require_rank(x, 0, 2);
  Tensor counts = pool_counts(c, x->rank() == 2 ? x : reshape(x, {1, x->count()}));
  require(counts->dim(1) == std::ssize(places) + 1, "each n-gram needs one of ngram_indexes");
  const int64_t width = std::ssize(sources);
  if (mode == "IDF") counts = minimum(counts, 1);
  if (mode != "TF" && !weights.empty()) {
    weights.push_back(0);
    counts = counts * constant(c.graph(), copied_weight(DType::f32, {std::ssize(weights)},
                                                        std::as_bytes(std::span(weights))));
  }
  const Tensor y = take_along(counts, 1, integer_table(c.graph(), {1, width}, sources));
  return x->rank() == 2 ? y : reshape(y, {width});
}

Tensor array_feature_extractor(Context& c) {
  require_rank(c[0], 1);
  const Tensor x = c[0]->rank() == 1 ? along(c[0], 1, 2) : c[0];
  const int last = x->rank() - 1;
  return take_along(x, last, along(c[1], last, x->rank()), Bounds::natural);
}

Tensor binarizer(Context& c) {
  return cast(less(c.real("threshold", 0), cast(c[0], DType::f32)), c[0]->type);
}

}  // namespace

void add_machine_learning_operators(OperatorTable& table) {
  table.add("TfIdfVectorizer", 9, tf_idf)
      .reads(
          "max_gram_length max_skip_count min_gram_length mode ngram_counts "
          "ngram_indexes pool_int64s weights");
  table.add("ArrayFeatureExtractor", 1, array_feature_extractor, "ai.onnx.ml");
  table.add("Binarizer", 1, binarizer, "ai.onnx.ml").reads("threshold");
}

}  // namespace reprise
