// --rp-check-sizes: finds what each op needs of its symbolic sizes.

#include "rp/Dialect/RP/Indexing.h"
#include "rp/Dialect/RP/Order.h"
#include "rp/Dialect/RP/Quantization.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_CHECKSIZESPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// Each `rule` adds the op's conditions, and returns what the op cannot do, or
/// an empty string.
class SizeRules {
public:
  explicit SizeRules(ModuleOp module) : sizes(module) {}

  LogicalResult check(Operation *op) {
    if (isa<ModuleOp>(op))
      return success();
    if (auto function = dyn_cast<FunctionOpInterface>(op))
      requireLimits(function.getArgumentTypes());
    if (isa<CallOpInterface, FunctionOpInterface, FusionOp>(op) ||
        !sizes.isUsedBy(op))
      return success();
    requireLimits(op->getResultTypes());
    StringRef refused =
        TypeSwitch<Operation *, StringRef>(op)
            .Case<ConcatenateOp, ConstantOp, ConvolutionOp, DequantizeOp,
                  DynamicSliceOp, DynamicUpdateSliceOp, GatherOp, PadOp,
                  QuantizeOp, ReduceOp, ReduceWindowOp, ScatterOp, SliceOp>(
                [&](auto typed) { return rule(typed); })
            .Case<DotOp, DotGeneralOp, GemmBiasOp>(
                [&](Operation *dot) { return ruleOfDot(dot); })
            .Case<PackOp, TopKOp, UnpackOp>(
                [&](Operation *) { return ruleOfLastDim(op); })
            .Case<BitcastConvertOp, BroadcastInDimOp, IotaOp, MapOp,
                  OptimizationBarrierOp, ReshapeOp, ReverseOp, RoundOp, SizeOp,
                  SortOp, TransposeOp>([](Operation *) { return ""; })
            .Default(StringRef(isPointwise(op) || isControlFlow(op) ||
                                       op->hasTrait<OpTrait::IsTerminator>()
                                   ? ""
                                   : "take a symbolic size"));
    if (!refused.empty())
      return op->emitOpError("cannot ") << refused;
    return success();
  }

private:
  AffineExpr of(int64_t number) const { return sizes.expressionOf(number); }

  void requireAtMost(int64_t part, int64_t whole) {
    sizes.require(of(whole) - of(part), 0);
  }

  /// Kernels assume that no symbolic dimension is 0.
  void requireLimits(TypeRange types) {
    for (Type type : types)
      if (sizes.isSymbolic(TypeRange(type)) && seen.insert(type).second)
        sizes.require(of(static_cast<int64_t>(
                          extentOf(cast<ShapedType>(type).getShape()))),
                      1, maxElements);
  }

  StringRef rule(ConstantOp op) {
    return op.getValue().isSplat() ? "" : "list a symbolic number of elements";
  }

  /// Without a stated shape, the op's type rule has taken stand-ins at face
  /// value. That is right only if it has multiplied or divided them.
  StringRef rule(SliceOp op) {
    for (auto [start, limit, step, whole, size] :
         llvm::zip(op.getStartIndices(), op.getLimitIndices(), op.getStrides(),
                   shapeOf(op.getOperand()), shapeOf(op))) {
      if (start == 0 && limit == whole && size * step == whole)
        continue;
      if (!op->hasAttr(shapeAttrName) &&
          sizes.isSymbolic({start, limit, step, whole, size}))
        return "cut a symbolic dimension into parts of a fixed size";
      sizes.require(of(start), 0);
      requireAtMost(limit, whole);
      sizes.require((of(limit) - of(start)).ceilDiv(of(step)) - of(size), 0, 0);
    }
    return "";
  }

  StringRef rule(PadOp op) {
    for (auto [low, high, interior, before, after] : llvm::zip(
             op.getEdgePaddingLow(), op.getEdgePaddingHigh(),
             op.getInteriorPadding(), shapeOf(op.getOperand()), shapeOf(op))) {
      if (low == 0 && high == 0 && interior == 0 && before == after)
        continue;
      if (sizes.isSymbolic(interior) ||
          (!op->hasAttr(shapeAttrName) &&
           sizes.isSymbolic({low, high, before, after})))
        return "fill a symbolic dimension up to whole groups";
      sizes.require(of(low) + of(before) + of(high) - of(after) +
                        (before ? of(before) - 1 : of(0)) * interior,
                    0, 0);
    }
    return "";
  }

  StringRef rule(ConcatenateOp op) {
    for (auto [dim, size] : llvm::enumerate(shapeOf(op))) {
      AffineExpr total = of(0);
      for (Value input : dim == op.getDimension() ? op.getInputs()
                                                  : op.getInputs().take_front())
        total = total + of(shapeOf(input)[dim]);
      total = simplifyAffineExpr(total - of(size), 0, sizes.list().size());
      if (!op->hasAttr(shapeAttrName) && total != of(0))
        return "add symbolic sizes without a stated shape";
      sizes.require(total, 0, 0);
    }
    return "";
  }

