// --rp-to-arith: lowers a rounding of a scalar, a vector or any tensor in
// place.

#include "../RPToLinalg/TensorEvaluator.h"

#include "rp/Conversion/Passes.h"
#include "rp/Dialect/LRP/LRPOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_RPTOARITHPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

/// `x` is a scalar, or a vector of one dimension and several lanes.
Value roundLanes(TensorEvaluator &values, Value x) {
  Element rounded =
      values.compute(values.unpack(x), Index::lanes(values.b.wrap(x).lanes()));
  return values.pack(rounded, elementOf(x));
}

Value roundVector(TensorEvaluator &values, Value x) {
  Emitter &b = values.b;
  if (countOf(x) == 1)
    return vector::BroadcastOp::create(
        b, x.getType(),
        roundLanes(values,
                   vector::ExtractOp::create(b, x, Dims(rankOf(x), 0))));
  if (rankOf(x) == 1)
    return roundLanes(values, x);
  Value flat = vector::ShapeCastOp::create(
      b, VectorType::get(countOf(x), elementOf(x)), x);
  return vector::ShapeCastOp::create(b, cast<VectorType>(x.getType()),
                                     roundLanes(values, flat));
}

/// Flattens the tensor, rounds it, and restores its shape.
Value roundUnranked(TensorEvaluator &values, Value x) {
  Emitter &b = values.b;
  auto asWord = [&](Value index) {
    return b.wrap(index).cast<arith::IndexCastOp>(b.getI64Type());
  };
  Num rank = asWord(tensor::RankOp::create(b, x));
  Value sizes = values.empty(
      RankedTensorType::get(ShapedType::kDynamic, b.getIndexType()), rank);
  Nums found = b.loop(b.integer(0), rank, {b.integer(1), b.wrap(sizes)},
                      [&](Num dim, ArrayRef<Num> state) {
                        Value index = values.asIndex(dim),
                              size = tensor::DimOp::create(b, x, index);
                        return Nums{state[0] * asWord(size),
                                    b.wrap(tensor::InsertOp::create(
                                        b, size, state[1].value(), index))};
                      });
  Type row = RankedTensorType::get(ShapedType::kDynamic, elementOf(x));
  // Upstream lowers a reshape of an unranked operand to LLVM only if the result
  // is unranked too.
  Value length = tensor::CastOp::create(
      b, sizes.getType(),
      tensor::FromElementsOp::create(b, values.asIndex(found[0])));
  Value flat = tensor::CastOp::create(
      b, row, tensor::ReshapeOp::create(b, x.getType(), x, length));
  return tensor::ReshapeOp::create(b, x.getType(), values.map(flat, row),
                                   found[1].value());
}

struct RPToArithPass : impl::RPToArithPassBase<RPToArithPass> {
  LogicalResult lower(Operation *op) {
    if (auto format = dyn_cast<FormatOp>(op))
      replaceWithEmitted(op, [&](TensorEvaluator &values) {
        return Values{values.constant(format.getTable())};
      });
    else if (auto round = dyn_cast<RoundOp>(op);
             round && round.hasBlockFormat())
      return op->emitOpError(
          "has a block format, which is not elementwise; --rp-to-linalg takes "
          "it on a tensor of static shape");
    else if (isStochastic(op) && !getOperation()->isAncestor(
                                     SymbolTable::getNearestSymbolTable(op)))
      return op->emitOpError(
          "may be stochastic, and so needs --rp-to-arith to run on its module");
    else
      lowerRounding(cast<RoundingOpInterface>(op));
    return success();
  }

  void runOnOperation() override {
    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (isa<RoundingOpInterface, FormatOp>(op) && !lrp::isInKernel(op))
        ops.push_back(op);
    });
    for (Operation *op : ops)
      if (failed(lower(op)))
        return signalPassFailure();
  }
};

} // namespace

void lowerRounding(RoundingOpInterface op) {
  replaceWithEmitted(op, [&](TensorEvaluator &values) -> Values {
    Value x = op->getOperand(0);
    Type type = op->getResult(0).getType();
    if (!isa<TensorType>(type))
      return {isa<VectorType>(type) ? roundVector(values, x)
                                    : roundLanes(values, x)};
    if (auto round = dyn_cast<RoundOp>(*op); round && !round.getTerms().empty())
      return {values.map(round.getTerms(), type)};
    if (x.getType() != type)
      x = tensor::CastOp::create(values.b, type, x);
    return {isa<RankedTensorType>(type) ? values.map(x, type)
                                        : roundUnranked(values, x)};
  });
}

} // namespace rp
