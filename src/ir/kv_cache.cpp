#include "ir/kv_cache.h"

#include <algorithm>
#include <set>

#include "base/contains.h"
#include "ir/order.h"

namespace reprise {
namespace {

using Role = prim::Elementwise::CacheRole;
using Purpose = prim::Copy::Purpose;

Tensor marked_where(Role role, Tensor condition, Tensor a, Tensor b) {
  return b->graph->add({prim::Elementwise{ScalarOp::select, role},
                        b->type,
                        b->shape,
                        {broadcast_to(condition, b->shape), a, b}});
}

bool has(Role role, Tensor x) {
  return x->is(ScalarOp::select) && x->as<prim::Elementwise>().cache_role == role;
}

/// The input that says where a node writes its cache, or -1.
int steering_input(Tensor x) {
  if (const auto* update = x->as_if<prim::Update>())
    return update->of == prim::Update::Of::cache ? int{prim::Update::kPositions.position} : -1;
  return has(Role::overwrites, x) ? 0 : -1;
}

/// `positions`, or `kNowhere` if one of the graph's cache conditions fails.
Tensor under_conditions(Tensor positions) {
  for (const Tensor checked : positions->graph->cache_conditions)
    positions = where(equal(slice(checked, 0, 0, 1), kNowhere), kNowhere, positions);
  return positions;
}

}  // namespace

Tensor workspace(Tensor value, Tensor past) {
  Graph& graph = *value->graph;
  prim::Copy copy{Purpose::workspace, static_cast<int>(graph.size())};
  if (past && past->is(Primitive::input)) copy.past = past->as<prim::Input>().number;
  return graph.add({copy, value->type, value->shape, {value}});
}

Tensor update(Tensor base, Tensor values, Tensor positions, int axis, prim::Update::Of of) {
  if (values->empty()) return base;
  return base->graph->add({prim::Update{axis, of},
                           base->type,
                           base->shape,
                           {base, values, broadcast_to(positions, values->shape)}});
}

bool can_update(Tensor x, int axis) {
  return provably_multiple(product(part(x->shape, axis + 1)) * bits(x->type), 32);
}

Tensor overwritten(Tensor cache, Tensor fresh, Tensor inside) {
  return marked_where(Role::overwrites, inside, fresh, cache);
}

CarriedState::CarriedState(Tensor past)
    : in_place_(past->is(Primitive::input) && can_update(past, 0)),
      past_(in_place_ ? workspace(past, past) : past) {}

Tensor CarriedState::present(Tensor value) const {
  value = cast(value, past_->type);
  // A kernel may not bind one buffer both to read and to write.
  if (!in_place_ || value == past_) return value;
  return update(past_, value, under_conditions(positions_along(*value->graph, value->shape, 0)), 0);
}

Tensor checked_starts(Tensor positions, Dim extent) {
  Graph& graph = *positions->graph;
  // Where the check fails, the gather gives 0, which is not the position that failed.
  const Tensor checked = gather(positions_along(graph, {extent}, 0), positions->shape, {0}, {0},
                                {positions}, Bounds::natural);
  const Tensor valid = cast(equal(cast(checked, positions->type), positions), DType::i32);
  return marked_where(Role::checked_starts, equal(reduce(Reduction::min, valid, {0}), 1),
                      cast(positions, DType::i32),
                      fill(graph, DType::i32, positions->shape, {.integer = kNowhere}));
}

void add_cache_condition(Tensor positions, Dim extent) {
  if (positions->empty()) return;
  std::vector<Tensor>& conditions = positions->graph->cache_conditions;
  const Tensor checked = checked_starts(reshape(positions, {positions->count()}), extent);
  if (!contains(conditions, checked)) conditions.push_back(checked);
}

Tensor cache_starts(Tensor positions, Dim extent) {
  return under_conditions(checked_starts(positions, extent));
}

void write_all_caches_or_none(Graph& graph) {
  const std::vector<Tensor> nodes = graph.live_nodes();
  // The checks that come after no other, and for each node those of them that it comes after.
  std::vector<Tensor> checks;
  std::vector<std::set<int>> after(graph.size());
  for (const Tensor x : nodes) {
    std::set<int>& own = after[x->id];
    for (const Tensor input : x->inputs)
      own.insert(after[input->id].begin(), after[input->id].end());
    if (!has(Role::checked_starts, x) || !own.empty()) continue;
    checks.push_back(x);
    own.insert(x->id);
  }
  const auto is_exposed = [&](Tensor x) {
    return steering_input(x) >= 0 && after[x->inputs[steering_input(x)]->id].size() < checks.size();
  };
  // The layers of a decoder share one check.
  if (std::ranges::none_of(nodes, is_exposed)) return;

  Tensor latest;
  for (const Tensor check : checks) {
    graph.set_origins(check->origins);
    const Tensor start = reshape(slice(check, 0, 0, 1), {});
    latest = latest ? maximum(latest, start) : start;
  }
  const Tensor passed = less(materialized(latest), kNowhere);

  std::vector<Tensor> replacement(after.size());
  for (const Tensor old : nodes) {
    Node copy = *old;
    for (Tensor& input : copy.inputs) input = replacement[input->id];
    graph.set_origins(old->origins);
    if (is_exposed(old)) {
      Tensor& steering = copy.inputs[steering_input(old)];
      steering = old->is(Primitive::update) ? where(passed, steering, kNowhere) : steering & passed;
    }
    replacement[old->id] = old;
    if (copy.inputs != old->inputs) replacement[old->id] = graph.add(std::move(copy));
  }
  for (Tensor& output : graph.outputs) output = replacement[output->id];
}

bool single_out_token(Symbols& symbols, Dim batch, Dim length) {
  if (!symbols.equal(length, 1)) return false;
  if (!symbols.equal(batch, 1)) symbols.at_most(batch, kFewRows);
  return true;
}

Tensor joined_cache(Tensor x) {
  x = through_casts(x);
  const bool is_cache = x->is(Primitive::concat) && is_float(x->type) && x->rank() == 4 &&
                        x->as<prim::Concat>().axis == 2 && x->inputs.size() == 2 &&
                        through_casts(x->inputs[0])->is(Primitive::input);
  return is_cache ? x : Tensor();
}

void single_out_joined_token(Graph& graph) {
  Tensor first;
  for (const Tensor output : graph.outputs) {
    const Tensor cache = joined_cache(output);
    if (!cache || !single_out_token(graph.symbols(), cache->dim(0), cache->inputs[1]->dim(2)))
      continue;
    if (!first) first = cache;
    if (cache->dim(2).hint() == first->dim(2).hint())
      graph.symbols().equal(cache->dim(2), first->dim(2));
  }
}

Tensor materialized(Tensor x) {
  if (is_source(x->primitive())) return x;
  return x->graph->add({prim::Copy{Purpose::materialize}, x->type, x->shape, {x}});
}

}  // namespace reprise
