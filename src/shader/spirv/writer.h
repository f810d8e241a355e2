// A SPIR-V module under construction: its ids, and its sections in the order that the format wants.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::shader::spirv {

using Id = uint32_t;
using Words = std::vector<uint32_t>;

/// MSVC's enumerations are signed, so in a list of words they would be narrowed.
constexpr uint32_t word_of(auto enumerator) { return static_cast<uint32_t>(enumerator); }

enum class Section : uint8_t { header, names, decorations, globals, variables, body };

class Writer {
 public:
  Id new_id() { return ++last_id_; }

  void write(Section section, spv::Op op, const Words& operands);
  /// An instruction of the body that has a result.
  Id value(spv::Op op, Id type, const Words& operands);
  /// Equal types are one, and so are equal constants.
  Id type(spv::Op op, const Words& operands = {});
  Id constant(spv::Op op, Id type, const Words& operands = {});

  void require(spv::Capability capability) { capabilities_.insert(capability); }
  void name(Id id, std::string_view text);
  void decorate(Id id, spv::Decoration decoration, const Words& operands = {});

  /// The module's bytes.
  std::string finish() const;

 private:
  Id last_id_ = 0;
  std::set<spv::Capability> capabilities_;
  std::map<Words, Id> known_;
  std::array<Words, static_cast<size_t>(Section::body) + 1> sections_;
};

/// `words`, and then `text` as a literal string.
Words with_string(Words words, std::string_view text);
Words joined(Words first, const Words& second);

}  // namespace reprise::shader::spirv
