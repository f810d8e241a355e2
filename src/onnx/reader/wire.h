// Protobuf's wire format, through protozero. Its exceptions mean that a message is damaged.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>

namespace reprise::onnx {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// The keys of fields, by their number in onnx.proto.
constexpr uint32_t integer_field(uint32_t number) {
  return protozero::tag_and_type(number, pbf_wire_type::varint);
}
constexpr uint32_t float_field(uint32_t number) {
  return protozero::tag_and_type(number, pbf_wire_type::fixed32);
}
constexpr uint32_t double_field(uint32_t number) {
  return protozero::tag_and_type(number, pbf_wire_type::fixed64);
}
/// Text, bytes, a message or packed numbers.
constexpr uint32_t bytes_field(uint32_t number) {
  return protozero::tag_and_type(number, pbf_wire_type::length_delimited);
}

/// The field that a reader is at. It is taken at most once.
class Field {
 public:
  explicit Field(pbf_reader& reader) : reader_(reader), key_(reader.tag_and_type()) {}

  uint32_t key() const { return key_; }
  bool is_taken() const { return is_taken_; }
  /// Whether it is this list, packed or not. `element` is the key of one that is not.
  bool is_list(uint32_t element) const {
    return key_ == element || key_ == bytes_field(element >> 3U);
  }

  int64_t integer() { return take().get_int64(); }
  float real() { return take().get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = take().get_view();
    return {view.data(), view.size()};
  }

  // These call `use` with each number of a list.
  void integers(const auto& use) {
    each(&pbf_reader::get_int64, &pbf_reader::get_packed_int64, use);
  }
  void floats(const auto& use) { each(&pbf_reader::get_float, &pbf_reader::get_packed_float, use); }
  void doubles(const auto& use) {
    each(&pbf_reader::get_double, &pbf_reader::get_packed_double, use);
  }

 private:
  pbf_reader& take() {
    is_taken_ = true;
    return reader_;
  }

  void each(auto one, auto packed, const auto& use) {
    if (reader_.wire_type() != pbf_wire_type::length_delimited) return use((take().*one)());
    for (const auto number : (take().*packed)()) use(number);
  }

  pbf_reader& reader_;
  uint32_t key_;
  bool is_taken_ = false;
};

/// Calls `visit` with each Field of a message. One that it does not take is skipped.
void for_each_field(std::string_view message, const auto& visit) {
  for (pbf_reader reader(message.data(), message.size()); reader.next();) {
    Field field(reader);
    visit(field);
    if (!field.is_taken()) reader.skip();
  }
}

/// The last field of this number that holds bytes. Empty if there is none.
inline std::string_view bytes_in(std::string_view message, uint32_t number) {
  std::string_view found;
  for_each_field(message, [&](Field& field) {
    if (field.key() == bytes_field(number)) found = field.bytes();
  });
  return found;
}

inline int64_t integer_in(std::string_view message, uint32_t number, int64_t otherwise) {
  for_each_field(message, [&](Field& field) {
    if (field.key() == integer_field(number)) otherwise = field.integer();
  });
  return otherwise;
}

}  // namespace reprise::onnx
