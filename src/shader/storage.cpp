#include "shader/storage.h"

#include "base/error.h"
#include "shader/math.h"

namespace reprise::shader {
namespace {

Address advanced(Address address, int steps) {
  if (address.lane < 0) return {address.base + steps};
  return {address.base + (address.lane + steps) / 4, (address.lane + steps) % 4};
}

}  // namespace

Storage::Storage(Builder& k, const std::string& name, Format format, Access access,
                 const Limits& limits)
    : k_(&k), format_(format), cell_type_(Type::u32), per_cell_(32 / format.element_bits()) {
  if (is_float(format.type) && per_cell_ == 1) cell_type_ = Type::f32;
  if (format.type == DType::f16 && !format.widened && limits.f16) {
    cell_type_ = Type::f16;
    per_cell_ = 1;
    rounds_ = limits.rounds_halves && access == Access::write;
    if (rounds_) k.rely_on_rounding_halves();
  }
  segment_cells_ = limits.binding_bytes / (cell_type_ == Type::f16 ? 2 : 4);
  for (int i = 0; i < format.segments; ++i) {
    segments_.push_back(
        k.binding(format.segments == 1 ? name : cat(name, "_part", i), cell_type_, access));
  }
}

Address Storage::first_cell(Address element) const {
  if (per_cell_ == 1) return element;
  if (per_cell_ == 0)
    return element.lane < 0 ? Address{element.base * 2}
                            : advanced({element.base * 2, 0}, 2 * element.lane);
  if (element.lane < 0 || per_cell_ > 4) return {element.offset() / per_cell_};
  return {element.base * (4 / per_cell_) + element.lane / per_cell_};
}

Value Storage::load_cell(Address cell) const {
  const int64_t length = cell.lane < 0 ? segment_cells_ : segment_cells_ / 4;
  Value value;
  // Every segment is read, at its start if the cell is elsewhere, so that lanes still share a load.
  for (size_t i = 0; i < segments_.size(); ++i) {
    const Value local = cell.base - static_cast<int64_t>(i) * length;
    const Value here = segments_.size() == 1 ? Value(true) : local < length;
    const Value index = select(here, local, 0);
    const Value found =
        cell.lane < 0 ? segments_[i].load(index) : segments_[i].load_vec4(index)[cell.lane];
    value = i == 0 ? found : select(here, found, value);
  }
  return value;
}

Number Storage::load(Address address) const {
  const DType type = format_.type;
  const Address cell = first_cell(address);
  const Value value = load_cell(cell);
  if (cell_type_ != Type::u32) return {type, value};
  if (per_cell_ == 0) return {type, value, load_cell(advanced(cell, 1))};
  const Value place = address.lane >= 0 && per_cell_ <= 4 ? Value(address.lane % per_cell_)
                                                          : address.offset() % per_cell_;
  return decode(type, value >> (place * bits(type)));
}

void Storage::in_segment(Value index, int64_t length,
                         const std::function<void(const Array&, Value)>& body) const {
  for (size_t i = 0; i < segments_.size(); ++i) {
    const Value local = index - static_cast<int64_t>(i) * length;
    k_->when(segments_.size() == 1 ? Value(true) : local < length,
             [&] { body(segments_[i], local); });
  }
}

void Storage::store_cells(Address first, const std::vector<Value>& cells) const {
  const bool in_vec4s = first.lane == 0 && cells.size() % 4 == 0;
  for (size_t i = 0; i < cells.size(); i += in_vec4s ? 4 : 1) {
    const Address cell = advanced(first, static_cast<int>(i));
    if (in_vec4s) {
      in_segment(cell.base, segment_cells_ / 4, [&](const Array& array, Value index) {
        array.store_vec4(index, {cells[i], cells[i + 1], cells[i + 2], cells[i + 3]});
      });
    } else {
      in_segment(cell.offset(), segment_cells_,
                 [&](const Array& array, Value index) { array.store(index, cells[i]); });
    }
  }
}

void Storage::store(Address first, std::span<const Number> elements) const {
  ensure(per_cell_ <= 1 || elements.size() % per_cell_ == 0,
         "a store would share a word with another");
  std::vector<Value> cells;
  for (size_t i = 0; i < elements.size(); ++i) {
    const Number& x = elements[i];
    if (cell_type_ != Type::u32) {
      Value value = cell_type_ == Type::f16 && !rounds_ ? round_to(DType::f16, x.low) : x.low;
      // A compiler may reject a literal that it has to convert.
      if (value.is_literal() && cell_type_ == Type::f16) value = k_->variable("value", value).get();
      cells.push_back(value);
    } else if (per_cell_ == 0) {
      cells.insert(cells.end(), {x.low, x.high});
    } else if (i % per_cell_ == 0) {
      cells.push_back(encode(x));
    } else {
      cells.back() = cells.back() | encode(x) << (i % per_cell_ * bits(x.type));
    }
  }
  store_cells(first_cell(first), cells);
}

}  // namespace reprise::shader
