// --rp-tile-attention: gives an attention's operands to a tiled kernel.

#include "../MovedCodes.h"
#include "../UnitOperands.h"
#include "TileLoop.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Emit/Emitter.h"
#include "rp/Sites/Attention.h"
#include "rp/Sites/Recipes.h"
#include "rp/Sites/Sites.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_TILEATTENTIONPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

bool isFp8(const std::optional<Format> &format) {
  return format && format->isFloat() && format->bits() == 8;
}

/// Whether one scale serves all the keys of a query. It then follows from the
/// largest weight, which in a kernel is always 1.
bool scalesWholeRows(const Format &format) {
  return (format.scaling == Scaling::Tensor ||
          format.scaling == Scaling::Row) &&
         !format.scale.hasZeroPoint && !format.scale.hasOffset;
}

class AttentionTiler {
public:
  AttentionTiler(Attention attention, const AttentionKernel &given,
                 Sizes &sizes)
      : attention(std::move(attention)), given(given), sizes(sizes),
        b(this->attention.result.value.getDefiningOp()),
        real(realTypeFor(elementOf(this->attention.result.value))) {}

  LogicalResult run() {
    using enum ScoreAxis;
    const auto &[result, digits] = attention.result;
    heads = {digits.extentOf(Heads), digits.extentOf(Groups)};
    in = {.queries = perHead(attention.queries, Rows),
          .keys = perHead(attention.keys, Columns),
          .values = perHead(attention.values, Columns),
          .scale = b.splat(scalarOf(real), b.getFloatAttr(real, 1)),
          .cap = nullptr,
          .bias = nullptr,
          .keeps = nullptr,
          .scoresDot = attention.scoresDot,
          .valuesDot = attention.valuesDot,
          .swapsScores = attention.swapsScores,
          .swapsValues = attention.swapsValues,
          .weightType = elementOf(attention.values.value),
          .weightFormat = attention.weightFormat,
          .valueScale = nullptr};
    for (const Attention::Step &step : attention.steps)
      add(step);
    std::optional<UnitOperand> codes = traceValues();
    bool hasFp8Values = codes && isFp8(codes->format);
    if (given.preset == AttentionKernel::Flash3 && hasFp8Values &&
        (!in.weightFormat || in.weightFormat->bits() > 8))
      in.weightFormat = codes->format;
    kernel = given.resolve(shapeOf(in.queries)[3],
                           hasFp8Values && isFp8(in.weightFormat));
    if (failed(scaleWeights()) || failed(fitWeightScale()) ||
        failed(checkAccumulators()))
      return failure();
    if (codes && in.weightFormat)
      in.weightType = real;
    if (codes && in.weightFormat && !in.weightFormat->isBlock())
      takeValuesApart(*codes);
    planPromotion(codes);
    Value tiled = buildTileLoops(b, sizes, in, kernel);
    Value(result).replaceAllUsesWith(b.convert(
        rearrange(b, tiled, shapeOf(result), digits, {Heads, Groups, Rows}),
        elementOf(result)));
    return success();
  }

private:
  LogicalResult refuse(const Twine &why) const {
    return emitError(originLocOf(attention.valuesDot),
                     "the attention kernel '" + given.str() + "' " + why);
  }

  Value perHead(const Attention::Laid &x, ScoreAxis tokens) {
    Value own = arrange(b, x.value, x.digits,
                        {ScoreAxis::Heads, ScoreAxis::Groups, tokens});
    Dims shape = joined(heads, shapeOf(own).drop_front(2));
    return shapeOf(own) == ArrayRef(shape)
               ? own
               : b.broadcast(own, shape, sequence(4));
  }

  /// A step's operand as a scalar, or as [heads, groups, queries, keys].
  Value scalarOfStep(Value x) {
    while (countOf(x) > 1 && !getSplatElement(x))
      x = x.getDefiningOp()->getOperand(0);
    if (Attribute element = getSplatElement(x))
      x = b.splat(scalarOf(elementOf(x)), element);
    return b.convert(b.reshape(x, {}), real);
  }
  Value matrixOfStep(Value x, const Digits &digits) {
    using enum ScoreAxis;
    if (countOf(x) == 1)
      return b.broadcast(b.reshape(x, {}), scoreShape(), {});
    return b.reshape(arrange(b, x, digits, {Heads, Groups, Rows, Columns}),
                     scoreShape());
  }
  Dims scoreShape() const {
    return joined(shapeOf(in.queries).drop_back(), shapeOf(in.keys)[2]);
  }

