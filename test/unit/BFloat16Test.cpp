// The C++ bfloat16 type.

#include "rp/Formats/bfloat16.h"

#include "Oracles.h"

#include <gtest/gtest.h>

#include <bit>
#include <sstream>

namespace rp::test {
namespace {

using Limits = std::numeric_limits<bfloat16>;

TEST(BFloat16, RoundsFloatsAndDoublesOnceLikeAPFloat) {
  for (const FloatKind *kind : {&f32, &f64})
    for (uint64_t pattern : testPatterns(*kind)) {
      APFloat x = kind->fromBits(pattern);
      bfloat16 got = kind == &f32 ? bfloat16(x.convertToFloat())
                                  : bfloat16(x.convertToDouble());
      ASSERT_EQ(got.bits(),
                x.isNaN() ? 0x7FC0 : patternOf(converted(x, bf16.semantics)))
          << std::hex << pattern;
    }
}

TEST(BFloat16, EndsOfTheRange) {
  EXPECT_EQ(bfloat16(std::bit_cast<float>(0x007FFFFF)).bits(),
            Limits::min().bits());
  EXPECT_EQ(bfloat16(std::numeric_limits<float>::max()).bits(),
            Limits::infinity().bits());
  EXPECT_EQ(bfloat16(std::bit_cast<float>(0xFF800001)).bits(), 0x7FC0);
}

TEST(BFloat16, Truncates) {
  EXPECT_EQ(bfloat16::truncate(std::bit_cast<float>(0x3F80FFFF)).bits(),
            0x3F80);
  EXPECT_EQ(bfloat16::truncate(std::numeric_limits<float>::max()).bits(),
            Limits::max().bits());
  EXPECT_EQ(bfloat16::truncate(std::bit_cast<float>(0x7F800001)).bits(),
            0x7FC0);
}

TEST(BFloat16, CastsToAndFromArithmeticTypes) {
  EXPECT_EQ(static_cast<int>(bfloat16(257)), 256);
  EXPECT_EQ(static_cast<double>(bfloat16(true)), 1.0);
  EXPECT_FALSE(static_cast<bool>(bfloat16(-0.0)));
  // Just above a tie that the nearest float would land on.
  EXPECT_EQ(static_cast<int64_t>(bfloat16((int64_t{257} << 40) + 1)),
            int64_t{258} << 40);
}

TEST(BFloat16, ArithmeticRoundsEachResult) {
  bfloat16 sum(256);
  sum += bfloat16(1);
  EXPECT_EQ(sum, bfloat16(256));
  EXPECT_EQ(bfloat16(17) * bfloat16(17), bfloat16(288));
  EXPECT_EQ((bfloat16(1) / bfloat16(3)).bits(), 0x3EAB);
  EXPECT_EQ(bfloat16(1) - bfloat16(3), -bfloat16(2));
}

TEST(BFloat16, ComparesAndHashesLikeIEEE) {
  bfloat16 nan = Limits::quiet_NaN(), zero;
  EXPECT_TRUE(nan != Limits::quiet_NaN() && !(nan < zero) && !(nan >= zero));
  EXPECT_TRUE(zero == -zero && bfloat16(-1) < zero);
  EXPECT_EQ(std::hash<bfloat16>()(zero), std::hash<bfloat16>()(-zero));
}

TEST(BFloat16, LimitsAndPrinting) {
  EXPECT_EQ(float(Limits::epsilon()), 0x1p-7F);
  EXPECT_EQ(float(Limits::denorm_min()), 0x1p-133F);
  EXPECT_EQ(float(Limits::lowest()), -0x1.FEp127F);
  std::ostringstream text;
  text << bfloat16(1.5);
  EXPECT_EQ(text.str(), "1.5");
}

} // namespace
} // namespace rp::test
