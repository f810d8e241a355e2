#include "ops/foreign/replacement.h"

namespace reprise {

int64_t Replacement::integer(std::string_view attribute) const {
  const auto found = original().attributes.find(attribute);
  if (found == original().attributes.end()) return 0;
  support_only(std::holds_alternative<int64_t>(found->second), attribute, " is not an integer");
  return std::get<int64_t>(found->second);
}

void Replacement::add_own(std::string type, std::vector<ValueId> inputs, ValueId output,
                          Attributes attributes) {
  add({original().name,
       kForeignDomain,
       std::move(type),
       1,
       std::move(inputs),
       {output},
       std::move(attributes)});
}

void Replacement::decline(ValueId id) const {
  fail(Fault::unsupported, "'", values()[id].name, "' is ", to_string(values()[id].foreign.kind),
       ", which the device lacks as node '", original().name, "' (", original().type, ") uses it");
}

ValueId StandIns::define(ValueTable& values, ValueId foreign) {
  const OnnxValue& value = values[foreign];
  OnnxValue own{value.name, value.foreign.type, value.shape, value.foreign.constant};
  own.is_float64 = value.foreign.kind == Foreign::Kind::float64;
  values.push_back(std::move(own));
  return known_[foreign] = static_cast<ValueId>(values.size()) - 1;
}

ValueId StandIns::of(Replacement& r, ValueId foreign) {
  if (const auto found = known_.find(foreign); found != known_.end()) return found->second;
  if (!r.values()[foreign].foreign.constant) r.decline(foreign);
  return define(r.values(), foreign);
}

}  // namespace reprise
