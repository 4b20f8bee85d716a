// The spellings of formats.

#include "rp/Formats/Format.h"

#include <gtest/gtest.h>

namespace rp {
namespace {

std::string parsed(llvm::StringRef text) {
  llvm::Expected<Format> format = Format::parse(text);
  return format ? format->str() : llvm::toString(format.takeError());
}

TEST(Format, TakesAnyLetterCaseAndOrder) {
  EXPECT_EQ(parsed("E5M2"), "e5m2");
  EXPECT_EQ(parsed("F8e4m3fn+SATURATE+Up"), "f8E4M3FN+up+saturate");
  EXPECT_EQ(parsed("e4m3+bias=11+subnormals+nearest_even"),
            "e4m3+subnormals+bias=11");
  EXPECT_EQ(parsed("MXFP4+stochastic"), "mxfp4+stochastic");
}

TEST(Format, SaysWhatIsWrong) {
  EXPECT_EQ(parsed("fp8"),
            "unknown format 'fp8'; did you mean f8E4M3FN or f8E5M2?");
  EXPECT_EQ(parsed("fp16"), "unknown format 'fp16'; did you mean f16?");
  for (auto [text, cause] :
       {std::pair{"e0m3", "at least 1 exponent bit"},
        {"e5m-1", "0 or more mantissa bits"},
        {"bf16+up+down", "second rounding mode"},
        {"f16+flush+subnormals", "second choice"},
        {"bf16+fast", "'fast' of format 'bf16' is unknown"},
        {"e5m2+bias=x", "needs a whole number"},
        {"mxfp4+bias=3", "a block's scale sets its range"},
        {"", "unknown format ''"}})
    EXPECT_NE(parsed(text).find(cause), std::string::npos) << parsed(text);
}

TEST(Format, LayoutsAgreeWithAPFloat) {
  int known = 0;
  for (int i = 0; i <= llvm::APFloat::S_MaxSemantics; ++i) {
    const llvm::fltSemantics &semantics = llvm::APFloat::EnumToSemantics(
        static_cast<llvm::APFloat::Semantics>(i));
    if (std::optional<FloatLayout> layout = FloatLayout::of(semantics)) {
      ++known;
      EXPECT_EQ(layout->largest(),
                llvm::APFloat::getLargest(semantics).convertToDouble());
      EXPECT_EQ(layout->minExponent(),
                llvm::APFloat::semanticsMinExponent(semantics));
      EXPECT_EQ(layout->mantissaBits + 1U,
                llvm::APFloat::semanticsPrecision(semantics));
    }
  }
  EXPECT_EQ(known, 16);
}

} // namespace
} // namespace rp
