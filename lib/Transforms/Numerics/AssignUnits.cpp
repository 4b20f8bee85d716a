// --rp-assign-units: chooses the tensor core unit that sums each contraction.

#include "BlockScaledUnit.h"
#include "ExpandPrecision.h"
#include "MovedCodes.h"
#include "ScaledContraction.h"
#include "SplitDepth.h"
#include "UnitOperands.h"

#include "mlir/IR/Iterators.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_ASSIGNUNITSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

using Pair = std::array<Format, 2>;

/// Splits the input features into runs of `featuresAtATime`, and makes the runs
/// the window's outermost dimension.
Value inRunsOfFeatures(ConvolutionOp op, int64_t featuresAtATime) {
  ConvDimensionsAttr dims = op.getDimensionNumbers();
  int64_t features = shapeOf(op.getRhs())[dims.getKernel()[0]],
          rank = rankOf(op),
          runs = llvm::divideCeilSigned(features, featuresAtATime);
  if (runs == 1 || MatrixSizes::of(op).depth == features)
    return op;
  TensorBuilder b(op);
  auto inRuns = [&](Value x, int64_t dim) {
    Dims shape(shapeOf(x));
    int64_t groups = shape[dim] / features;
    auto with = [&](ArrayRef<int64_t> sizes) {
      return joined(ArrayRef(shape).take_front(dim), sizes,
                    ArrayRef(shape).drop_front(dim + 1));
    };
    x = b.padWithZeros(b.reshape(x, with({groups, features})), dim + 1,
                       runs * featuresAtATime);
    x = b.reshape(x, with({groups, runs, featuresAtATime}));
    x = b.make<TransposeOp>(x, joined(dim + 1, otherDims(rank + 2, dim + 1)));
    return b.reshape(x, joined(runs, with({groups * featuresAtATime})));
  };
  auto withRuns = [](ArrayRef<int64_t> roles) {
    auto moved =
        llvm::map_to_vector(roles, [](int64_t dim) { return dim + 1; });
    moved.insert(moved.begin() + 2, 0);
    return moved;
  };
  op.getLhsMutable().assign(inRuns(op.getLhs(), dims.getInput()[1]));
  op.getRhsMutable().assign(inRuns(op.getRhs(), dims.getKernel()[0]));
  op.setDimensionNumbersAttr(ConvDimensionsAttr::get(
      b.getContext(), withRuns(dims.getInput()), withRuns(dims.getKernel()),
      withRuns(dims.getOutput())));
  for (StringAttr name :
       {op.getWindowStridesAttrName(), op.getLhsDilationAttrName(),
        op.getRhsDilationAttrName()})
    if (auto steps = op->getAttrOfType<DenseI64ArrayAttr>(name))
      op->setAttr(name, b.getDenseI64ArrayAttr(joined(1, steps)));
  if (DenseIntElementsAttr padding = op.getPaddingAttr())
    op.setPaddingAttr(DenseIntElementsAttr::get(
        RankedTensorType::get({rank - 1, 2}, b.getI64Type()),
        joined({0, 0}, Dims(padding.getValues<int64_t>()))));
  if (std::optional<ArrayRef<bool>> reversal = op.getWindowReversal()) {
    SmallVector<bool> flags{false};
    llvm::append_range(flags, *reversal);
    op.setWindowReversal(flags);
  }
  ShapedType type = typeOf(op);
  op->getResult(0).setType(type.clone(joined(1, type.getShape())));
  b.setInsertionPointAfter(op);
  return b.reshape(op, type.getShape());
}

/// Sums in f64, which is exact for integers of up to 16 bits and keeps NaNs.
Value sumExactly(Operation *plain) {
  TensorBuilder b(plain);
  for (OpOperand &operand : plain->getOpOperands().take_front(2))
    operand.set(b.convert(operand.get(), b.getF64Type()));
  Value sum = plain->getResult(0);
  sum.setType(typeOf(sum).clone(b.getF64Type()));
  b.setInsertionPointAfter(plain);
  return b.convert(sum, b.getF32Type());
}

class Assigner {
public:
  explicit Assigner(Operation *op)
      : op(op), core(getTensorCore(op).getValue()),
        plan(ContractionPrecision::of(op)) {}

