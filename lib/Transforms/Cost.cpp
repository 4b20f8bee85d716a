#include "Dialect/RP/Precision.h"
#include "Transforms/KernelKinds.h"
#include "Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {
#define GEN_PASS_DEF_COSTPASS
#include "Transforms/Passes.h.inc"

namespace {

struct Cost {
  int64_t flops = 0, transcendentals = 0, bytes = 0;

  Cost &operator+=(const Cost &other) {
    flops += other.flops;
    transcendentals += other.transcendentals;
    bytes += other.bytes;
    return *this;
  }
  /// The arithmetic of `times` runs, which move nothing themselves.
  Cost repeated(int64_t times) const {
    return {flops * times, transcendentals * times, 0};
  }
};

bool isTranscendental(Operation *op) {
  return isa<AcosOp, AcoshOp, AsinOp, AsinhOp, AtanOp, Atan2Op, AtanhOp, CbrtOp,
             CoshOp, CosineOp, ErfOp, ErfcOp, ErfInvOp, ExpOp, Exp2Op, Expm1Op,
             LogOp, Log2Op, Log1pOp, LogisticOp, PowerOp, RsqrtOp, SineOp,
             SinhOp, SqrtOp, TanOp, TanhOp>(op);
}

int64_t bytesMoved(Operation *op) {
  int64_t read = 0, written = 0;
  for (Value operand : op->getOperands())
    read += totalBytes(typeOf(operand));
  for (Value result : op->getResults())
    written += totalBytes(typeOf(result));
  if (auto update = dyn_cast<DynamicUpdateSliceOp>(op))
    return 2 * totalBytes(typeOf(update.getUpdate()));
  return (isa<SliceOp, DynamicSliceOp, GatherOp>(op) ? written : read) +
         written;
}

/// How often the op runs a region of scalar ops.
int64_t runsOf(Operation *op, unsigned region) {
  int64_t input = countOf(op->getOperand(0));
  if (isa<AllReduceOp>(op))
    return llvm::sum_of(llvm::map_range(op->getOperands(), countOf));
  if (auto windowed = dyn_cast<ReduceWindowOp>(op); windowed && !isScan(op))
    return countOf(op->getResult(0)) * product(windowed.getWindowDimensions());
  if (auto pooled = dyn_cast<SelectAndScatterOp>(op))
    return countOf(pooled.getSource()) *
           (region == 0 ? product(pooled.getWindowDimensions()) - 1 : 1);
  if (auto sort = dyn_cast<SortOp>(op); sort && input > 0) {
    int64_t rank = rankOf(op->getOperand(0));
    return input *
           llvm::Log2_64_Ceil(shapeOf(op->getOperand(
               0))[(static_cast<int64_t>(sort.getDimension()) + rank) % rank]);
  }
  return isa<ScatterOp>(op) ? countOf(op->getOperands().back()) : input;
}

Cost annotate(Operation *op);

Cost annotate(Region &region) {
  Cost total;
  for (Operation &op : region.getOps())
    if (isa_and_present<RPDialect>(op.getDialect()) && !isa<ReturnOp>(op))
      total += annotate(&op);
  return total;
}

Cost costOf(Operation *op) {
  Cost cost;
  if (isa<func::FuncOp, WhileOp, IfOp, CaseOp>(op)) {
    for (Region &region : op->getRegions())
      cost += annotate(region);
    return cost;
  }
  if (isContraction(op)) {
    PrecisionPlan plan = PrecisionPlan::of(op);
    int64_t perProduct =
        (isComplex(plan.sumType) ? 8 : 2) + plan.accumulator.has_value();
    cost.flops = perProduct * std::ssize(plan.products()) *
                 countOf(op->getResult(0)) * MatrixSizes::of(op).depth;
  } else if (auto gemm = dyn_cast<GemmBiasOp>(op)) {
    Region separate;
    OpBuilder b(op->getContext());
    b.setInsertionPointToEnd(&separate.emplaceBlock());
    gemm.decompose(b);
    cost = annotate(separate).repeated(1);
  } else if (isPointwise(op) && !isa<CopyOp, BitcastConvertOp>(op)) {
    (isTranscendental(op) ? cost.transcendentals : cost.flops) =
        (isa<FmaOp>(op) ? 2 : 1) * countOf(op->getResult(0));
  }
  for (Region &region : op->getRegions())
    cost += annotate(region).repeated(
        isa<FusionOp>(op) ? 1 : runsOf(op, region.getRegionNumber()));
  cost.bytes = isa<ConstantOp>(op) ? 0 : bytesMoved(op);
  return cost;
}

Cost annotate(Operation *op) {
  Cost cost = costOf(op);
  Builder b(op);
  op->setDiscardableAttr(
      "rp.cost",
      b.getDictionaryAttr(
          {b.getNamedAttr("flops", b.getI64IntegerAttr(cost.flops)),
           b.getNamedAttr("transcendentals",
                          b.getI64IntegerAttr(cost.transcendentals)),
           b.getNamedAttr("bytes", b.getI64IntegerAttr(cost.bytes))}));
  return cost;
}

struct CostPass : impl::CostPassBase<CostPass> {
  void runOnOperation() override {
    if (failed(inlineCalls(getOperation())))
      return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>())
      annotate(function);
  }
};

} // namespace
} // namespace rp
