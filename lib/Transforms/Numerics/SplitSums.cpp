// --rp-split-sums: splits long sums into stages that depend only on shapes.

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/Order.h"
#include "rp/Transforms/Passes.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_SPLITSUMSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

LogicalResult replace(PatternRewriter &rewriter, Operation *op, Value value) {
  rewriter.replaceOp(op, value);
  return success();
}

/// Rewrites a complex contraction as four real ones, which the packed kernel
/// can run.
LogicalResult splitComplex(Operation *op, const ContractionPlan &plan,
                           PatternRewriter &rewriter) {
  ContractionPrecision ofParts = plan;
  ofParts.sumType = cast<ComplexType>(plan.sumType).getElementType();
  TensorBuilder b(op->getLoc(), rewriter);
  // A dot algorithm rounds the parts itself, so they are not converted first.
  auto widened = [&](Value x) {
    return plan.isPlain() ? b.convert(x, plan.sumType) : x;
  };
  Value lhs = widened(op->getOperand(0)), rhs = widened(op->getOperand(1));
  Value parts[] = {b.make<RealOp>(lhs), b.make<ImagOp>(lhs),
                   b.make<RealOp>(rhs), b.make<ImagOp>(rhs)};
  SmallVector<Value> products;
  for (auto [left, right] : {std::pair{0, 2}, {1, 3}, {0, 3}, {1, 2}}) {
    Operation *product =
        b.plainContraction(op, parts[left], parts[right], ofParts.sumType);
    if (getPlan(op))
      ContractionPlan::choose(product, ofParts).writeTo(product);
    else if (Attribute algorithm = op->getAttr(algorithmAttrName))
      product->setAttr(algorithmAttrName, algorithm);
    products.push_back(product->getResult(0));
  }
  Value real = b.make<SubtractOp>(products[0], products[1]);
  Value imaginary = b.make<AddOp>(products[2], products[3]);
  return replace(rewriter, op,
                 b.convert(b.make<ComplexOp>(real, imaginary),
                           elementOf(op->getResult(0))));
}

/// Rewrites a matrix times a vector as a product and a row reduction.
LogicalResult matrixVectorToReduction(Operation *op,
                                      const ContractionPlan &plan,
                                      PatternRewriter &rewriter) {
  MatrixSizes size = MatrixSizes::of(op);
  TensorBuilder b(op->getLoc(), rewriter);
  auto spread = [&](Value x, int64_t rows) {
    x = b.reshape(b.convert(x, plan.sumType), {size.batches, rows, size.depth});
    return b.broadcast(x, {size.batches, size.rows * size.columns, size.depth},
                       {0, 1, 2});
  };
  Value lhs = spread(op->getOperand(0), size.rows);
  Value products =
      b.make<MultiplyOp>(lhs, spread(op->getOperand(1), size.columns));
  Value sums =
      b.reduce(AddOp::getOperationName(), products,
               b.splat(scalarOf(plan.sumType), b.getZeroAttr(plan.sumType)), 2);
  Value result = op->getResult(0);
  return replace(
      rewriter, op,
      b.convert(b.reshape(sums, shapeOf(result)), elementOf(result)));
}

/// Carries out the methods that replace a contraction with other ops.
struct ExpandContraction : OpInterfaceRewritePattern<ContractionOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(ContractionOpInterface op,
                                PatternRewriter &rewriter) const override {
    ContractionPlan plan = ContractionPlan::of(op);
    if (plan.method == ContractionMethod::real_parts)
      return splitComplex(op, plan, rewriter);
    if (plan.method == ContractionMethod::reduction)
      return matrixVectorToReduction(op, plan, rewriter);
    return failure();
  }
};

/// Reduces in two stages where one would leave threads idle or stride through
/// memory. The stages depend on the shape alone, so the bits do not depend on
/// the number of threads.
LogicalResult splitReduction(ReduceOp op, PatternRewriter &rewriter) {
  constexpr int64_t leastElements = 1 << 15, enoughRows = 16, rowChunk = 4096,
                    columnChunk = 16;
  TypedAttr identity = getReorderableIdentity(op);
  Value x = op.getOperand(0), init = op.getOperand(1);
  Dims dims(op.getDimensions());
  if (!identity || dims.empty() || countOf(x) < leastElements)
    return failure();
  llvm::sort(dims);
  size_t lastRun = dims.size() - 1;
  while (lastRun > 0 && dims[lastRun - 1] + 1 == dims[lastRun])
    --lastRun;
  ArrayRef<int64_t> shape = shapeOf(x),
                    run = ArrayRef(dims).drop_front(lastRun);
  int64_t outer = product(shape.take_front(run.front())),
          length = product(pick(shape, run));
  int64_t inner = product(shape.drop_front(run.back() + 1));
  int64_t chunk = inner == 1 ? rowChunk : columnChunk;
  if (lastRun == 0 &&
      (length < 4 * chunk || (inner == 1 && outer >= enoughRows)))
    return failure();

  TensorBuilder b(op.getLoc(), rewriter);
  StringRef combiner = getSoleCombiner(op.getBody())->getName().getStringRef();
  x = b.convert(x, identity.getType());
  init = b.convert(init, identity.getType());
  Value neutral = b.splat(init.getType(), identity);
  auto finish = [&](Value total) {
    Value result = op.getResult(0);
    return replace(
        rewriter, op,
        b.convert(b.reshape(total, shapeOf(result)), elementOf(result)));
  };
  if (lastRun > 0) {
    Value partial = b.reduce(combiner, x, neutral, run);
    return finish(
        b.reduce(combiner, partial, init, ArrayRef(dims).take_front(lastRun)));
  }

  // Prefer a chunk that divides the length, so that no remainder is left.
  for (int64_t size = chunk; size < 2 * chunk; size += inner == 1 ? 16 : 1)
    if (length % size == 0) {
      chunk = size;
      break;
    }
  int64_t whole = length / chunk * chunk;
  x = b.reshape(x, {outer, length, inner});
  Value partial = b.reduce(
      combiner,
      b.reshape(b.slice(x, 1, 0, whole), {outer, whole / chunk, chunk, inner}),
      neutral, 2);
  if (whole < length) {
    Value rest =
        b.reshape(b.reduce(combiner, b.slice(x, 1, whole, length), neutral, 1),
                  {outer, 1, inner});
    partial = b.make<ConcatenateOp>(ValueRange{partial, rest}, 1);
  }
  return finish(b.reduce(combiner, partial, init, 1));
}