  LogicalResult run() {
    op->removeAttr(accumulateAttrName);
    Pair types{
        plan.lhs.format.value_or(formatOfType(elementOf(op->getOperand(0)))),
        plan.rhs.format.value_or(formatOfType(elementOf(op->getOperand(1))))};
    auto isEmpty = [](Value x) { return llvm::is_contained(shapeOf(x), 0); };
    // No tensor core unit that rp models sums in f16 or f64.
    if (!plan.sumType.isF32() || plan.accumulator ||
        llvm::any_of(
            op->getOperands(),
            [&](Value x) { return isEmpty(x) || elementOf(x).isF64(); }) ||
        isEmpty(op->getResult(0)))
      return success();
    if (isa<ConvolutionOp>(op) && failed(requireStatic(op, "a tensor core")))
      return failure();
    // An algorithm that names f32 asks for true f32, and not tf32.
    core.keepsF32 |= plan.lhs.format && plan.lhs.format->name == "f32";
    Pair formats = types;
    for (int side : {0, 1}) {
      traced[side] = UnitOperand::trace(op->getOpOperand(side), types[side]);
      if (traced[side])
        formats[side] = traced[side]->format;
    }
    bool isExact = formats[0].integers && formats[1].integers,
         scalesSums = plan.depth == 1 && (isExact || has(formats));
    if (plan.depth > 1)
      return runInPieces(types);
    if (traced[0] && traced[1])
      if (Value sum = buildInBlockScaledUnit(op, *traced[0], *traced[1], core))
        return replace(sum);
    if (scalesSums)
      return replace(buildScaled([&](Operation *plain) {
        // A sum of several blocks is split between them.
        if (MatrixSizes::of(plain).depth < MatrixSizes::of(op).depth)
          core.split.reset();
        return isExact ? sumExactly(plain) : assign(plain, formats);
      }));
    // A weight-only kernel dequantizes the scaled operand, and multiplies in
    // the other operand's format.
    for (int side : {0, 1})
      if (Pair wide{formats[1 - side], formats[1 - side]};
          isScaled(side) && !isScaled(1 - side) && wide[0].bits() >= 16 &&
          has(wide))
        return runUnscaled(wide);
    if (traced[0] && traced[1] && !isConverted(0) && !isConverted(1) &&
        !core.widens)
      return refuse(formats);
    return runInTypes(types);
  }

private:
  bool isScaled(int side) const {
    return traced[side] && traced[side]->values.scales;
  }
  bool isConverted(int side) const {
    return traced[side] && traced[side]->isConverted;
  }

  /// The formats as a unit reads them: on most devices, f32 becomes tf32.
  Pair asTaken(Pair formats) const {
    for (Format &format : formats)
      if (format.name == "f32")
        format = core.formatForF32();
    return formats;
  }

  bool isKept(const Pair &formats) const {
    return core.keepsF32 &&
           (formats[0].name == "f32" || formats[1].name == "f32");
  }

  bool has(const Pair &formats) const {
    Pair taken = asTaken(formats);
    return !isKept(formats) && core.unitFor(taken[0], taken[1]);
  }

  /// Reports that the device has no unit for these formats. The message also
  /// gives each format's name as the user wrote it.
  LogicalResult refuse(Pair formats) const {
    for (auto [format, taken, operand] :
         llvm::zip_equal(formats, asTaken(formats), traced)) {
      auto maker = dyn_cast_if_present<QuantizeOp>(
          operand ? findMakerOfCodes(operand->values.codes) : nullptr);
      if (maker && maker.getFormatAttr() && operand->format == format)
        format.name = maker.getStaticFormat()->name;
      if (format.name != taken.name)
        format.name += " (" + taken.name + ")";
    }
    return emitError(op->getLoc(), core.describeLack(formats[0], formats[1]));
  }

  /// With `widen`, fp8 runs as f16 or in the other operand's format, and any
  /// other unsupported pair runs as f32.
  LogicalResult runInTypes(const Pair &types) {
    if (has(types))
      return runUnscaled(types);
    if (!core.widens)
      return isKept(types) ? success() : refuse(types);
    auto [narrow, wide] = std::ranges::minmax(types, {}, &Format::bits);
    Format single = Format::ofType(APFloat::IEEEsingle());
    for (const Format &format :
         {wide.bits() <= 8     ? Format::ofType(APFloat::IEEEhalf())
          : narrow.bits() <= 8 ? wide
                               : single,
          single})
      if (has({format, format}) && !plan.lhs.format)
        return runUnscaled({format, format});
    return success();
  }

