#include "ops/context.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/contains.h"

namespace reprise {
namespace {

bool is_size(const Element& element) {
  return element.symbolic && element.denominator == 1 && !element.in_bits;
}

}  // namespace

Tensor Context::operator[](size_t input) const {
  support_only(has(input), "input ", input, " is missing");
  return inputs_[input];
}

Tensor Context::single(size_t input) const {
  if (!has(input)) return {};
  require(symbols().equal(inputs_[input]->count(), 1), "input ", input, " must hold one value");
  return reshape(inputs_[input], {});
}

std::vector<Element> Context::elements(size_t input) const {
  constexpr int64_t kMost = 1 << 16;
  const Tensor x = (*this)[input];
  require(element_count(hints(x->shape)) <= kMost, "input ", input,
          " is too large for a list of sizes");
  auto found = contents_.of(x);
  if (!found) throw AwaitsDevice{};
  return std::move(*found);
}

std::vector<Dim> Context::dims(size_t input) const {
  const DType type = (*this)[input]->type;
  std::vector<Dim> values;
  for (const Element& element : elements(input)) {
    values.push_back(is_float(type) && !is_size(element)
                         ? evaluated(ScalarOp::cast, type, DType::i64, encoded(type, element))
                         : element.symbolic.value_or(element.value.integer));
  }
  return values;
}

std::vector<Dim> Context::floats(size_t input) const {
  const DType type = (*this)[input]->type;
  require(is_float(type), "input ", input, " must hold floats");
  std::vector<Dim> values;
  for (const Element& element : elements(input)) values.push_back(encoded(type, element));
  return values;
}

std::vector<Dim> Context::amounts(size_t input, std::string_view name) const {
  const std::vector<Dim> values = has(input) ? dims(input) : shape_of(integers(name));
  require(std::ranges::none_of(hints(values), is_huge), "the ", name, ' ', hints(values),
          " are out of range");
  return values;
}

bool Context::is_whole(size_t input) const {
  return std::ranges::all_of(elements(input), [](const Element& element) {
    const double value = element.value.real;
    return element.symbolic ? is_size(element)
                            : value == std::floor(value) && std::abs(value) <= INT32_MAX;
  });
}

Dim Context::dim(size_t input) const {
  const std::vector<Dim> values = dims(input);
  require(values.size() == 1, "input ", input, " must hold one value, not ", values.size());
  return values[0];
}

std::vector<int64_t> Context::integers(size_t input) const {
  std::vector<int64_t> values;
  for (const Dim value : dims(input)) values.push_back(symbols().fix(value));
  return values;
}

std::vector<double> Context::reals(size_t input) const {
  const DType type = (*this)[input]->type;
  std::vector<double> values;
  for (const Element& element : elements(input)) {
    const Scalar value = fixed_value(symbols(), type, element);
    values.push_back(is_float(type) ? value.real : static_cast<double>(value.integer));
  }
  return values;
}

template <class T>
T Context::attribute(std::string_view name, T otherwise) const {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return otherwise;
  const T* value = std::get_if<T>(&found->second);
  support_only(value != nullptr, "the attribute ", name, " has a type that the device lacks");
  return *value;
}

int64_t Context::integer(std::string_view name) const {
  require(has(name), "the attribute ", name, " is missing");
  return integer(name, 0);
}

int64_t Context::integer(std::string_view name, int64_t otherwise) const {
  return attribute(name, otherwise);
}

bool Context::flag(std::string_view name, bool otherwise) const {
  const int64_t value = integer(name, otherwise ? 1 : 0);
  support_only(value == 0 || value == 1, "unknown ", name, ' ', value);
  return value == 1;
}

double Context::real(std::string_view name, double otherwise) const {
  return has(name) ? attribute(name, 0.0F) : otherwise;
}

std::string Context::text(std::string_view name, std::string otherwise) const {
  return attribute(name, std::move(otherwise));
}

std::string Context::choice(std::string_view name, std::string otherwise,
                            std::initializer_list<std::string_view> known) const {
  std::string value = text(name, std::move(otherwise));
  support_only(contains(known, value), "unknown ", name, " '", value, "'");
  return value;
}

std::vector<int64_t> Context::integers(std::string_view name,
                                       std::vector<int64_t> otherwise) const {
  return attribute(name, std::move(otherwise));
}

std::vector<float> Context::reals(std::string_view name) const {
  return attribute(name, std::vector<float>());
}

std::vector<std::string> Context::texts(std::string_view name) const {
  return attribute(name, std::vector<std::string>());
}

Tensor Context::tensor(std::string_view name) const {
  require(has(name), "the attribute ", name, " is missing");
  return constant(graph_, attribute(name, WeightPtr()));
}

DType Context::type(std::string_view name) const {
  const auto found = dtype_from_onnx(integer(name));
  support_only(found.has_value(), "the device lacks ONNX's element type ", integer(name));
  return *found;
}

std::vector<int64_t> Context::list(std::string_view name, size_t input) const {
  return has(input) ? integers(input) : integers(name);
}

int resolve_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> resolve_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<int> resolved;
  for (const int64_t given : axes) {
    const int axis = resolve_axis(given, rank);
    require(!contains(resolved, axis), "the axes ", axes, " repeat");
    resolved.push_back(axis);
  }
  return resolved;
}

std::vector<int> axes_between(int first, int last) {
  std::vector<int> axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Tensor squeeze(Tensor x, const std::vector<int>& axes) {
  Shape shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (!contains(axes, axis)) {
      shape.push_back(x->shape[axis]);
    } else {
      require(x->graph->symbols().equal(x->shape[axis], 1), "axis ", axis, " does not have size 1");
    }
  }
  return reshape(x, shape);
}

Tensor along(Tensor vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = vector->count();
  return reshape(vector, shape);
}

void require_rank(Tensor x, int least, int most) {
  require(x->rank() >= least && x->rank() <= most, "the shape ", hints(x->shape), " needs ",
          least == most       ? ""
          : x->rank() < least ? "at least "
                              : "at most ",
          x->rank() < least ? least : most, " axes");
}

}  // namespace reprise
