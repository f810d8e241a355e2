#include "engine/serialize.h"

#include <tuple>

#include "base/build_id.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "base/parallel.h"

namespace reprise {
namespace {

// A record is the array of its fields. This stops compiling if a record gains one.
#define REPRISE_FIELDS(Record, ...)              \
  template <class T>                             \
    requires std::same_as<const T, const Record> \
  auto fields(T& record) {                       \
    auto& [__VA_ARGS__] = record;                \
    return std::tie(__VA_ARGS__);                \
  }

REPRISE_FIELDS(Range, low, high)
REPRISE_FIELDS(Guard, a, relation, b)
REPRISE_FIELDS(SymbolSource, input, position, is_element)
REPRISE_FIELDS(MatrixUnit, rows, columns, depth, subgroup, bf16, i8)
REPRISE_FIELDS(Limits, binding_bytes, buffer_bytes, offset_alignment, storage_bindings,
               workgroup_bytes, workgroup_threads, groups_per_axis, f16, rounds_halves,
               keeps_specials, timestamps, subgroup, matrix)
REPRISE_FIELDS(Pace, cores, flops)
REPRISE_FIELDS(Cost, of_flop, of_thread, threads, may_skip)
REPRISE_FIELDS(Choice, up_to, schedule)
REPRISE_FIELDS(Recipe, step, sources, numbers)
REPRISE_FIELDS(shader::Source, code, suffix, has_parameters, bindings, threads, subgroup, kernel,
               listing)
REPRISE_FIELDS(Program::Tensor, place, number, shape, element_bits, name, first_step, last_step,
               label)
REPRISE_FIELDS(Program::Binding, tensor, segment)
REPRISE_FIELDS(Program::Dispatch, kernel, variant, shader, parameters, groups, bindings,
               finishes_split, cost, slice_parameter, rounds, repeats, prepares)
REPRISE_FIELDS(Program::Variant, dispatches, scratch)
REPRISE_FIELDS(Program::Step, variants, measure, choices, flops, op, nodes, operands, copies_alias)
REPRISE_FIELDS(Program::Alias, input, output)
REPRISE_FIELDS(Program::Value, type, shape)
REPRISE_FIELDS(Program::Check, node, data, positions, input, axis, counts_from_end, advice)
REPRISE_FIELDS(Program, symbols, symbol_sources, limits, pace, inputs, outputs, aliases, tensors,
               weights, slots, shaders, parameter_blocks, steps, checks, checks_range, flattened,
               notes, ir)
REPRISE_FIELDS(OnnxNode, name, domain, type, version, inputs, outputs, attributes, bodies, captures)
REPRISE_FIELDS(Tile, rows, columns, depth, thread_rows, thread_columns, slices, splits, matrix)
REPRISE_FIELDS(Core, lanes, registers, shared_bytes, subgroup, thread_registers, operand_copies,
               dots_bytes)
REPRISE_FIELDS(DeviceDescription, cores, flops, unroll, tiles, core)
REPRISE_FIELDS(ProductSize, batch, rows, columns, depth)
REPRISE_FIELDS(Winner, type, size, tile, met_matrices)
REPRISE_FIELDS(Tuning, forced, winners)
REPRISE_FIELDS(Target, limits, device, print, rounds_operands, pace, tuning, list, short_shaders,
               rounds_to_bytes)
REPRISE_FIELDS(CompileOptions, target, fuse, keep_ir, narrows)
REPRISE_FIELDS(CompiledStage, program, outputs, rest)

template <class T>
  requires std::same_as<const T, const Subgraph>
auto fields(T& subgraph) {
  return std::tie(subgraph.nodes, subgraph.inputs, subgraph.outputs);
}
template <class T>
  requires requires(T pair) { pair.second; }
auto fields(T& pair) {
  return std::tie(pair.first, pair.second);
}
template <class T>
  requires std::same_as<const T, const std::monostate>
auto fields(T& /*nothing*/) {
  return std::tie();
}

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::same_as<T, std::string>;

class Writer {
 public:
  explicit Writer(const ValueTable& values = {}) {
    for (size_t id = 0; id < values.size(); ++id) {
      if (values[id].constant) constants_.emplace(values[id].constant->key, id);
    }
  }

