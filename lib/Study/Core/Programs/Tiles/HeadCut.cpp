// Cuts a program before its head: the last layer, which widens each row into
// logits.

#include "HeadCut.h"

#include "RowTiles.h"

#include "rp/Dialect/RP/Collectives.h"
#include "rp/Transforms/Inputs.h"
#include "rp/Transforms/Parts.h"

using namespace mlir;

namespace rp {
namespace {

/// Bounds the recursion of `Parts`.
constexpr size_t mostHeadOps = 256;

/// For a gather of single elements, builds the row-major position of each in
/// the operand. Returns null for any other gather.
Value buildPositions(TensorBuilder &b, GatherOp op) {
  GatherDimensionsAttr dims = op.getDimensionNumbers();
  Value indices = op.getStartIndices();
  if (product(op.getSliceSizes()) != 1 ||
      elementOf(indices).isUnsignedInteger(64))
    return nullptr;
  int64_t along = dims.getIndexVectorDim();
  Dims shape(shapeOf(indices));
  shape.resize(std::max(std::ssize(shape), along + 1), 1);
  indices = b.reshape(b.convert(indices, b.getI64Type()), shape);
  shape[along] = 1;
  Type type = typeOf(indices).clone(shape);
  ArrayRef<int64_t> extents = shapeOf(op.getOperand());
  Value zero = b.splat(type, b.getI64IntegerAttr(0)), positions = zero;
  auto add = [&](int64_t dim, Value index) {
    index = b.make<MinimumOp>(b.make<MaximumOp>(index, zero),
                              b.integer(zero, extents[dim] - 1));
    positions = b.make<AddOp>(
        positions,
        b.make<MultiplyOp>(index, b.integer(zero, stridesOf(extents)[dim])));
  };
  for (auto [place, dim] : llvm::enumerate(dims.getStartIndexMap())) {
    auto first = static_cast<int64_t>(place);
    add(dim, b.slice(indices, along, first, first + 1));
  }
  for (auto [dim, source] : llvm::zip_equal(dims.getOperandBatchingDims(),
                                            dims.getStartIndicesBatchingDims()))
    add(dim, b.make<IotaOp>(type, source));
  return b.reshape(positions, countOf(positions));
}

bool isObserver(Operation *op) {
  auto call = dyn_cast<CustomCallOp>(op);
  return call && call.getCallTargetName().starts_with(observePrefix);
}

class HeadCutter {
public:
  HeadCutter(func::FuncOp function, unsigned result)
      : block(function.front()), end(block.getTerminator()), result(result),
        logits(end->getOperand(result)), tiles(shapeOf(logits)), b(end) {}

  std::optional<HeadCut> run() {
    if (!isStatic(end) || !findDots() || !divideOps())
      return std::nullopt;
    findDigits();
    HeadCut cut;
    SmallVector<Value> early, late;
    for (auto [number, x] : llvm::enumerate(end->getOperands())) {
      if (number == result)
        continue;
      bool isLate = dependents.contains(x.getDefiningOp());
      (isLate ? cut.tailResults : cut.bodyResults).push_back(number);
      (isLate ? late : early).push_back(x);
    }
    if (llvm::any_of(late, [&](Value x) { return isWide(x); }))
      return std::nullopt;
    end->erase();
    b.setInsertionPointToEnd(&block);
    bodyOps.push_back(func::ReturnOp::create(b, early));
    tailOps.push_back(func::ReturnOp::create(b, late));
    if (!buildHead())
      return std::nullopt;
    std::vector<Stage> stages = stagesOf(block, {bodyOps, headOps, tailOps});
    if (!llvm::all_of(stages[0].results, isStaticTensor))
      return std::nullopt;
    cut.body = std::move(stages[0]);
    cut.head = std::move(stages[1]);
    cut.tail = std::move(stages[2]);
    return cut;
  }

private:
  static bool isStaticTensor(Value x) {
    auto type = dyn_cast<RankedTensorType>(x.getType());
    return type && type.hasStaticShape();
  }