  LogicalResult runUnscaled(const Pair &formats) {
    return replace(
        assign(TensorBuilder(op).plainContraction(
                   op, op->getOperand(0), op->getOperand(1), plan.sumType),
               formats));
  }

  LogicalResult runInPieces(const Pair &pieces) {
    if (!has(pieces))
      return core.widens || isKept(pieces) ? success() : refuse(pieces);
    if (failed(requireStatic(op, "a split into pieces")))
      return failure();
    return replace(expandPrecision(
        op, [&](Operation *plain) { return assign(plain, pieces); }));
  }

  Value buildScaled(function_ref<Value(Operation *)> finish) {
    auto valuesOf = [&](int side) {
      return traced[side] ? traced[side]->values
                          : Quantized{op->getOperand(side)};
    };
    Quantized lhs = valuesOf(0), rhs = valuesOf(1);
    return lhs.scales || rhs.scales
               ? buildScaledContraction(op, lhs, rhs, finish,
                                        core.split.value_or(1))
               : finish(TensorBuilder(op).plainContraction(
                     op, lhs.codes, rhs.codes, plan.sumType));
  }

  Value assign(Operation *plain, const Pair &formats) const {
    Pair taken = asTaken(formats);
    plain->setAttr(accumulateAttrName,
                   TensorCoreAttr::get(op->getContext(), core.str(),
                                       taken[0].str(), taken[1].str()));
    auto convolution = dyn_cast<ConvolutionOp>(plain);
    return convolution
               ? inRunsOfFeatures(convolution, core.features.value_or(
                                                   TensorCore::usualFeatures))
               : plain->getResult(0);
  }

  LogicalResult replace(Value sum) {
    Value result = op->getResult(0);
    result.replaceAllUsesWith(
        TensorBuilder(op).convert(sum, elementOf(result)));
    op->erase();
    return success();
  }

  Operation *op;
  TensorCore core;
  ContractionPrecision plan;
  std::optional<UnitOperand> traced[2];
};

LogicalResult assignUnits(ModuleOp module) {
  auto findAll = [&] {
    SmallVector<Operation *> ops;
    module.walk([&](Operation *op) {
      if ((isContraction(op) || isa<GemmBiasOp>(op)) &&
          (awaitsUnit(op) || getSplit(op) > 1))
        ops.push_back(op);
    });
    return ops;
  };
  if (findAll().empty())
    return success();
  dissolveFusions(module);
  if (failed(quantizeAll(module)))
    return failure();
  Sizes sizes(module);
  for (Operation *op : findAll()) {
    if (getSplit(op) > 1 && failed(requireStatic(op, "the option 'split'")))
      return failure();
    if (getSplit(op) > 1 && sizes.isSymbolic(MatrixSizes::of(op).depth))
      return op->emitOpError("cannot split a sum of a symbolic length");
    if (!awaitsUnit(op))
      continue;
    // The device decides whether the codes are summed.
    if (hasScales(op)) {
      dequantizeOperands(op);
      setMark(op, mark::takesCodes);
    }
    if (failed(Assigner(op).run()))
      return failure();
  }
  splitDepths(module);
  // Erase the dequantized values that the units do not read.
  module.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa_and_present<RPDialect>(op->getDialect()) && isOpTriviallyDead(op))
      op->erase();
  });
  return success();
}

/// Carries out `mark::resumes`.
void resumeSums(ModuleOp module) {
  module.walk([](AddOp op) {
    Operation *dot = op->getOperand(0).getDefiningOp();
    if (!op->removeDiscardableAttr(mark::resumes) || !dot ||
        !dot->hasOneUse() || dot->getNumOperands() != 2 || !canResume(dot))
      return;
    dot->moveBefore(op);
    dot->insertOperands(2, op->getOperand(1));
    op.replaceAllUsesWith(dot);
    op.erase();
  });
}

struct AssignUnitsPass : impl::AssignUnitsPassBase<AssignUnitsPass> {
  void runOnOperation() override {
    if (failed(assignUnits(getOperation())))
      return signalPassFailure();
    resumeSums(getOperation());
  }
};

} // namespace
} // namespace rp
