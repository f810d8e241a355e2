#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/text.h"
#include "ir/build.h"
#include "ir/pattern.h"
#include "passes/near_misses.h"
#include "passes/passes.h"

namespace reprise {
namespace {

using namespace pattern;  // NOLINT(google-build-using-namespace)

constexpr size_t kLongestScoreChain = 24;
/// With the query, key, value, result and error record, this many fit every device's bindings.
constexpr size_t kMostSideInputs = 3;

/// The element-wise nodes behind `x`, and what they read, by id.
std::map<int, Tensor> elementwise_region(Tensor x) {
  std::map<int, Tensor> region;
  for (std::vector<Tensor> pending{x};
       !pending.empty() && region.size() < 4 * kLongestScoreChain;) {
    // Latest first, so that a long history of the mask cannot crowd out the product.
    const auto next = std::ranges::max_element(pending, {}, [](Tensor t) { return t->id; });
    const Tensor node = *next;
    pending.erase(next);
    if (region.emplace(node->id, node).second && node->is(Primitive::elementwise)) {
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  return region;
}

struct Scores {
  Tensor product;
  Tensor placeholder;
  Tensor modified;   ///< the softmax's input, computed from the placeholder
  size_t sides = 0;  ///< how many other tensors that reads
};

std::optional<Scores> match_scores(Tensor logits, size_t most_sides) {
  const std::map<int, Tensor> region = elementwise_region(logits);
  Scores scores;
  for (const auto& [id, node] : region) {
    if (node->is(Primitive::matmul) && is_float(node->type)) scores.product = node;
  }
  if (!scores.product) return std::nullopt;
  Graph& graph = *logits->graph;
  scores.placeholder = placeholder(graph, scores.product->type, scores.product->shape);
  std::map<int, Tensor> rebuilt{{scores.product->id, scores.placeholder}};
  std::map<int, Tensor> sides;
  const auto on_path = [&](Tensor x) { return rebuilt.contains(x->id); };
  for (const auto& [id, node] : region) {
    if (!node->is(Primitive::elementwise) || std::ranges::none_of(node->inputs, on_path)) continue;
    Node copy = *node;
    for (Tensor& input : copy.inputs) {
      if (on_path(input)) {
        input = rebuilt[input->id];
      } else if (!input->is(Primitive::fill)) {
        sides.emplace(input->id, input);
      }
    }
    rebuilt[id] = graph.add(std::move(copy));
    graph.add_origins(rebuilt[id], node->origins);
  }
  if (rebuilt.size() > kLongestScoreChain || sides.size() > most_sides) return std::nullopt;
  scores.modified = rebuilt.at(logits->id);
  scores.sides = sides.size();
  return scores;
}

Tensor unbroadcast(Tensor x) { return x->is(Primitive::broadcast) ? x->inputs[0] : x; }

/// What `x` is along its last axis: each element's position, the same throughout, or neither.
enum class Along : uint8_t { position, constant, other };

Along along_keys(Tensor x) {
  if (x->is(Primitive::fill) || unbroadcast(x)->dim(-1) == 1) return Along::constant;
  if (!x->is(Primitive::iota)) return Along::other;
  const Dim expression = x->as<prim::Iota>().expression;
  Index index = axis_variables(x->graph->symbols(), x->shape);
  if (expression == index.back()) return Along::position;
  index.back() = 0;
  return at(expression, index) == expression ? Along::constant : Along::other;
}

/// Takes the masks that compare a key's position with a bound off `logits`. Returns the first and
/// the last key of each query, or null for none, so that the kernel can skip the others.
std::array<Tensor, 2> strip_reach(Tensor& logits) {
  std::array<Tensor, 2> reach;
  while (logits->is(ScalarOp::select) && is_filled_with(logits->inputs[2], -INFINITY)) {
    const Tensor test = unbroadcast(logits->inputs[0]);
    if (!test->is(ScalarOp::less_equal) || !is_signed_integer(test->inputs[0]->type) ||
        test->dim(-1) != logits->dim(-1)) {
      break;
    }
    const size_t side = along_keys(test->inputs[0]) == Along::position ? 1 : 0;
    if (reach[side] || along_keys(test->inputs[1 - side]) != Along::position ||
        along_keys(test->inputs[side]) != Along::constant) {
      break;
    }
    const Tensor bound = unbroadcast(test->inputs[side]);
    reach[side] = broadcast_to(slice(bound, bound->rank() - 1, 0, 1),
                               joined(part(logits->shape, 0, -1), {1}));
    logits = logits->inputs[1];
  }
  return reach;
}

/// Where the one mask of `logits` leaves a key no weight, beside any that it does not hide.
Tensor hidden_keys(Tensor logits) {
  constexpr double kHidden = -1e38;
  const auto is_hiding = [](Tensor x) {
    return x->is(Primitive::fill) && x->fill_value().real < kHidden;
  };
  const auto is_mask = [](Tensor x) {
    return x->is(Primitive::broadcast) && x->inputs[0]->dim(-1) == x->dim(-1);
  };
  const std::vector<Tensor>& operands = logits->inputs;
  if (logits->is(ScalarOp::select) && is_mask(operands[0])) {
    if (is_hiding(operands[1])) return unbroadcast(operands[0]);
    if (is_hiding(operands[2])) return ~unbroadcast(operands[0]);
  }
  const auto mask = std::ranges::find_if(operands, is_mask);
  const bool adds =
      logits->is(ScalarOp::add) && logits->type == DType::f32 && mask != operands.end();
  return adds ? less(unbroadcast(*mask), kHidden) : Tensor();
}

/// As `strip_reach`, for a mask that is data. It is searched in each run, once for all the heads
/// and layers that share it, which pays only for long sequences.
std::array<Tensor, 2> reach_of_mask(Tensor logits) {
  constexpr int64_t kShortest = 1024;
  const bool is_long =
      provably_at_most(kShortest, logits->dim(-1)) && provably_at_most(kShortest, logits->dim(-2));
  const Tensor hidden = is_long ? hidden_keys(logits) : Tensor();
  if (!hidden) return {};
  const Tensor key = cast(iota(*logits->graph, hidden->shape, hidden->rank() - 1), DType::u32);
  // A row that hides every key weighs them all alike. Its last key wraps around, to past the end.
  const Tensor end = reduce(Reduction::max, where(hidden, 0, key + 1), {hidden->rank() - 1});
  const Tensor first = reduce(Reduction::min, where(hidden, UINT32_MAX, key), {hidden->rank() - 1});
  const Shape rows = joined(part(logits->shape, 0, -1), {1});
  return {broadcast_to(where(equal(first, UINT32_MAX), 0, first), rows),
          broadcast_to(end - 1, rows)};
}

/// Exporters zero the rows that see no key, either by their NaNs or by a mask of rows.
struct Attention {
  Pattern logits = any("the logits");
  Pattern softmax = op(Primitive::softmax, {logits}).where("a softmax", [](Tensor x) {
    return !x->as<prim::Softmax>().logarithm;
  });
  Pattern nan_rows = op(ScalarOp::is_nan, {casts(softmax)});
  Pattern zero_rows =
      any("").where("a mask of whole rows", [](Tensor x) { return x->dim(-1) == 1; });
  Pattern zeroed = op(ScalarOp::select, {either({nan_rows, op(Primitive::broadcast, {zero_rows})}),
                                         exactly(0), casts(softmax)});
  Pattern whole = op(Primitive::matmul, {casts(either({softmax, zeroed})), any("the values")});
  // A `zero_rows` that the kernel can find itself.
  Pattern fully_masked =
      op(ScalarOp::equal, {reduction(Reduction::max, logits), exactly(-INFINITY)});
};

/// Flash-decoding takes wider heads, if its partial results are sure to fit a binding.
bool has_kernel(Symbols& symbols, const Node& attention, Dim head, const Limits& limits) {
  if (!head.is_constant()) return false;
  if (head.hint() <= prim::Attention::widest_head(limits.workgroup_bytes)) return true;
  const int64_t threads =
      prim::Attention::decoding_threads(limits.workgroup_bytes, limits.workgroup_threads);
  const int64_t bytes_each = (head.hint() + 8) * 4 * prim::Attention::kFewestSplits;
  return head.hint() <= 4 * threads && is_decoding(attention) &&
         symbols.at_most(product(part(attention.shape, 0, -1)), limits.binding_bytes / bytes_each);
}

Tensor match_attention(Tensor root, const Limits& limits, NearMisses& misses) {
  static const Attention& attention = *new Attention;
  const Match found = attention.whole.match(root);
  if (!found) return {};
  Tensor logits = found[attention.logits];
  Tensor zero_rows = found[attention.zero_rows];
  using enum prim::Attention::MaskedRows;
  prim::Attention attributes{found[attention.nan_rows] ? zero_if_nan : as_softmax};
  if (const Match marks = zero_rows ? attention.fully_masked.match(zero_rows) : Match();
      marks && marks[attention.logits] == logits) {
    attributes.masked_rows = zero_if_fully_masked;
    zero_rows = {};
  }
  auto [first, last] = strip_reach(logits);
  const auto scores = match_scores(logits, kMostSideInputs - (first ? 1 : 0) - (last ? 1 : 0));
  if (!scores) {
    return misses.note(root, "attention",
                       "its softmax does not follow a product by a few element-wise operations "
                       "with few other operands");
  }
  const Tensor query = scores->product[prim::MatMul::kLeft];
  Node fused{attributes,
             root->type,
             root->shape,
             {query, scores->product[prim::MatMul::kRight], root[prim::MatMul::kRight],
              scores->modified, scores->placeholder}};
  for (const Dim head : {query->dim(-1), root->dim(-1)}) {
    if (has_kernel(root->graph->symbols(), fused, head, limits)) continue;
    return misses.note(root, "attention",
                       cat("its heads are not of a fixed size up to ",
                           prim::Attention::widest_head(limits.workgroup_bytes)));
  }
  if (!first && !last && scores->sides == 1)
    std::tie(first, last) = std::tuple_cat(reach_of_mask(logits));
  if (first || last) {
    const auto everywhere = [&](int64_t key) {
      return fill(*root->graph, DType::i32, (first ? first : last)->shape, {.integer = key});
    };
    fused.inputs.push_back(first ? first : everywhere(0));
    fused.inputs.push_back(last ? last : everywhere(INT32_MAX));
  }
  const Tensor result = root->graph->add(std::move(fused));
  for (const Tensor piece : {scores->product, found[attention.softmax], root[prim::MatMul::kLeft]})
    root->graph->add_origins(result, piece->origins);
  return zero_rows ? where(zero_rows, 0, result) : result;
}

}  // namespace

GraphPtr recognize_attention(const Graph& graph, const Limits& limits) {
  NearMisses misses;
  GraphPtr result = rewrite(graph, [&](Tensor, Tensor x) {
    const Tensor attention = match_attention(x, limits, misses);
    return attention ? attention : x;
  });
  misses.report(*result);
  return result;
}

}  // namespace reprise
