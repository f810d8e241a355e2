// Whatever is done to a file, reading it gives a model or an error. tests/python/web checks what
// the models compute. REPRISE_MUTATIONS asks for more files than the default, as under the
// sanitizers.
#include "onnx/reader/reader.h"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/parse.h"
#include "engine/test_model.h"
#include "engine/whole_model.h"
#include "ops/desugar.h"

namespace reprise::test {
namespace {

class Reader : public testing::Test {
 protected:
  /// ONNX's node tests, but for the largest.
  static const std::vector<std::string>& originals() {
    static const std::vector<std::string> all = [] {
      std::set<std::filesystem::path> folders;
      for (const auto& entry :
           std::filesystem::directory_iterator(environment_variable("REPRISE_ONNX_CASES")))
        folders.insert(entry.path());
      std::vector<std::string> files;
      for (const auto& folder : folders) {
        std::ifstream file(folder / "model.onnx", std::ios::binary);
        std::string bytes(std::istreambuf_iterator<char>(file), {});
        if (bytes.size() < 30'000) files.push_back(std::move(bytes));
      }
      return files;
    }();
    return all;
  }

  bool is_admitted(const std::string& bytes) {
    const auto read = [&](int64_t offset, std::span<std::byte> to) {
      ASSERT_TRUE(offset >= 0 && offset + std::ssize(to) <= std::ssize(bytes));
      std::ranges::copy(std::as_bytes(std::span(bytes)).subspan(offset, to.size()), to.begin());
    };
    const auto file = std::make_shared<onnx::File>(onnx::File{std::ssize(bytes), read});
    try {
      onnx::WholeModel whole =
          onnx::read_model(file, [&](const auto&) { return onnx::FilePtr(file); }, {});
      admit(model_.engine, whole);
      desugar(whole.graph, *whole.values);
      return true;
    } catch (const Error&) {
      return false;
    } catch (const std::out_of_range&) {
      return false;
    }
  }

  size_t below(size_t count) { return random_.between(0, static_cast<int64_t>(count) - 1); }

  /// A message's fields as they are written. Empty if it is none.
  static std::vector<std::string> fields_of(const std::string& message) {
    std::vector<std::string> fields;
    try {
      for (protozero::pbf_reader reader(message); reader;) {
        const char* begin = reader.data().data();
        reader.next();
        reader.skip();
        fields.emplace_back(begin, reader.data().data());
      }
    } catch (const protozero::exception&) {
      fields.clear();
    }
    return fields;
  }

  /// Drops, repeats, moves or changes one field at some depth, and keeps the lengths around it
  /// right.
  std::string mutated(std::string message) {
    std::vector<std::string> fields = fields_of(message);
    if (fields.empty()) {
      if (!message.empty()) message[below(message.size())] = static_cast<char>(below(256));
      return message;
    }
    // A field's chance goes with its size, so that most changes are within the graph.
    size_t chosen = 0;
    for (size_t byte = below(message.size()); byte >= fields[chosen].size(); ++chosen)
      byte -= fields[chosen].size();
    const std::string field = std::exchange(fields[chosen], {});
    protozero::pbf_reader reader(field);
    reader.next();
    protozero::pbf_writer writer(fields[chosen]);
    const size_t way = below(12);
    if (way < 3) {
      for (size_t copy = 0; copy < way; ++copy) fields[below(fields.size())] += field;
    } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
      const uint32_t number = reader.tag();
      writer.add_bytes(number, mutated(reader.get_bytes()));
    } else {
      constexpr auto kNumbers =
          std::to_array<int64_t>({0, 1, 2, 3, 7, 11, 17, -1, -2, INT32_MAX, INT64_MAX, INT64_MIN});
      writer.add_int64(reader.tag(), kNumbers.at(below(kNumbers.size())));
    }
    return join(fields, "");
  }

  TestModel model_;
  Random random_{1};
};

TEST_F(Reader, AdmitsMostOfOnnxsOwnModels) {
  EXPECT_GT(std::ranges::count_if(originals(), [&](const auto& each) { return is_admitted(each); }),
            1350);
}

TEST_F(Reader, RefusesAFileThatIsCutOffAnywhere) {
  for (int i = 0; i < 20; ++i) {
    const std::string& whole = originals()[below(originals().size())];
    // Only the opsets follow the graph, and a model may need just the first.
    const size_t graph_end = whole.size() - fields_of(whole).back().size();
    for (size_t size = 0; size < graph_end; size += 1 + size / 100)
      ASSERT_FALSE(is_admitted(whole.substr(0, size))) << size << " of " << whole.size();
  }
}

TEST_F(Reader, SurvivesChangedFields) {
  const int count = parse_integer<int>(environment_variable("REPRISE_MUTATIONS")).value_or(4000);
  int admitted = 0;
  for (int i = 0; i < count; ++i) {
    std::string bytes = originals()[below(originals().size())];
    for (size_t changes = 1 + below(3); changes > 0; --changes) bytes = mutated(bytes);
    admitted += is_admitted(bytes) ? 1 : 0;
  }
  // Both ways are taken often, so the changes do reach the lowerings.
  EXPECT_GT(admitted, count / 20);
  EXPECT_LT(admitted, count * 19 / 20);
}

}  // namespace
}  // namespace reprise::test