  bool isWide(Value x) const {
    return isStaticTensor(x) && 2 * countOf(x) > countOf(logits);
  }

  /// Follows the wide values back from the logits to the dots that make them.
  bool findDots() {
    SetVector<Value> reached;
    reached.insert(logits);
    for (size_t i = 0; i < reached.size(); ++i) {
      Operation *op = reached[i].getDefiningOp();
      if (!op)
        continue;
      inner.insert(op);
      if (!isContraction(op))
        reached.insert_range(llvm::make_filter_range(
            op->getOperands(), [&](Value x) { return isWide(x); }));
      else if (2 * MatrixSizes::of(op).depth <= shapeOf(logits).back())
        dependents.insert(op);
      else
        return false;
    }
    return !dependents.empty();
  }

  /// The `inner` ops are those that touch wide values from the dots, and those
  /// between them. The tail has the other ops that depend on the dots.
  bool divideOps() {
    auto isDependent = [&](Value x) {
      return dependents.contains(x.getDefiningOp());
    };
    for (Operation &op : block.without_terminator())
      if (dependents.contains(&op) || llvm::any_of(inputsOf(&op), isDependent))
        dependents.insert(&op);
      else
        bodyOps.push_back(&op);
    for (Operation &op : llvm::reverse(block.without_terminator())) {
      if (!dependents.contains(&op))
        continue;
      // Only the body runs with limits on its loops, and among replicas.
      if (!isStatic(&op) || isControlFlow(&op) || hasCollectives(&op))
        return false;
      if (llvm::any_of(inputsOf(&op),
                       [&](Value x) { return isDependent(x) && isWide(x); }) ||
          llvm::any_of(op.getUsers(), [&](Operation *user) {
            return inner.contains(block.findAncestorOpInBlock(*user));
          }))
        inner.insert(&op);
      if (!inner.contains(&op))
        tailOps.push_back(&op);
      else if (isObserver(&op))
        observers.push_back(&op);
      else if (!isMemoryEffectFree(&op) || capturesValues(&op))
        return false;
    }
    return inner.size() <= mostHeadOps;
  }

  /// Finds where the tiles' axes lie in the values of the `inner` ops.
  void findDigits() {
    Digits &ofLogits = digits[logits];
    ofLogits.add(ScoreAxis::Heads, shapeOf(logits), sequence(tiles.dim));
    ofLogits.add(ScoreAxis::Rows, shapeOf(logits), tiles.dim);
    auto pass = [&](OpOperand &use, bool isBackward) {
      Operation *op = use.getOwner();
      if (!inner.contains(op) || op->getNumResults() != 1 ||
          !dependents.contains(use.get().getDefiningOp()))
        return;
      std::pair<Value, unsigned> from{use.get(), use.getOperandNumber()},
          to{op->getResult(0), theResult};
      if (isBackward)
        std::swap(from, to);
      if (auto known = digits.find(from.first); known != digits.end())
        if (std::optional<Digits> own =
                carry(op, from.second, to.second, known->second);
            own && own->extentOf(ScoreAxis::Heads) == tiles.outerExtent &&
            own->extentOf(ScoreAxis::Rows) == tiles.extent)
          digits.try_emplace(to.first, *own);
    };
    for (Operation &op : llvm::reverse(block))
      for (OpOperand &use : op.getOpOperands())
        pass(use, /*isBackward=*/true);
    for (Operation &op : block)
      for (OpOperand &use : op.getOpOperands())
        pass(use, /*isBackward=*/false);
  }

  /// Returns null unless the elements of `x` are laid out like the logits'.
  Value tileOf(Value x, Parts &parts) {
    return countOf(x) == countOf(logits) &&
                   digits.lookup(x) == digits.at(logits)
               ? parts.of(x, digits.at(logits))
               : nullptr;
  }

