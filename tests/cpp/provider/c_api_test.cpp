// The functions of reprise.h.
#include <array>
#include <cstdlib>

#include "ort_client.h"

namespace reprise::test {
namespace {

/// The whole text, after checking that a short buffer gets its start and nothing more.
std::string text_from(size_t (*describe)(char*, size_t)) {
  const size_t needed = describe(nullptr, 0);
  std::string text(needed + 1, '#');
  EXPECT_EQ(describe(text.data(), needed), needed);
  EXPECT_EQ(text.find('\0'), needed - 1);
  EXPECT_EQ(text.back(), '#');
  for (const size_t capacity : {0, 1, 9}) {
    std::string cut(10, '#');
    EXPECT_EQ(describe(cut.data(), capacity), needed);
    const std::string start = capacity == 0 ? "" : text.substr(0, capacity - 1) + '\0';
    EXPECT_EQ(cut, start + std::string(10 - capacity, '#'));
  }
  return text.substr(0, needed - 1);
}

TEST(CInterface, DescribesDevices) {
  const char* chosen = std::getenv("REPRISE_BACKEND");
  // Which one `auto` gives depends on the GPU.
  const bool is_named = chosen != nullptr && *chosen != '\0' && std::string_view(chosen) != "auto";
  const std::string backend = is_named ? std::string(chosen) + '"' : "";
  const std::string text = text_from(REPRISE_EXPORTED(RepriseDescribeDevices));
  EXPECT_TRUE(text.starts_with(R"({"devices":[{"id":0,"backend":")" + backend)) << text;
  EXPECT_TRUE(text.ends_with(R"("problem":null})")) << text;
}

TEST(CInterface, DescribesOperators) {
  EXPECT_TRUE(contains(text_from(REPRISE_EXPORTED(RepriseDescribeOperators)),
                       R"({"domain":"","name":"MatMul","since":)"));
}

TEST(CInterface, FillsOnlyTheStatsThatTheCallerKnows) {
  constexpr uint64_t kUntouched = UINT64_MAX;
  constexpr size_t kFields = sizeof(RepriseStats) / sizeof(uint64_t);
  const auto get_stats = REPRISE_EXPORTED(RepriseGetStats);
  get_stats(nullptr, sizeof(RepriseStats));
  for (const size_t known : {size_t{0}, size_t{2}, kFields, kFields + 2}) {
    std::array<uint64_t, kFields + 2> fields{};
    fields.fill(kUntouched);
    get_stats(reinterpret_cast<RepriseStats*>(fields.data()), known * sizeof(uint64_t));
    for (size_t i = 0; i < fields.size(); ++i)
      EXPECT_EQ(fields[i] != kUntouched, i < std::min(known, kFields));
  }
}

TEST(CInterface, CountsEveryGraphAndWritesThoseThatFit) {
  const Mlp mlp;
  const Client named(mlp.model(), capture());
  const Client unnamed(mlp.model());
  const uint64_t dispatches = stats().dispatches;
  ASSERT_TRUE(runs_right(named, mlp, 4, 0, graph_id(7)));
  ASSERT_TRUE(runs_right(unnamed, mlp, 4, 0, graph_id(7)));
  const auto get_graphs = REPRISE_EXPORTED(RepriseGetGraphs);
  EXPECT_EQ(get_graphs(nullptr, 0), 2U);
  std::array<RepriseGraph, 2> list{};
  EXPECT_EQ(get_graphs(list.data(), 1), 2U);
  EXPECT_EQ(list[0].id, 7);
  EXPECT_EQ(list[1].session, 0U);
  get_graphs(list.data(), 2);
  EXPECT_EQ(list[1].id, -1);
  EXPECT_NE(list[0].session, list[1].session);
  EXPECT_EQ(list[0].dispatches + list[1].dispatches, stats().dispatches - dispatches);
}

}  // namespace
}  // namespace reprise::test
