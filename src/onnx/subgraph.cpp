#include "onnx/subgraph.h"

#include <algorithm>
#include <array>
#include <queue>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "ir/contents.h"

namespace reprise {

Foreign foreign_tensor(int64_t code) {
  if (code == kFloat64Code) return {Foreign::Kind::float64, code, DType::i64};
  if (code >= kFirstFloat8 && code <= kLastFloat8) return {Foreign::Kind::float8, code, DType::u8};
  if (code == kFloat4Code) return {Foreign::Kind::float4, code, DType::u4};
  return {};
}

bool is_small(const OnnxValue& value) {
  if (value.is_few || !value.shape) return value.is_few;
  int64_t count = 1;
  for (const int64_t size : *value.shape) {
    if (size < 0 || size > kSmallTensor || count * size > kSmallTensor) return false;
    count *= size;
  }
  return true;
}

std::string to_string(Foreign::Kind kind) {
  constexpr std::array kNames{"a tensor", "float64",    "float8",
                              "float4",   "a sequence", "an optional"};
  return kNames.at(static_cast<size_t>(kind));
}

std::vector<ValueId> reads_of(const OnnxNode& node) {
  std::vector<ValueId> reads = node.inputs;
  reads.insert(reads.end(), node.captures.begin(), node.captures.end());
  std::erase(reads, kAbsent);
  return reads;
}

std::vector<ValueId> captures_of(const OnnxNode& node) {
  std::set<ValueId> captures;
  for (const auto& [name, body] : node.bodies) {
    std::set<ValueId> read(body.outputs.begin(), body.outputs.end());
    for (const OnnxNodePtr& inner : body.nodes)
      std::ranges::copy(reads_of(*inner), std::inserter(read, read.end()));
    for (const ValueId input : body.inputs) read.erase(input);
    for (const OnnxNodePtr& inner : body.nodes) {
      for (const ValueId output : inner->outputs) read.erase(output);
    }
    captures.merge(read);
  }
  return {captures.begin(), captures.end()};
}

std::optional<Subgraph> remainder(const Subgraph& whole, std::vector<OnnxNodePtr> nodes) {
  if (nodes.empty()) return std::nullopt;
  Subgraph rest{whole.values, std::move(nodes)};
  std::unordered_set<ValueId> made;
  std::unordered_set<ValueId> read;
  for (const OnnxNodePtr& node : rest.nodes) {
    for (const ValueId id : reads_of(*node)) {
      if (!made.contains(id) && !(*whole.values)[id].constant && read.insert(id).second)
        rest.inputs.push_back(id);
    }
    made.insert(node->outputs.begin(), node->outputs.end());
  }
  std::ranges::copy_if(whole.outputs, std::back_inserter(rest.outputs),
                       [&](ValueId id) { return made.contains(id); });
  return rest;
}

std::vector<size_t> dependency_order(const std::vector<OnnxNodePtr>& nodes,
                                     const std::vector<bool>& side) {
  std::unordered_map<ValueId, size_t> producer;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId output : nodes[i]->outputs) producer[output] = i;
  }
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::array<std::priority_queue<size_t, std::vector<size_t>, std::greater<>>, 2> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId read : reads_of(*nodes[i])) {
      if (const auto found = producer.find(read); found != producer.end()) {
        readers[found->second].push_back(i);
        ++awaited[i];
      }
    }
    if (awaited[i] == 0) ready[side[i] ? 1 : 0].push(i);
  }
  std::vector<size_t> order;
  for (size_t turn = 0; !ready[0].empty() || !ready[1].empty(); turn = 1 - turn) {
    while (!ready[turn].empty()) {
      order.push_back(ready[turn].top());
      ready[turn].pop();
      for (const size_t reader : readers[order.back()]) {
        if (--awaited[reader] == 0) ready[side[reader] ? 1 : 0].push(reader);
      }
    }
  }
  require(order.size() == nodes.size(), "the graph has a cycle");
  return order;
}

void sort_nodes(std::vector<OnnxNodePtr>& nodes) {
  std::vector<OnnxNodePtr> sorted;
  sorted.reserve(nodes.size());
  for (const size_t i : dependency_order(nodes, std::vector<bool>(nodes.size())))
    sorted.push_back(nodes[i]);
  nodes = std::move(sorted);
}

}  // namespace reprise