/// Whether combining with `init` any number of times is the same as once.
bool isIdempotent(Operation *combiner, Value init) {
  if (isa<MaximumOp, MinimumOp>(combiner))
    return true;
  Attribute known = getSplatElement(init);
  int neutral = isa<MultiplyOp>(combiner);
  if (auto real = dyn_cast_if_present<FloatAttr>(known))
    return real.getValueAsDouble() == neutral;
  return known && cast<IntegerAttr>(known).getValue() == neutral;
}

/// Scans short blocks, then their totals, and combines the two. That is linear
/// work which threads can share, and a sum's error grows with the logarithm of
/// its length.
LogicalResult splitScan(ReduceWindowOp op, PatternRewriter &rewriter) {
  Operation *combiner = getSoleCombiner(op.getBody());
  if (!isReorderableScan(op) || !isIdempotent(combiner, op.getOperand(1)) ||
      countOf(op.getResult(0)) == 0)
    return failure();
  auto [axis, length, isReversed] = *getCumulation(op);
  TensorBuilder b(op.getLoc(), rewriter);
  Value result = op.getResult(0), init = op.getOperand(1);
  Value x = b.convert(op.getOperand(0), getRunningType(op));
  if (runsInF32(op))
    init =
        b.splat(scalarOf(elementOf(x)),
                b.getFloatAttr(
                    elementOf(x),
                    cast<FloatAttr>(getSplatElement(init)).getValueAsDouble()));
  int64_t outer = product(shapeOf(x).take_front(axis)),
          inner = product(shapeOf(x).drop_front(axis + 1)),
          blocks = llvm::divideCeilSigned(length, scanBlock);
  auto inDirection = [&](Value lines) {
    return isReversed ? b.make<ReverseOp>(lines, int64_t{1}) : lines;
  };
  auto padded = [&](Value lines, int64_t low, int64_t high) {
    return b.make<PadOp>(lines, init, Dims{0, low, 0}, Dims{0, high, 0},
                         Dims(3, 0));
  };
  StringRef name = combiner->getName().getStringRef();

  x = padded(inDirection(b.reshape(x, {outer, length, inner})), 0,
             blocks * scanBlock - length);
  Value within = b.cumulate(
      name, b.reshape(x, {outer, blocks, scanBlock, inner}), init, 2);
  Value totals = b.reshape(b.slice(within, 2, scanBlock - 1, scanBlock),
                           {outer, blocks, inner});
  Value before = b.broadcast(b.cumulate(name, padded(totals, 1, -1), init, 1),
                             shapeOf(within), {0, 1, 3});
  Value all = b.OpBuilder::create(op.getLoc(), b.getStringAttr(name),
                                  {before, within}, within.getType())
                  ->getResult(0);
  all = inDirection(b.slice(b.reshape(all, shapeOf(x)), 1, 0, length));
  return replace(rewriter, op,
                 b.convert(b.reshape(all, shapeOf(result)), elementOf(result)));
}

struct SplitSumsPass : impl::SplitSumsPassBase<SplitSumsPass> {
  void runOnOperation() override { splitSums(getOperation()); }
};

} // namespace

void splitSums(ModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  patterns.add<ExpandContraction>(module.getContext())
      .add(splitReduction)
      .add(splitScan);
  // The summation order depends on whether a body is a single op, so copies in
  // bodies are removed first.
  CopyOp::getCanonicalizationPatterns(patterns, module.getContext());
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isContraction(op) || isa<ReduceOp, ReduceWindowOp>(op) ||
        isa_and_present<ReduceOp, ReduceWindowOp>(op->getParentOp()))
      ops.push_back(op);
  });
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps);
  // Each rewrite leaves shorter sums, so the rewriting terminates.
  (void)applyOpPatternsGreedily(ops, std::move(patterns), config);
}

} // namespace rp