  template <class... Parts>
  Json all(const Parts&... parts) {
    Json array = Json::array();
    (array.push_back(write(parts)), ...);
    return array;
  }

  template <class T>
  Json write(const T& x) {
    if constexpr (Plain<T>) {
      return x;
    } else if constexpr (requires { x.begin(); }) {
      Json array = Json::array();
      for (const auto& element : x) array.push_back(write(element));
      return array;
    } else {
      return std::apply([this](const auto&... parts) { return this->all(parts...); }, fields(x));
    }
  }
  template <class T>
  Json write(const std::optional<T>& x) {
    return x ? write(*x) : Json();
  }
  static Json write(shader::Printer print) { return print == nullptr ? "" : print({}).suffix; }
  Json write(const OnnxNodePtr& node) { return write(*node); }
  Json write(const Attribute& attribute) {
    return std::visit([&](const auto& x) { return all(attribute.index(), x); }, attribute);
  }

  /// A number, or terms: each a coefficient, and the positions of its atoms.
  Json write(Dim dim) {
    if (dim.is_constant()) return dim.hint();
    Json terms = Json::array();
    for (const Term& term : dim.terms()) {
      std::vector<int> slots(term.factors.size());
      std::ranges::transform(term.factors, slots.begin(), &Atom::slot);
      terms.push_back(all(term.coefficient, slots));
    }
    return terms;
  }

  Json write(const std::shared_ptr<const Symbols>& symbols) {
    Json atoms = Json::array();
    for (const Atom* atom : symbols->size_atoms()) {
      atoms.push_back(all(atom->kind, atom->a, atom->b, atom->number, atom->hint, atom->range,
                          std::string(atom->formula == nullptr ? "" : atom->formula->name)));
    }
    return Json::array({write(symbols->guards()), std::move(atoms)});
  }

  /// Its bytes are those of a value of the model, those of a recipe, or written out.
  Json write(const WeightPtr& weight) {
    if (!weight) return {};
    Json record = all(weight->type, weight->shape, weight->name);
    if (const auto known = constants_.find(weight->key); known != constants_.end()) {
      record.push_back(known->second);
    } else if (weight->recipe.step != Recipe::Step::none) {
      record.push_back(write(weight->recipe));
    } else {
      with_bytes(*weight, [&](std::span<const std::byte> bytes) {
        const auto* first = reinterpret_cast<const uint8_t*>(bytes.data());
        record.push_back(Json::binary(Serialized(first, first + bytes.size())));
      });
    }
    return record;
  }

 private:
  std::unordered_map<std::string, size_t> constants_;
};

std::string digest_of_json(const Json& json) {
  const Serialized bytes = Json::to_cbor(json);
  return digest_of(std::as_bytes(std::span(bytes)));
}

class Reader {
 public:
  explicit Reader(const ValueTable& values) : values_(values) {}

  template <class T>
  T as(const Json& json) {
    T x{};
    read(json, x);
    return x;
  }

 private:
  template <class... Parts>
  void all(const Json& json, Parts&... parts) {
    [[maybe_unused]] size_t next = 0;
    (read(json.at(next++), parts), ...);
  }

  template <class T>
  void read(const Json& json, T& x) {
    if constexpr (Plain<T>) {
      json.get_to(x);
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (const Json& entry : json)
        x.insert(as<std::pair<typename T::key_type, typename T::mapped_type>>(entry));
    } else if constexpr (requires { x.begin(); }) {
      for (const Json& element : json) x.push_back(as<typename T::value_type>(element));
    } else {
      std::apply([&](auto&... parts) { this->all(json, parts...); }, fields(x));
    }
  }
  template <class T>
  void read(const Json& json, std::optional<T>& x) {
    if (!json.is_null()) x = as<T>(json);
  }
  void read(const Json& json, OnnxNodePtr& node) {
    node = std::make_shared<OnnxNode>(as<OnnxNode>(json));
  }
  template <class... Kinds>
  void read(const Json& json, std::variant<Kinds...>& x) {
    x = std::array{std::variant<Kinds...>(Kinds())...}.at(json.at(0).get<size_t>());
    std::visit([&](auto& value) { this->read(json.at(1), value); }, x);
  }

