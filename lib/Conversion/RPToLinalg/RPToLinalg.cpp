// --rp-to-linalg: chooses the upstream ops that each `rp` op becomes.

#include "TensorEvaluator.h"

#include "rp/Codegen/Elements/Pointwise.h"
#include "rp/Conversion/Passes.h"
#include "rp/Dialect/LRP/LRPOps.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/Order.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/Passes.h"

#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "rp/Transforms/Rewrites.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_RPTOLINALGPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

/// Moves the body of `from` to `to`, where it ends in `scf.yield`.
void moveBody(Region &from, Region &to) {
  to.takeBody(from);
  Operation *end = to.front().getTerminator();
  OpBuilder b(end);
  scf::YieldOp::create(b, end->getLoc(), end->getOperands());
  end->erase();
}

/// Only moves the regions. Their ops are lowered later.
void lowerControlFlow(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  auto scalarOf = [&](Value tensor) -> Value {
    return tensor::ExtractOp::create(b, tensor, ValueRange());
  };
  TypeRange types = op->getResultTypes();
  Operation *lowered = nullptr;
  if (auto loop = dyn_cast<WhileOp>(op)) {
    auto result = scf::WhileOp::create(b, types, loop.getInputs());
    moveBody(loop.getBody(), result.getAfter());
    result.getBefore().takeBody(loop.getCond());
    Operation *end = result.getBeforeBody()->getTerminator();
    b.setInsertionPoint(end);
    scf::ConditionOp::create(b, scalarOf(end->getOperand(0)),
                             result.getBeforeArguments());
    end->erase();
    lowered = result;
  } else if (auto branch = dyn_cast<IfOp>(op)) {
    lowered = scf::IfOp::create(b, types, scalarOf(branch.getPred()),
                                /*addThenBlock=*/false, /*addElseBlock=*/false);
    for (auto [from, to] : llvm::zip(op->getRegions(), lowered->getRegions()))
      moveBody(from, to);
  } else {
    Value index = arith::IndexCastOp::create(
        b, b.getIndexType(), scalarOf(cast<CaseOp>(op).getIndex()));
    unsigned cases = op->getNumRegions() - 1;
    auto result =
        scf::IndexSwitchOp::create(b, types, index, sequence(cases), cases);
    for (auto [from, to] : llvm::zip(op->getRegions(), result.getCaseRegions()))
      moveBody(from, to);
    moveBody(op->getRegions().back(), result.getDefaultRegion());
    lowered = result;
  }
  op->replaceAllUsesWith(lowered);
  op->erase();
}

/// Lowers a view whose operand dimension i is result dimension `dims[i]`. A
/// broadcast dimension of size 1 is read at index 0.
Values lowerAsMap(TensorEvaluator &values, ArrayRef<int64_t> dims) {
  Emitter &b = values.b;
  Value operand = values.op->getOperand(0), result = values.op->getResult(0);
  SmallVector<AffineExpr> place;
  for (auto [dim, size] : llvm::zip(dims, shapeOf(operand)))
    place.push_back(size == shapeOf(result)[dim] ? b.getAffineDimExpr(dim)
                                                 : b.getAffineConstantExpr(0));
  return values.generate(
      result.getType(), {},
      [](ArrayRef<Num>, ArrayRef<Element> in) { return Elements(in); }, operand,
      AffineMap::get(rankOf(result), 0, place, b.getContext()));
}

Values lowerSlice(TensorEvaluator &values, SliceOp op) {
  auto listed = [&](ArrayRef<int64_t> list) {
    return getAsIndexOpFoldResult(op.getContext(), list);
  };
  return {tensor::ExtractSliceOp::create(
      values.b, op.getType(), op.getOperand(), listed(op.getStartIndices()),
      listed(shapeOf(op)), listed(op.getStrides()))};
}

Values lowerOnTensors(TensorEvaluator &values) {
  Operation *op = values.op;
  if (isa<OptimizationBarrierOp>(op))
    return op->getOperands();
  if (isStatic(op) && countOf(op->getResult(0)) == 0)
    return llvm::map_to_vector<2>(
        op->getResultTypes(), [&](Type type) { return values.empty(type); });
  if (isPointwise(op))
    return {values.map(op->getOperands(), op->getResult(0).getType())};
  return TypeSwitch<Operation *, Values>(op)
      .Case([&](ConstantOp op) {
        return Values{values.constant(cast<DenseElementsAttr>(op.getValue()))};
      })
      .Case([&](FormatOp op) { return Values{values.constant(op.getTable())}; })
      .Case([&](BroadcastInDimOp op) {
        return lowerAsMap(values, op.getBroadcastDimensions());
      })
      .Case([&](TransposeOp op) {
        return lowerAsMap(values, invertPermutationVector(op.getPermutation()));
      })
      .Case([&](SliceOp op) { return lowerSlice(values, op); })
      .Case([&](ContractionOpInterface) { return lowerContraction(values); })
      .Case([&](DynamicUpdateSliceOp op) { return lowerUpdate(values, op); })
      .Case([&](ScatterOp op) { return lowerScatter(values, op); })
      .Case([&](SelectAndScatterOp op) {
        return lowerSelectAndScatter(values, op);
      })
      .Case([&](ReduceWindowOp op) {
        return isScan(op) ? lowerScan(values, op) : values.evaluate();
      })
      .Case<SortOp, TopKOp>([&](Operation *) { return lowerSort(values); })
      .Default([&](Operation *) { return values.evaluate(); });
}

LogicalResult verifyLowerable(Operation *op) {
  if (!Evaluator::supports(op) && !hasElementRule(op) &&
      !isa<ContractionOpInterface, DynamicUpdateSliceOp, ScatterOp,
           SelectAndScatterOp, SortOp, TopKOp>(op))
    return op->emitOpError("has no counterpart in upstream's dialects");
  WalkResult walked = op->walk([&](Operation *inner) {
    return WalkResult(inner == op || isa<ReturnOp>(inner)
                          ? success()
                          : Evaluator::verifySupported(inner));
  });
  return failure(walked.wasInterrupted());
}

LogicalResult lower(Operation *op) {
  if (isa<WhileOp, IfOp, CaseOp>(op))
    lowerControlFlow(op);
  else if (auto rounding = dyn_cast<RoundingOpInterface>(op))
    lowerRounding(rounding);
  else if (succeeded(verifyLowerable(op)))
    replaceWithEmitted(op, lowerOnTensors);
  else
    return failure();
  return success();
}

struct RPToLinalgPass : impl::RPToLinalgPassBase<RPToLinalgPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requireNoSizes(module, "linalg")) ||
        failed(inlineIntoKernels(module)))
      return signalPassFailure();
    dropRequirements(module);
    dissolveFusions(module);
    OpPassManager numerics(ModuleOp::getOperationName());
    addNumericsPasses(numerics, /*seed=*/0);
    addPlanningPasses(numerics, /*kernelsTakeScales=*/false);
    numerics.addPass(createSplitSumsPass());
    if (failed(runPipeline(numerics, module)))
      return signalPassFailure();

    SmallVector<Operation *> ops;
    module.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa_and_present<RPDialect>(op->getDialect()) && !isa<ReturnOp>(op) &&
          !lrp::isInKernel(op))
        ops.push_back(op);
    });
    for (Operation *op : ops)
      if (failed(lower(op)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace rp
