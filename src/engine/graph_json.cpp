#include "engine/graph_json.h"

#include "base/error.h"
#include "ir/host_copy.h"
#include "onnx/well_formed.h"

namespace reprise {
namespace {

/// In the order of `Attribute`.
constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kKinds{
    "other", "int", "float", "string", "ints", "floats", "strings", "tensor"};

class GraphWriter {
 public:
  explicit GraphWriter(const std::function<Json(const Weight&)>& place) : place_(place) {}

  Json write(const Subgraph& graph) {
    return {{"inputs", graph.inputs}, {"outputs", graph.outputs}, {"nodes", write(graph.nodes)}};
  }

  Json write(const OnnxValue& value) {
    Json record = {{"name", value.name},
                   {"type", value.type ? onnx_code(*value.type) : 0},
                   {"shape", or_null(value.shape)},
                   {"constant", value.constant ? write(value.constant) : Json()}};
    if (value.is_float64) record["float64"] = true;
    return record;
  }

  template <class T>
  Json write(const std::vector<T>& items) {
    Json array = Json::array();
    for (const T& item : items) array.push_back(write(item));
    return array;
  }

 private:
  Json write(const OnnxNodePtr& node) {
    Json attributes = Json::object();
    for (const auto& [name, value] : node->attributes) {
      attributes[name] =
          Json::array({kKinds[value.index()],
                       std::visit([this](const auto& x) { return this->write(x); }, value)});
    }
    Json bodies = Json::object();
    for (const auto& [name, body] : node->bodies) bodies[name] = write(body);
    return {{"name", node->name},       {"domain", node->domain}, {"op", node->type},
            {"version", node->version}, {"inputs", node->inputs}, {"outputs", node->outputs},
            {"attributes", attributes}, {"bodies", bodies},       {"captures", node->captures}};
  }

  Json write(const WeightPtr& weight) {
    return {{"type", onnx_code(weight->type)}, {"shape", weight->shape}, {"data", place_(*weight)}};
  }
  static Json write(std::monostate /*nothing*/) { return {}; }
  static Json write(int64_t value) { return value; }
  /// JSON has no infinity.
  static Json write(float value) { return std::bit_cast<uint32_t>(value); }
  static Json write(const std::string& text) { return text; }

  const std::function<Json(const Weight&)>& place_;
};

template <class Read>
auto list_of(const ForeignJson& json, const Read& read) {
  std::vector<decltype(read(json))> items;
  for (const ForeignJson& item : json.get_ref<const ForeignJson::array_t&>())
    items.push_back(read(item));
  return items;
}

int64_t any_integer(const ForeignJson& json) { return integer_in(json, INT64_MIN, INT64_MAX); }
float real(const ForeignJson& json) { return float_from_bits(integer_in(json, 0, UINT32_MAX)); }
std::string text(const ForeignJson& json) { return json.get<std::string>(); }

std::vector<int64_t> shape(const ForeignJson& json, int64_t least) {
  return list_of(json, [&](const ForeignJson& size) { return integer_in(size, least, INT64_MAX); });
}

class GraphReader {
 public:
  GraphReader(ValueTable& values, const WeightAt& weight_at)
      : values_(values), weight_at_(weight_at) {}

  void read_values(const ForeignJson& json) {
    values_ = list_of(json, [&](const ForeignJson& record) {
      OnnxValue value{text(record.at("name")), dtype_from_onnx(any_integer(record.at("type")))};
      value.is_float64 = record.contains("float64");
      if (!record.at("shape").is_null()) value.shape = shape(record.at("shape"), -1);
      if (record.at("constant").is_null()) return value;
      const auto named = std::make_shared<Weight>(*weight(record.at("constant")));
      require(named->type == value.type, "'", value.name, "' has two types");
      named->name = value.name;
      value.constant = named;
      value.is_initializer = true;
      return value;
    });
  }

  Subgraph graph(const ForeignJson& json, int depth) const {
    require(depth <= kDeepestBody, "its bodies nest more than ", kDeepestBody, " deep");
    return {nullptr,
            list_of(json.at("nodes"), [&](const ForeignJson& each) { return node(each, depth); }),
            ids(json.at("inputs")), ids(json.at("outputs"))};
  }

 private:
  std::vector<ValueId> ids(const ForeignJson& json) const {
    return list_of(json, [&](const ForeignJson& id) {
      return static_cast<ValueId>(integer_in(id, kAbsent, std::ssize(values_) - 1));
    });
  }

  WeightPtr weight(const ForeignJson& json) const {
    const auto type = dtype_from_onnx(any_integer(json.at("type")));
    require(type.has_value(), "a weight has an unknown type");
    return weight_at_(*type, shape(json.at("shape"), 0), json.at("data"));
  }

  Attribute attribute(const ForeignJson& json) const {
    const std::string kind = text(json.at(0));
    const ForeignJson& value = json.at(1);
    if (kind == "int") return any_integer(value);
    if (kind == "float") return real(value);
    if (kind == "string") return text(value);
    if (kind == "ints") return list_of(value, any_integer);
    if (kind == "floats") return list_of(value, real);
    if (kind == "strings") return list_of(value, text);
    if (kind != "tensor") return {};
    WeightPtr tensor = weight(value);
    if (tensor->host_copy) tensor->host_copy->end_loan();
    return tensor;
  }

  OnnxNodePtr node(const ForeignJson& json, int depth) const {
    OnnxNode made{
        text(json.at("name")),  text(json.at("domain")),
        text(json.at("op")),    static_cast<int>(integer_in(json.at("version"), -1, INT32_MAX)),
        ids(json.at("inputs")), ids(json.at("outputs"))};
    for (const auto& [name, value] : json.at("attributes").get_ref<const ForeignJson::object_t&>())
      made.attributes.emplace(name, attribute(value));
    for (const auto& [name, body] : json.at("bodies").get_ref<const ForeignJson::object_t&>())
      made.bodies.emplace(name, graph(body, depth + 1));
    made.captures = ids(json.at("captures"));
    return std::make_shared<OnnxNode>(std::move(made));
  }

  ValueTable& values_;
  const WeightAt& weight_at_;
};

}  // namespace

Json graph_to_json(const Subgraph& graph, const std::function<Json(const Weight&)>& place) {
  GraphWriter writer(place);
  Json json = writer.write(graph);
  json["values"] = writer.write(*graph.values);
  return json;
}

Subgraph graph_from_json(const ForeignJson& json, const std::shared_ptr<ValueTable>& values,
                         const WeightAt& weight_at) {
  GraphReader reader(*values, weight_at);
  reader.read_values(json.at("values"));
  Subgraph graph = reader.graph(json, 0);
  graph.values = values;
  require_well_formed(graph);
  return graph;
}

int64_t integer_in(const ForeignJson& json, int64_t least, int64_t most) {
  const bool fits =
      json.is_number_unsigned() ? json.get<uint64_t>() <= INT64_MAX : json.is_number_integer();
  const int64_t value = fits ? json.get<int64_t>() : 0;
  require(fits && least <= value && value <= most, "a number is out of range");
  return value;
}

}  // namespace reprise
