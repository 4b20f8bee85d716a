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
  Attribute half =
      FormatAttr::get(&context, llvm::cantFail(Format::parse("f16+up")));

  auto round = RoundOp::create(b, x, ValueRange(), b.getStringAttr("F16+UP"),
                               IntegerAttr(), IntegerAttr(), IntegerAttr());
  EXPECT_EQ(round->getAttr("format"), half);
  EXPECT_EQ(round.getFormat(), "f16+up");
  StringAttr name = round.getFormatAttr();
  EXPECT_EQ(name, "f16+up");
  RankedTensorType type = round.getType();
  EXPECT_EQ(type.getShape(), round.getOperand().getType().getShape());

  auto dot = DotGeneralOp::create(
      b, x, x, DotDimensionsAttr::get(&context, {}, {}, {0}, {0}));
  dot->setAttr("accumulate", name);
  EXPECT_EQ(dot->getAttr("accumulate"), half);
  dot.setAccumulate("bf16");
  EXPECT_EQ(dot.getAccumulateAttr().getValue(), "bf16");
}

} // namespace
} // namespace rp
