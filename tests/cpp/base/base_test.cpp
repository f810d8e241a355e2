// Element types, integer arithmetic, text and errors.
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/scalar_op.h"

namespace reprise {
namespace {

constexpr uint16_t kHalfInfinity = 0x7C00;

uint16_t encoded(DType type, double value) {
  uint16_t bits = 0;
  write_scalar(type, reinterpret_cast<std::byte*>(&bits), 0, {.real = value});
  return bits;
}

double decoded(DType type, uint16_t bits) {
  return read_scalar(type, reinterpret_cast<const std::byte*>(&bits), 0).real;
}

/// Every finite half from zero up, found by counting: the step doubles with each exponent.
std::vector<double> all_halves() {
  std::vector<double> values{0};
  for (double step = 0x1p-24; values.size() < kHalfInfinity;) {
    values.push_back(values.back() + step);
    if (values.size() > 2048 && values.size() % 1024 == 1) step *= 2;
  }
  return values;
}

TEST(Half, EveryFiniteValueRoundTrips) {
  const std::vector<double> halves = all_halves();
  ASSERT_EQ(halves[0x3C00], 1);
  ASSERT_EQ(halves.back(), 65504);
  for (uint16_t bits = 0; bits < kHalfInfinity; ++bits) {
    ASSERT_EQ(decoded(DType::f16, bits), halves[bits]);
    ASSERT_EQ(decoded(DType::f16, bits | 0x8000), -halves[bits]);
    ASSERT_EQ(encoded(DType::f16, halves[bits]), bits);
    ASSERT_EQ(encoded(DType::f16, -halves[bits]), bits | 0x8000);
  }
}

TEST(Half, RoundsToNearestWithTiesToEven) {
  std::vector<double> halves = all_halves();
  halves.push_back(65536);  // where infinity stands for the purpose of rounding
  for (uint16_t below = 0; below < kHalfInfinity; ++below) {
    const double middle = (halves[below] + halves[below + 1]) / 2;
    ASSERT_EQ(encoded(DType::f16, std::nextafter(middle, 0)), below);
    ASSERT_EQ(encoded(DType::f16, middle), below + below % 2);
    ASSERT_EQ(encoded(DType::f16, std::nextafter(middle, 1e9)), below + 1);
  }
}

TEST(Half, KeepsInfinityAndNan) {
  EXPECT_EQ(encoded(DType::f16, -1e300), 0xFC00);
  EXPECT_EQ(decoded(DType::f16, kHalfInfinity), INFINITY);
  EXPECT_GT(encoded(DType::f16, NAN) & 0x7FFF, kHalfInfinity);
  EXPECT_TRUE(std::isnan(decoded(DType::f16, kHalfInfinity + 1)));
}

TEST(Types, BrainFloatsRoundToEven) {
  EXPECT_EQ(encoded(DType::bf16, 1 + 0x1p-8), 0x3F80);
  EXPECT_EQ(encoded(DType::bf16, 1 + 0x3p-8), 0x3F82);
  EXPECT_EQ(decoded(DType::bf16, 0xC049), -3.140625);
}

TEST(Types, IntegersWrapAsInCpp) {
  for (const int64_t value : std::array<int64_t, 9>{0, -1, 128, -129, 40000, 1LL << 31, 1LL << 32,
                                                    INT64_MIN, INT64_MAX}) {
    EXPECT_EQ(make_integer(DType::i8, value).integer, static_cast<int8_t>(value));
    EXPECT_EQ(make_integer(DType::u8, value).integer, static_cast<uint8_t>(value));
    EXPECT_EQ(make_integer(DType::i16, value).integer, static_cast<int16_t>(value));
    EXPECT_EQ(make_integer(DType::i32, value).integer, static_cast<int32_t>(value));
    EXPECT_EQ(make_integer(DType::u32, value).integer, static_cast<uint32_t>(value));
    EXPECT_EQ(make_integer(DType::i64, value).integer, value);
    EXPECT_EQ(make_integer(DType::boolean, value).integer, value != 0);
  }
}

TEST(Types, KnowTheirExtremesAndNumbers) {
  EXPECT_EQ(lowest(DType::i4).integer, -8);
  EXPECT_EQ(highest(DType::u4).integer, 15);
  EXPECT_EQ(highest(DType::i64).integer, INT64_MAX);
  EXPECT_EQ(highest(DType::u32).integer, UINT32_MAX);
  EXPECT_EQ(lowest(DType::f16).real, -INFINITY);
  EXPECT_EQ(dtype_from_onnx(10), DType::f16);
  EXPECT_EQ(dtype_from_onnx(8), std::nullopt);  // strings
}

TEST(Types, NibblesShareBytesLowFirst) {
  std::array<std::byte, 2> data{std::byte{0xFF}, std::byte{0xFF}};
  write_scalar(DType::i4, data.data(), 0, {.integer = 3});
  write_scalar(DType::i4, data.data(), 3, {.integer = -8});
  EXPECT_EQ(data, (std::array{std::byte{0xF3}, std::byte{0x8F}}));
  EXPECT_EQ(read_scalar(DType::i4, data.data(), 3).integer, -8);
  EXPECT_EQ(read_scalar(DType::u4, data.data(), 1).integer, 15);
  EXPECT_EQ(byte_size(DType::i4, 3), 2);
}

TEST(Arithmetic, DivisionRoundsDown) {
  for (int a = -20; a <= 20; ++a) {
    for (const int b : {-7, -2, -1, 1, 3, 8}) {
      const auto quotient = static_cast<int64_t>(std::floor(static_cast<double>(a) / b));
      EXPECT_EQ(floor_divide(a, b), quotient);
      EXPECT_EQ(floor_modulo(a, b), a - quotient * b);
    }
  }
}

TEST(Arithmetic, NoOperandTraps) {
  EXPECT_EQ(floor_divide(5, 0), 0);
  EXPECT_EQ(floor_divide(INT64_MIN, -1), INT64_MIN);
  const auto on_host = [](ScalarOp op, int64_t a, int64_t b) {
    const std::array arguments{Scalar{.integer = a}, Scalar{.integer = b}};
    return evaluate(op, DType::i64, DType::i64, arguments).integer;
  };
  EXPECT_EQ(on_host(ScalarOp::divide, -7, 2), -3);
  EXPECT_EQ(on_host(ScalarOp::divide, 7, 0), 0);
  EXPECT_EQ(on_host(ScalarOp::divide, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(on_host(ScalarOp::remainder, INT64_MIN, -1), 0);
  EXPECT_EQ(on_host(ScalarOp::add, INT64_MAX, 1), INT64_MIN);
}

TEST(Json, EscapesWhatWouldEndTheString) {
  EXPECT_EQ(json_string("a\"b\\c\n\t\x1f"), R"("a\"b\\c\n\t\u001f")");
  EXPECT_EQ(json_string(std::string_view("\0", 1)), R"("\u0000")");
}

TEST(Json, KeepsUtf8AndReplacesOtherBytes) {
  EXPECT_EQ(json_string("\xC3\xA9\xE2\x82\xAC\xF0\x9F\x99\x82"),
            "\"\xC3\xA9\xE2\x82\xAC\xF0\x9F\x99\x82\"");
  // A lone continuation, a cut sequence, overlong forms, a surrogate, and a point past the last.
  const std::map<std::string_view, int> replacements{{"\x80", 1},         {"\xE2\x82", 1},
                                                     {"\xC0\x80", 2},     {"\xE0\x80\x80", 3},
                                                     {"\xED\xA0\x80", 3}, {"\xF4\x90\x80\x80", 4}};
  for (const auto& [bad, count] : replacements) {
    const std::string expected = join(std::vector<std::string>(count, "\xEF\xBF\xBD"), "");
    EXPECT_EQ(json_string(bad), '"' + expected + '"');
    EXPECT_EQ(valid_utf8(bad), expected);
  }
}

TEST(Text, JoinsNumbersAndLists) {
  EXPECT_EQ(cat("x", -3, ' ', 0.1F, ' ', true, std::vector{1, 2}, DType::f16),
            "x-3 0.1 true[1,2]f16");
}

TEST(ParallelFor, VisitsEachNumberOnce) {
  std::vector<std::atomic<int>> visits(100);
  parallel_for(visits.size(), [&](size_t i) { ++visits[i]; });
  for (const auto& count : visits) EXPECT_EQ(count, 1);
}

TEST(ParallelFor, PassesAFailureOn) {
  EXPECT_THROW(parallel_for(100, [](size_t i) { require(i != 57, "no"); }), Error);
}

}  // namespace
}  // namespace reprise