  void add(const Attention::Step &step) {
    using Step = Attention::Step;
    if (step.kind == Step::Tanh) {
      in.cap = b.real(in.scale, 1);
      return;
    }
    if (step.kind == Step::Multiply || step.kind == Step::Divide) {
      Value factor = scalarOfStep(step.operand);
      for (Value *x : {in.cap ? &in.cap : &in.scale, &in.bias}) {
        if (!*x)
          continue;
        Value each = b.broadcast(factor, shapeOf(*x), {});
        *x = step.kind == Step::Divide ? b.make<DivideOp>(*x, each)
                                       : b.make<MultiplyOp>(*x, each);
      }
      return;
    }
    if (!in.bias)
      in.bias = b.splat(RankedTensorType::get(scoreShape(), real),
                        b.getZeroAttr(real));
    Value operand = b.convert(matrixOfStep(step.operand, step.digits), real),
          &bias = in.bias;
    if (step.kind == Step::AtLeast) {
      bias = b.make<MaximumOp>(bias, operand);
    } else if (step.kind == Step::Add) {
      bias = b.make<AddOp>(bias, operand);
    } else if (step.kind == Step::Subtract) {
      bias = b.make<SubtractOp>(bias, operand);
    } else {
      Value keeps = matrixOfStep(step.condition, step.digits);
      if (step.kind == Step::Drop)
        keeps = b.make<NotOp>(keeps);
      bias = b.make<SelectOp>(keeps, bias, operand);
      in.keeps = in.keeps ? b.make<AndOp>(in.keeps, keeps) : keeps;
    }
  }

  /// The values' codes and scales in the kernel's layout, if they have a
  /// format.
  std::optional<UnitOperand> traceValues() {
    Value weights =
        b.splat(RankedTensorType::get(scoreShape(), elementOf(in.values)),
                b.getZeroAttr(elementOf(in.values)));
    auto probe = DotGeneralOp::create(
        b, weights, in.values,
        DotDimensionsAttr::get(b.getContext(), sequence(2), sequence(2), 3, 2));
    std::optional<UnitOperand> found = UnitOperand::trace(
        probe->getOpOperand(1), formatOfType(elementOf(in.values)));
    probe.erase();
    if (Type type = elementOf(in.values); !found && bitsOf(type) <= 8)
      return UnitOperand{{in.values}, formatOfType(type)};
    return found;
  }

  /// A kernel cannot know a scale that spans its tiles, so it uses a fixed one.
  /// The sum of the weights has that scale too, which therefore cancels.
  LogicalResult scaleWeights() {
    in.weightScale = kernel.weightScale.value_or(1);
    if (!in.weightFormat || !in.weightFormat->isBlock())
      return success();
    const Format format = *in.weightFormat;
    if (!scalesWholeRows(format)) {
      bool fitsTile = format.blockSize() > 0 && format.scale.across == 1 &&
                      kernel.keys.value_or(1) % format.blockSize() == 0;
      return fitsTile ? success()
                      : refuse("cannot round its weights to '" + format.str() +
                               "': each scale must serve all of a query's keys "
                               "without a zero point, or a block that divides "
                               "the keys of a tile");
    }
    double amax = std::max(format.scale.amax.value_or(1), 1.0),
           scale = format.scale.top.value_or(format.largest()) / amax;
    if (!kernel.weightScale)
      in.weightScale = format.scale.isCeiled
                           ? std::exp2(std::floor(std::log2(scale)))
                           : scale;
    in.weightFormat = format.element();
    return success();
  }

  /// The largest weight is the scale itself, so the format must hold that.
  LogicalResult fitWeightScale() {
    const Format format = in.weightFormat.value_or(formatOfType(in.weightType));
    if (!kernel.weightScale || format.isBlock() ||
        in.weightScale <= format.largest())
      return success();
    if (given.weightScale)
      return refuse("has a weight_scale that is too large for its weights' "
                    "format, '" +
                    format.str() + "'");
    in.weightScale = std::exp2(std::floor(std::log2(format.largest())));
    return success();
  }

  LogicalResult checkAccumulators() const {
    FormatAttr format = getAccumulator(attention.valuesDot);
    return format && format.getValue().isStochastic()
               ? refuse(
                     "cannot carry its output in the stochastic accumulator '" +
                     format.getValue().str() + "'")
               : success();
  }