  StringRef requireFit(ArrayRef<int64_t> part, ArrayRef<int64_t> whole) {
    for (auto [size, room] : llvm::zip_equal(part, whole))
      requireAtMost(size, room);
    return "";
  }

  StringRef rule(DynamicSliceOp op) {
    return requireFit(shapeOf(op), shapeOf(op.getOperand()));
  }
  StringRef rule(DynamicUpdateSliceOp op) {
    return requireFit(shapeOf(op.getUpdate()), shapeOf(op));
  }
  StringRef rule(GatherOp op) {
    return requireFit(op.getSliceSizes(), shapeOf(op.getOperand()));
  }
  StringRef rule(ScatterOp op) {
    Indexing x(op.getScatterDimensionNumbers(), op.getInputs().front(),
               op.getScatterIndices());
    return requireFit(pick(shapeOf(op.getUpdates().front()), x.windowDims),
                      pick(shapeOf(x.operand), x.operandWindowDims()));
  }

  StringRef rule(ReduceOp op) {
    int64_t symbols = sizes.symbolsIn(
        product(pick(shapeOf(op.getOperand(0)), op.getDimensions())));
    if (symbols > 1 && runsInF32(op))
      return "add up a symbolic number of floats narrower than f32";
    if (isRoundedSum(op))
      sizes.require(of(symbols), 1, mostSymbolicTerms);
    return "";
  }

  StringRef rule(ReduceWindowOp op) {
    std::optional<Cumulation> scan = getCumulation(op);
    if (scan && sizes.isSymbolic(scan->length) && isExactScan(op))
      return "";
    for (auto [window, before, after] :
         llvm::zip(getWindow(op), shapeOf(op.getOperand(0)),
                   shapeOf(op.getResult(0))))
      if (!window.isTrivial() && sizes.isSymbolic({before, after, window.size}))
        return "slide a window along a symbolic dimension";
    return "";
  }

  StringRef rule(ConvolutionOp op) {
    ConvDimensionsAttr dims = op.getDimensionNumbers();
    bool hasOthers =
        sizes.isSymbolic(shapeOf(op.getRhs())) ||
        sizes.isSymbolic(
            pick(shapeOf(op.getLhs()), dims.getInput().drop_front())) ||
        sizes.isSymbolic(pick(shapeOf(op), dims.getOutput().drop_front()));
    return hasOthers || op.getBatchGroupCount() > 1
               ? "take a symbolic size other than its batch"
               : ruleOfDot(op);
  }

  StringRef ruleOfGroups(ArrayRef<int64_t> shape, ArrayRef<int64_t> groups) {
    for (auto [size, extent] : llvm::zip(shape, groups))
      if (sizes.isSymbolic({size, extent}) && size % extent != 0)
        return "cut a symbolic dimension into groups that share a scale";
    return "";
  }

  StringRef rule(QuantizeOp op) {
    return ruleOfGroups(shapeOf(op.getCodes()), op.getGroups());
  }
  StringRef rule(DequantizeOp op) {
    return ruleOfGroups(shapeOf(op.getCodes()), op.getGroups());
  }

  StringRef ruleOfDot(Operation *op) {
    if (isComplex(elementOf(op->getResult(0))))
      return "multiply complex tensors of a symbolic size";
    if (!hasScales(op))
      return "";
    for (unsigned side : {0, 1})
      if (Quantized x = Quantized::ofOperand(op, side);
          !ruleOfGroups(shapeOf(x.codes), x.groups).empty())
        return ruleOfGroups(shapeOf(x.codes), x.groups);
    if (multipliesBytes(op) && sizes.isSymbolic(MatrixSizes::of(op).depth))
      sizes.require(of(MatrixSizes::of(op).depth), 1, mostByteProducts);
    return "";
  }

  StringRef ruleOfLastDim(Operation *op) {
    return sizes.isSymbolic({shapeOf(op->getOperand(0)).back(),
                             shapeOf(op->getResult(0)).back()})
               ? "take a symbolic last dimension"
               : "";
  }

  Sizes sizes;
  DenseSet<Type> seen;
};

struct CheckSizesPass : impl::CheckSizesPassBase<CheckSizesPass> {
  void runOnOperation() override {
    if (failed(checkSizes(getOperation())))
      signalPassFailure();
  }
};

} // namespace

LogicalResult checkSizes(ModuleOp module) {
  if (Sizes(module).empty())
    return success();
  SizeRules rules(module);
  return failure(
      module.walk([&](Operation *op) { return WalkResult(rules.check(op)); })
          .wasInterrupted());
}

} // namespace rp
