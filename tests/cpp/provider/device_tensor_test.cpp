// Device tensors that the caller owns or places.
#include <algorithm>
#include <numeric>
#include <span>

#include "ort_client.h"

namespace reprise::test {
namespace {

using Bytes = std::vector<uint8_t>;

class DeviceTensors : public testing::Test {
 protected:
  static constexpr int64_t kRows = 5;
  const Dims shape{kRows, Mlp::kWidth};
  const Mlp mlp;
  const Floats x = Mlp::input(kRows, 0);
};

TEST_F(DeviceTensors, OutliveTheirSession) {
  OrtTensor y = Client(mlp.model(), capture()).run_to_device(on_host(shape, x.data()));
  EXPECT_TRUE(graphs().empty());
  EXPECT_EQ(floats_of(y), mlp.expected(x));
  EXPECT_EQ(floats_of(Client(mlp.model()).run({y})), mlp.expected(mlp.expected(x)));
  y.reset();
  EXPECT_EQ(stats().device_bytes, 0U);
}

TEST_F(DeviceTensors, MayBeUpdatedInPlaceBetweenReplays) {
  const Client client(mlp.model(), capture());
  const OrtTensor input = on_device(shape, nullptr);
  const OrtTensor output = on_device(shape, x.data());
  for (int run = 0; run < 4; ++run) {
    const Floats next = Mlp::input(kRows, run);
    copy((run % 2 == 0 ? on_host : on_device)(shape, next.data(), Element::f32), input);
    EXPECT_EQ(floats_of(client.run({input}, {}, output)), mlp.expected(next));
  }
}

TEST_F(DeviceTensors, MayBeMisalignedAndOverlap) {
  const Client client(mlp.model());
  // Offsets in floats: apart, on top of each other, and overlapping in both directions.
  for (const auto& [from, to] :
       {std::pair(0, 64), {1, 67}, {64, 64}, {3, 3}, {0, 5}, {64, 33}, {152, 0}, {0, 152}}) {
    Floats all = Mlp::input(24, from + to);
    const OrtTensor whole = on_device({std::ssize(all)}, all.data());
    client.run({at_address(address_of(whole) + from * 4, shape)}, {},
               at_address(address_of(whole) + to * 4, shape));
    const Floats input(all.begin() + from, all.begin() + from + std::ssize(x));
    std::ranges::copy(mlp.expected(input), all.begin() + to);
    EXPECT_EQ(floats_of(whole), all) << "from " << from << " to " << to;
  }
}

TEST_F(DeviceTensors, AnAddressThatIsNotOursIsRefused) {
  const Client client(mlp.model());
  const OrtTensor good = on_device(shape, x.data());
  Floats host = x;
  std::byte* freed = address_of(on_device(shape, x.data()));
  for (void* address :
       std::vector<void*>{host.data(), freed, address_of(good) + 4, address_of(good) - 4}) {
    const OrtTensor bad = at_address(address, shape);
    const std::string message = "not inside Reprise's device memory";
    EXPECT_TRUE(fails_with(message, [&] { client.run({bad}); }));
    EXPECT_TRUE(fails_with(message, [&] { client.run({good}, {}, bad); }));
    EXPECT_TRUE(fails_with(message, [&] { copy(good, bad); }));
  }

  EXPECT_EQ(host, x);
  EXPECT_EQ(floats_of(client.run({good})), mlp.expected(x));
}

/// Has `write` put tensors of each short length inside a larger one, whose other bytes must stay.
void check_neighbours(
    Element type, int64_t element_bytes,
    const std::function<void(const OrtTensor& host, const OrtTensor& to)>& write) {
  for (const int64_t offset : {0, 4, 256}) {
    for (int64_t count = 1; count <= 7; ++count) {
      Bytes all(320, 0xAB);
      const OrtTensor whole = on_device({std::ssize(all)}, all.data(), Element::u8);
      const auto part = std::span(all).subspan(offset, count * element_bytes);
      std::iota(part.begin(), part.end(), 16);
      write(on_host({count}, part.data(), type),
            at_address(address_of(whole) + offset, {count}, type));
      ASSERT_EQ(bytes_of(whole), all) << count << " elements at byte " << offset;
    }
  }
}

Model identity(Element type) {
  return Model().input("x", {-1}, type).node("y", "Identity", {"x"}).output("y", type);
}

TEST(Neighbours, SurviveAnUpload) { check_neighbours(Element::u8, 1, copy); }

TEST(Neighbours, SurviveACopyOnTheDevice) {
  const Client client(identity(Element::u8));
  // The host has no copy of a run's output.
  check_neighbours(Element::u8, 1, [&](const OrtTensor& from, const OrtTensor& to) {
    copy(client.run_to_device(from), to);
  });
}

TEST(Neighbours, SurviveAnOutput) {
  for (const auto& [type, bytes] :
       {std::pair(Element::u8, 1), {Element::f16, 2}, {Element::f32, 4}, {Element::i64, 8}}) {
    const Client client(identity(type));
    check_neighbours(type, bytes, [&](const OrtTensor& from, const OrtTensor& to) {
      client.run({from}, {}, to);
    });
  }
}

TEST(Neighbours, CostNoWaitWhereThereAreNone) {
  const Client client(identity(Element::u8));
  const Bytes x{1, 2, 3, 4, 5};
  const OrtTensor input = on_device({5}, x.data(), Element::u8);
  const OrtTensor output = on_device({5}, nullptr, Element::u8);
  const uint64_t waits = stats().waits;
  for (int run = 0; run < 3; ++run) client.run({input}, {}, output);
  EXPECT_EQ(stats().waits, waits);
  EXPECT_EQ(bytes_of(output), x);
}

}  // namespace
}  // namespace reprise::test