  /// If the values' scales are the same for all keys, the running sums are sums
  /// of codes, and the scales are applied once, at the end.
  void takeValuesApart(const UnitOperand &codes) {
    const Quantized &x = codes.values;
    if (!x.scales || x.shifts || x.groups[2] < shapeOf(x.codes)[2])
      return;
    Quantized ofResult = x;
    Dims shape(shapeOf(x.codes));
    shape[2] = ofResult.groups[2] = 1;
    ofResult.codes =
        b.splat(RankedTensorType::get(shape, real), b.getZeroAttr(real));
    shape[2] = shapeOf(in.queries)[2];
    in.valueScale = b.broadcast(b.convert(ofResult.spread(b, x.scales), real),
                                shape, sequence(4));
    in.values = b.convert(x.codes, real);
    // This rounding changes no value, and tells a tensor core the format.
    if (!widens(in.values.getDefiningOp()) ||
        formatOfType(elementOf(x.codes)).name != codes.format.name)
      in.values = b.round(in.values, codes.format);
  }

  /// A unit that promotes less often than once a tile keeps its running sums
  /// from tile to tile.
  void planPromotion(const std::optional<UnitOperand> &codes) {
    TensorCoreAttr given = getTensorCore(in.valuesDot);
    if (!given)
      return;
    TensorCore core = given.getValue();
    std::optional<Unit> unit =
        codes && in.weightFormat
            ? core.unitFor(in.weightFormat->element(), codes->format)
            : std::nullopt;
    int64_t tiles = (unit ? unit->promote : core.promote.value_or(0)) /
                    kernel.keys.value_or(1);
    if (tiles < 2)
      return;
    in.promotion = tiles;
    core.promote = 0;
    in.valuesDot->setAttr(accumulateAttrName,
                          TensorCoreAttr::get(b.getContext(), core));
  }

  Attention attention;
  AttentionKernel given;
  Sizes &sizes;
  TensorBuilder b;
  FloatType real;
  AttentionKernel kernel;
  Dims heads;
  KernelInputs in;
};

LogicalResult tile(Operation *op, const AttentionKernel &kernel, Sizes &sizes) {
  op->removeDiscardableAttr(kernelAttrName);
  if (countOf(op->getResult(0)) == 0 || MatrixSizes::of(op).depth == 0)
    return success();
  llvm::Expected<Attention> attention = Attention::of(op);
  if (!attention)
    return emitError(originLocOf(op), llvm::toString(attention.takeError()));
  // The kernel's own dots take the codes again.
  for (Operation *dot : {attention->scoresDot, op})
    if (hasScales(dot)) {
      dequantizeOperands(dot);
      setMark(dot, mark::takesCodes);
      return tile(op, kernel, sizes);
    }
  return AttentionTiler(std::move(*attention), kernel, sizes).run();
}

struct TileAttentionPass : impl::TileAttentionPassBase<TileAttentionPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(markAll(getOperation())) || failed(tileAll(getOperation())))
      signalPassFailure();
  }

  LogicalResult markAll(ModuleOp module) {
    Recipe recipe;
    if (failed(report(&getContext(), recipe.addDefaultKernel(kernel))))
      return failure();
    if (recipe.rules.empty())
      return success();
    FailureOr<RecipePlan> plan = failed(inlineCalls(module))
                                     ? FailureOr<RecipePlan>()
                                     : RecipePlan::make(module, recipe);
    if (succeeded(plan))
      plan->apply();
    return plan;
  }

  static LogicalResult tileAll(ModuleOp module) {
    auto findAll = [&] {
      SmallVector<std::pair<Operation *, AttentionKernel>> all;
      module.walk([&](Operation *op) {
        if (std::optional<AttentionKernel> own = getKernel(op))
          all.emplace_back(op, *own);
      });
      return all;
    };
    if (findAll().empty())
      return success();
    // A rounding's groups depend on the dot that reads it.
    dissolveFusions(module);
    if (failed(quantizeAll(module)))
      return failure();
    Sizes sizes(module);
    for (const auto &[op, own] : findAll())
      if (failed(tile(op, own, sizes)))
        return failure();
    eraseUnused(*module.getBody());
    return success();
  }
};

} // namespace
} // namespace rp
