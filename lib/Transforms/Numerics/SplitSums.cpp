// --rp-split-sums: splits sums into stages.

#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/Order.h"
#include "rp/Dialect/RP/Sizes.h"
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

/// Two reductions that give the results of one.
class Stages {
public:
  Stages(ReduceOp op, PatternRewriter &rewriter)
      : op(op), rewriter(rewriter), b(op.getLoc(), rewriter),
        combiner(getSoleCombiner(op.getBody())->getName().getStringRef()) {
    TypedAttr identity = getReorderableIdentity(op);
    x = b.convert(op.getOperand(0), identity.getType());
    neutral = b.splat(scalarOf(identity.getType()), identity);
  }

  /// Reduces the last `count` of the sorted `dims`, and then the others.
  LogicalResult byDims(ArrayRef<int64_t> dims, size_t count) {
    return finish(b.reduce(combiner, x, neutral, dims.take_back(count)),
                  dims.drop_back(count));
  }

  /// Sees the operand as `outer` lines of `inner` lanes, and reduces each
  /// `chunk` positions of a lane. With `isRow`, the lanes are part of the line.
  LogicalResult byChunks(int64_t outer, int64_t chunk, int64_t inner,
                         bool isRow) {
    int64_t length = countOf(x) / outer,
            chunks = llvm::divideCeilSigned(length / (isRow ? 1 : inner),
                                            chunk * (isRow ? inner : 1));
    Dims shape =
             isRow ? Dims{outer, length} : Dims{outer, length / inner, inner},
         none(shape.size()), missing(none);
    missing[1] = chunks * chunk * (isRow ? inner : 1) - shape[1];
    x = b.reshape(x, shape);
    if (missing[1] > 0)
      x = b.make<PadOp>(x, neutral, none, missing, none);
    Value partial = b.reduce(
        combiner, b.reshape(x, {outer, chunks, chunk, inner}), neutral, 2);
    return finish(partial, isRow ? Dims{1, 2} : Dims{1});
  }

private:
  LogicalResult finish(Value partial, ArrayRef<int64_t> dims) {
    Value result = op.getResult(0),
          init = b.convert(op.getOperand(1), elementOf(partial)),
          total = b.reduce(combiner, partial, init, dims);
    return replace(
        rewriter, op,
        b.convert(b.reshape(total, shapeOf(result)), elementOf(result)));
  }

  ReduceOp op;
  PatternRewriter &rewriter;
  TensorBuilder b;
  StringRef combiner;
  Value x, neutral;
};

/// A sum over dimensions that are not adjacent is defined in stages. Any other
/// reduction is split where it would leave threads idle or stride through
/// memory. Those stages are levels of the sum's own tree, and change no bit.
LogicalResult splitReduction(ReduceOp op, PatternRewriter &rewriter) {
  constexpr int64_t leastElements = 1 << 15, enoughRows = 16,
                    shortestRow = 1 << 14;
  Dims dims(op.getDimensions());
  if (!getReorderableIdentity(op) || dims.empty())
    return failure();
  llvm::sort(dims);
  size_t run = 1;
  while (run < dims.size() && dims.end()[-1 - run] + 1 == dims.end()[-run])
    ++run;
  ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
  bool isLarge = product(shape) >= leastElements, isExact = !isRoundedSum(op);
  if (run < dims.size() && (isLarge || !isExact))
    return Stages(op, rewriter).byDims(dims, run);
  if (!isLarge)
    return failure();

  int64_t outer = product(shape.take_front(dims.front())),
          length = product(pick(shape, dims)),
          inner = product(shape.drop_front(dims.back() + 1));
  if (Sizes(op).isSymbolic(length))
    return isExact && run > 1 && outer < enoughRows
               ? Stages(op, rewriter).byDims(dims, 1)
               : failure();
  if (isRowReduction(op))
    return outer < enoughRows && length >= shortestRow
               ? Stages(op, rewriter)
                     .byChunks(outer, sumGroup * sumGroup, countPartials(op),
                               /*isRow=*/true)
               : failure();
  // The first stage of a row is such a sum of columns, in few lanes.
  constexpr int64_t mostPartials = 32;
  if (length < 4 * sumGroup ||
      (inner <= mostPartials && length <= sumGroup * sumGroup))
    return failure();
  return Stages(op, rewriter).byChunks(outer, sumGroup, inner, /*isRow=*/false);
}

/// Scans short blocks, then their totals, and combines the two. That is linear
/// work which threads can share, and a sum's error grows with the logarithm of
/// its length.
LogicalResult splitScan(ReduceWindowOp op, PatternRewriter &rewriter) {
  Operation *combiner = getSoleCombiner(op.getBody());
  if (!isReorderableScan(op) || countOf(op.getResult(0)) == 0 ||
      Sizes(op).isSymbolic(getCumulation(op)->length))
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
