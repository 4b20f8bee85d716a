// The ops' C++ builders and accessors.

#include "rp/Dialect/RP/RPOps.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace rp {
namespace {

TEST(Builders, InferResultTypesFromOperands) {
  MLIRContext context;
  context.loadDialect<RPDialect>();
  ImplicitLocOpBuilder b(UnknownLoc::get(&context), &context);
  auto tensor = [&](ArrayRef<int64_t> shape) {
    return RankedTensorType::get(shape, b.getF32Type());
  };
  Block block;
  b.setInsertionPointToEnd(&block);
  Value x = block.addArgument(tensor({2, 3}), b.getLoc()),
        w = block.addArgument(tensor({3, 5}), b.getLoc());

  EXPECT_EQ(AddOp::create(b, x, x).getType(), tensor({2, 3}));
  EXPECT_EQ(ReducePrecisionOp::create(b, x, 5, 2).getType(), tensor({2, 3}));
  EXPECT_EQ(IsFiniteOp::create(b, x).getType(),
            tensor({2, 3}).clone(b.getI1Type()));
  EXPECT_EQ(TransposeOp::create(b, x, ArrayRef<int64_t>{1, 0}).getType(),
            tensor({3, 2}));
  EXPECT_EQ(ConcatenateOp::create(b, ValueRange{x, x}, 0).getType(),
            tensor({4, 3}));
  EXPECT_EQ(DotGeneralOp::create(
                b, x, w, DotDimensionsAttr::get(&context, {}, {}, {1}, {0}))
                .getType(),
            tensor({2, 5}));
}

TEST(Builders, TakeAFormatOrItsName) {
  MLIRContext context;
  context.loadDialect<RPDialect>();
  ImplicitLocOpBuilder b(UnknownLoc::get(&context), &context);
  Block block;
  b.setInsertionPointToEnd(&block);
  Value x =
      block.addArgument(RankedTensorType::get({2}, b.getF32Type()), b.getLoc());
  auto half =
      FormatAttr::get(&context, llvm::cantFail(Format::parse("f16+up")));

  auto round = RoundOp::create(b, x, half.getValue());
  EXPECT_EQ(round.getFormat(), half);
  EXPECT_EQ(round.getType(), x.getType());
  round.setFormatAttr(b.getStringAttr("F16+UP"));
  EXPECT_EQ(round.getFormat(), half);

  auto dot = DotGeneralOp::create(
      b, x, x, DotDimensionsAttr::get(&context, {}, {}, {0}, {0}));
  dot.setAccumulateAttr(b.getStringAttr("f16+up"));
  EXPECT_EQ(dot.getAccumulate(), half);
}

} // namespace
} // namespace rp
