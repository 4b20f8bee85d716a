// --rp-cost: the flops, transcendentals and bytes of each op.

#include "../Common/Calls.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/Passes.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_COSTPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

struct Cost {
  int64_t flops = 0, transcendentals = 0, bytes = 0;

  Cost &operator+=(const Cost &other) {
    flops += other.flops;
    transcendentals += other.transcendentals;
    bytes += other.bytes;
    return *this;
  }
  /// The arithmetic cost of `times` runs, without any memory traffic.
  Cost repeated(int64_t times) const {
    return {flops * times, transcendentals * times, 0};
  }
};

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

class Annotator {
public:
  explicit Annotator(const CallGraph &calls) : calls(calls) {}

  /// A function must be annotated after its callees.
  Cost annotate(Operation *op) {
    bool isOurs = isa_and_present<RPDialect>(op->getDialect());
    if (isa<ReturnOp>(op))
      return {};
    Cost cost =
        isOurs && !isControlFlow(op) ? costOfKernel(op) : costWithin(op);
    if (isa<func::FuncOp>(op))
      functions[op] = cost;
    if (isOurs || isa<func::FuncOp, func::CallOp>(op)) {
      Builder b(op);
      op->setDiscardableAttr(
          "rp.cost",
          b.getDictionaryAttr(
              {b.getNamedAttr("flops", b.getI64IntegerAttr(cost.flops)),
               b.getNamedAttr("transcendentals",
                              b.getI64IntegerAttr(cost.transcendentals)),
               b.getNamedAttr("bytes", b.getI64IntegerAttr(cost.bytes))}));
    }
    return cost;
  }

private:
  Cost annotate(Region &region) {
    Cost total;
    for (Operation &op : region.getOps())
      total += annotate(&op);
    return total;
  }

  Cost costWithin(Operation *op) {
    auto call = dyn_cast<func::CallOp>(op);
    Cost cost = call ? functions.lookup(calls.calleeOf(call)) : Cost();
    for (Region &region : op->getRegions())
      cost += annotate(region);
    return cost;
  }

  Cost costOfKernel(Operation *op) {
    Cost cost;
    if (isContraction(op)) {
      ContractionPrecision plan = ContractionPrecision::of(op);
      int64_t perProduct =
          (isComplex(plan.sumType) ? 8 : 2) + (plan.accumulator || plan.unit);
      cost.flops = perProduct * std::ssize(plan.products()) *
                   countOf(op->getResult(0)) * MatrixSizes::of(op).depth;
    } else if (isa<AttentionOp, GemmBiasOp>(op)) {
      Region separate;
      OpBuilder b(op->getContext());
      b.setInsertionPointToEnd(&separate.emplaceBlock());
      TypeSwitch<Operation *>(op).Case<AttentionOp, GemmBiasOp>(
          [&](auto whole) { whole.decompose(b); });
      cost = annotate(separate).repeated(1);
    } else if (isPointwise(op) && !isa<CopyOp, BitcastConvertOp>(op)) {
      (op->hasTrait<trait::Transcendental>() ? cost.transcendentals
                                             : cost.flops) =
          (isa<FmaOp>(op) ? 2 : 1) * countOf(op->getResult(0));
    }
    auto scalar = dyn_cast<ScalarRegionOpInterface>(op);
    for (Region &region : op->getRegions())
      cost += annotate(region).repeated(
          scalar ? scalar.countRuns(region.getRegionNumber()) : 1);
    cost.bytes = isa<ConstantOp>(op) ? 0 : bytesMoved(op);
    return cost;
  }

  const CallGraph &calls;
  DenseMap<Operation *, Cost> functions;
};

struct CostPass : impl::CostPassBase<CostPass> {
  void runOnOperation() override {
    CallGraph calls(getOperation());
    if (failed(requireAllStatic(getOperation(), "a cost")) ||
        failed(calls.addAll()))
      return signalPassFailure();
    Annotator annotator(calls);
    for (func::FuncOp function : calls.functions())
      annotator.annotate(function);
  }
};

} // namespace
} // namespace rp
