#include "shader/spirv/writer.h"

#include <cstring>

namespace reprise::shader::spirv {
namespace {

uint32_t first_word(spv::Op op, size_t operands) {
  return static_cast<uint32_t>(operands + 1) << spv::WordCountShift | op;
}

}  // namespace

Words with_string(Words words, std::string_view text) {
  const size_t start = words.size();
  words.resize(start + text.size() / 4 + 1);
  std::memcpy(&words[start], text.data(), text.size());
  return words;
}

Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void Writer::write(Section section, spv::Op op, const Words& operands) {
  Words& words = sections_[static_cast<size_t>(section)];
  words.push_back(first_word(op, operands.size()));
  words.insert(words.end(), operands.begin(), operands.end());
}

Id Writer::value(spv::Op op, Id type, const Words& operands) {
  Words& words = sections_.back();
  words.insert(words.end(), {first_word(op, operands.size() + 2), type, new_id()});
  words.insert(words.end(), operands.begin(), operands.end());
  return last_id_;
}

Id Writer::type(spv::Op op, const Words& operands) {
  Id& id = known_[joined({word_of(op)}, operands)];
  if (id == 0) write(Section::globals, op, joined({id = new_id()}, operands));
  return id;
}

Id Writer::constant(spv::Op op, Id type, const Words& operands) {
  Id& id = known_[joined({word_of(op), type}, operands)];
  if (id == 0) write(Section::globals, op, joined({type, id = new_id()}, operands));
  return id;
}

void Writer::name(Id id, std::string_view text) {
  write(Section::names, spv::OpName, with_string({id}, text));
}

void Writer::decorate(Id id, spv::Decoration decoration, const Words& operands) {
  write(Section::decorations, spv::OpDecorate, joined({id, word_of(decoration)}, operands));
}

std::string Writer::finish() const {
  constexpr uint32_t kVersion = 0x00010600;  // that of Vulkan 1.3
  Words words{spv::MagicNumber, kVersion, 0, last_id_ + 1, 0};
  for (const spv::Capability capability : capabilities_)
    words.insert(words.end(), {first_word(spv::OpCapability, 1), word_of(capability)});
  for (const Words& section : sections_) words.insert(words.end(), section.begin(), section.end());
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
}

}  // namespace reprise::shader::spirv