  /// Returns `sofar` with the elements that `op` gathers from this tile, whose
  /// first element has the position `first`.
  Value fillGathered(GatherOp op, Parts &parts, Value first, Value sofar) {
    if (dependents.contains(op.getStartIndices().getDefiningOp()))
      return nullptr;
    Value tile = tileOf(op.getOperand(), parts),
          positions = buildPositions(b, op);
    if (!tile || !positions)
      return nullptr;
    positions = b.make<SubtractOp>(positions,
                                   b.broadcast(first, shapeOf(positions), {}));
    Value isInTile = b.make<AndOp>(
              b.compare(Direction::GE, positions, b.integer(positions, 0)),
              b.compare(Direction::LT, positions,
                        b.integer(positions, countOf(tile)))),
          found = b.make<GatherOp>(
              b.reshape(tile, countOf(tile)), positions,
              GatherDimensionsAttr::get(b.getContext(), {}, {0}, {}, {}, {0},
                                        /*indexVectorDim=*/1),
              Dims{1}, BoolAttr());
    return b.make<SelectOp>(b.reshape(isInTile, shapeOf(sofar)),
                            b.reshape(found, shapeOf(sofar)), sofar);
  }

  /// Builds the head after the end of the function, and makes the tail read the
  /// summaries from new arguments.
  bool buildHead() {
    Type index = scalarOf(b.getI64Type());
    Value outer = block.addArgument(index, b.getLoc()),
          start = block.addArgument(index, b.getLoc()),
          first = b.make<MultiplyOp>(
              b.make<AddOp>(
                  b.make<MultiplyOp>(outer, buildSize(b, tiles.extent)), start),
              buildSize(b, tiles.stride));
    Parts parts(b, &inner);
    // A dot is faster if it sees that its operands are narrow.
    parts.isWorthCopying = [](Operation *op) {
      return isa<RoundingOpInterface>(op) && isPointwise(op);
    };
    parts.restrict(ScoreAxis::Heads, {outer, 1, tiles.outerExtent});
    parts.restrict(ScoreAxis::Rows, {start, tiles.size, tiles.extent});
    SmallVector<Value> results{tileOf(logits, parts)};
    for (Operation *observer : observers) {
      auto seen = llvm::map_to_vector(
          observer->getOperands(), [&](Value x) { return tileOf(x, parts); });
      if (llvm::is_contained(seen, Value()))
        return false;
      b.clone(*observer)->setOperands(seen);
    }

    SetVector<Value> summaries;
    for (Operation *op : tailOps)
      for (Value x : inputsOf(op))
        if (Operation *source = x.getDefiningOp();
            inner.contains(source) && dependents.contains(source))
          summaries.insert(x);
    for (Value whole : summaries) {
      Value sofar = block.addArgument(whole.getType(), whole.getLoc());
      if (auto gather = whole.getDefiningOp<GatherOp>())
        results.push_back(fillGathered(gather, parts, first, sofar));
      else if (Value part = digits.contains(whole)
                                ? parts.of(whole, digits.at(whole))
                                : Value())
        results.push_back(parts.place(sofar, digits.at(whole), part));
      else
        return false;
      whole.replaceUsesWithIf(sofar, [&](OpOperand &use) {
        return llvm::is_contained(tailOps,
                                  block.findAncestorOpInBlock(*use.getOwner()));
      });
    }
    if (llvm::is_contained(results, Value()))
      return false;
    func::ReturnOp::create(b, results);
    for (Operation *op = tailOps.back(); (op = op->getNextNode());)
      headOps.push_back(op);
    // If a tile depends on other rows, each tile would compute them all.
    return llvm::none_of(headOps, [&](Operation *op) {
      return isContraction(op) &&
             countOf(op->getResult(0)) > tiles.elementsPerTile() * 3 / 2;
    });
  }

  Block &block;
  Operation *end;
  unsigned result;
  Value logits;
  RowTiles tiles;
  TensorBuilder b;
  DenseSet<Operation *> dependents, inner;
  DenseMap<Value, Digits> digits;
  std::vector<Operation *> bodyOps, headOps, tailOps, observers;
};

} // namespace

std::optional<HeadCut> HeadCut::make(func::FuncOp function, unsigned result) {
  return HeadCutter(function, result).run();
}

} // namespace rp
