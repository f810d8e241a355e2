#include "onnx/reader/skeleton.h"

#include <algorithm>
#include <array>
#include <protozero/pbf_writer.hpp>

#include "ir/weight.h"
#include "onnx/reader/wire.h"

namespace reprise::onnx {
namespace {

/// ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
constexpr std::array<uint32_t, 3> kPath{7, 5, 9};

/// A field in the file. For one of bytes, `contents` is where they begin.
struct Extent {
  uint32_t key;
  int64_t contents;
  int64_t end;
};

class Stripper {
 public:
  Stripper(const File& file, Budget& budget) : file_(file), budget_(budget) {}

  /// The message in this range, which lies `depth` steps along `kPath`.
  std::string strip(int64_t begin, int64_t end, size_t depth) {
    std::string kept;
    for (int64_t at = begin; at < end;) {
      budget_.spend_item();
      const Extent field = field_at(at, end);
      if (field.key == bytes_field(kPath.at(depth)) && field.end - field.contents >= kLargeWeight) {
        copy(begin, at, kept);
        begin = field.end;
        replace(field, depth, kept);
      }
      at = field.end;
    }
    copy(begin, end, kept);
    return kept;
  }

 private:
  Extent field_at(int64_t offset, int64_t end) const {
    std::array<char, 2 * size_t{protozero::max_varint_length}> header{};
    const auto size = static_cast<size_t>(std::min<int64_t>(header.size(), end - offset));
    file_.read(offset, std::as_writable_bytes(std::span(header).first(size)));
    pbf_reader reader(header.data(), size);
    reader.next();
    const uint32_t key = reader.tag_and_type();
    const bool has_length = reader.wire_type() == pbf_wire_type::length_delimited;
    if (!has_length) reader.skip();
    const char* next = reader.data().data();
    const uint64_t length = has_length ? protozero::decode_varint(&next, header.data() + size) : 0;
    const int64_t contents = offset + (next - header.data());
    if (length > static_cast<uint64_t>(end - contents)) throw protozero::end_of_buffer_exception();
    return {key, contents, contents + static_cast<int64_t>(length)};
  }

  void copy(int64_t begin, int64_t end, std::string& to) {
    budget_.spend_bytes(end - begin);
    const size_t held = to.size();
    to.resize(held + static_cast<size_t>(end - begin));
    file_.read(begin, std::as_writable_bytes(std::span(to).subspan(held)));
  }

  void replace(const Extent& field, size_t depth, std::string& to) {
    protozero::pbf_writer writer(to);
    if (depth + 1 < kPath.size())
      return writer.add_message(kPath.at(depth), strip(field.contents, field.end, depth + 1));
    const auto add_entry = [&](const char* key, const std::string& value) {
      protozero::pbf_writer entry(writer, 13);
      entry.add_string(1, key);
      entry.add_string(2, value);
    };
    add_entry("location", "");
    add_entry("offset", cat(field.contents));
    add_entry("length", cat(field.end - field.contents));
  }

  const File& file_;
  Budget& budget_;
};

}  // namespace

std::string skeleton_of(const File& file, Budget& budget) {
  return Stripper(file, budget).strip(0, file.size, 0);
}

}  // namespace reprise::onnx