  void read(const Json& json, Dim& dim) {
    if (json.is_number()) {
      dim = json.get<int64_t>();
      return;
    }
    for (const Json& term : json) {
      Dim product = term.at(0).get<int64_t>();
      for (const Json& slot : term.at(1)) product = product * atoms_.at(slot.get<size_t>());
      dim = dim + product;
    }
  }

  void read(const Json& json, std::shared_ptr<const Symbols>& result) {
    const auto symbols = std::make_shared<Symbols>();
    for (const Json& record : json.at(1)) {
      Atom atom{};
      std::string formula;
      all(record, atom.kind, atom.a, atom.b, atom.number, atom.hint, atom.range, formula);
      atoms_.push_back(atom.kind == Atom::Kind::symbol ? symbols->symbol(atom.hint, atom.range)
                       : formula.empty() ? symbols->operation(atom.kind, atom.a, atom.b)
                                         : symbols->computed(Formula::named(formula), atom.a,
                                                             atom.b, atom.number));
    }
    for (const Guard& guard : as<std::vector<Guard>>(json.at(0))) symbols->guard(guard);
    result = symbols;
  }

  void read(const Json& json, WeightPtr& result) {
    if (json.is_null()) return;
    const Json& origin = json.at(3);
    const auto weight = std::make_shared<Weight>(
        origin.is_number()  ? *values_.at(origin.get<size_t>()).constant
        : origin.is_array() ? *packed_by(as<Recipe>(origin))
                            : *copied_weight(DType::u8, {std::ssize(origin.get_binary())},
                                             std::as_bytes(std::span(origin.get_binary()))));
    weight->shape.clear();
    all(json, weight->type, weight->shape, weight->name);
    result = weight;
  }

  const ValueTable& values_;
  std::vector<Dim> atoms_;
};

}  // namespace

std::string program_key(const Subgraph& model, const CompileOptions& options) {
  const ValueTable& values = *model.values;
  std::vector<std::string> contents(values.size());
  std::vector<size_t> larger;
  const auto digest = [&](size_t id) { contents[id] = digest_of(values[id].constant->data); };
  for (size_t id = 0; id < values.size(); ++id) {
    if (!values[id].constant) continue;
    // Only these pay for a thread.
    if (values[id].constant->data.size() >= 64 << 10) {
      larger.push_back(id);
    } else {
      digest(id);
    }
  }
  parallel_for(larger.size(), [&](size_t i) { digest(larger[i]); });
  Writer writer(values);
  Json all = writer.all(std::string(build_id()), options, stage_key(model), contents);
  // No node reads a foreign value once its stand-in is there.
  for (const auto& [name, type, shape, constant, is_initializer, foreign, is_float64, is_few] :
       values)
    all.push_back(writer.all(name, type, shape, constant, is_float64));
  return digest_of_json(all);
}

std::string stage_key(const Subgraph& stage) { return digest_of_json(Writer().write(stage)); }

std::string device_key(const Capabilities& device) {
  return digest_of_json(Writer().all(std::string(build_id()), device.name, device.limits));
}

Serialized serialize(const CompiledStage& compiled, const ValueTable& values) {
  return Json::to_cbor(Writer(values).write(compiled));
}

CompiledStage deserialize(const Serialized& bytes,
                          const std::shared_ptr<const ValueTable>& values) {
  auto compiled = Reader(*values).as<CompiledStage>(Json::from_cbor(bytes));
  if (compiled.rest) compiled.rest->values = values;
  return compiled;
}

}  // namespace reprise
