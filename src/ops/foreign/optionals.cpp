#include "ops/foreign/optionals.h"

#include "ops/table.h"

namespace reprise {
namespace {

bool is_given(const Context& c) {
  return !same_shape(c.symbols(), c[0]->shape, shape_of(shape_of_no_element()));
}

Tensor has_element(Context& c) {
  return fill(c.graph(), DType::boolean, {}, {.integer = is_given(c) ? 1 : 0});
}

Tensor get_element(Context& c) {
  require(is_given(c), "the optional input was left out");
  return c[0];
}

}  // namespace

void replace_optional(Replacement& r, StandIns& stand_ins) {
  if (!r.is("OptionalHasElement") && !r.is("OptionalGetElement")) r.decline();
  r.add_own(r.original().type, {stand_ins.of(r, r.input(0))}, r.output());
}

void add_optional_operators(OperatorTable& table) {
  table.add("OptionalGetElement", 1, get_element, kForeignDomain);
  table.add("OptionalHasElement", 1, has_element, kForeignDomain);
}

}  // namespace reprise
