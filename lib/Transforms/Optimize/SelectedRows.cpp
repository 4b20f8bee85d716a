// Multiplies only the rows that a select keeps, as in a mixture of experts.

#include "SelectedRows.h"

#include "rp/Dialect/RP/Quantization.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/Inputs.h"

using namespace mlir;

namespace rp {
namespace {

/// With fewer products in a row, moving the row costs about as much as they do.
constexpr int64_t leastProductsPerRow = 4096;
constexpr size_t mostSkippedOps = 256;
/// In a list of dimensions: the operand is the same for all rows.
constexpr int64_t noRows = -1;

/// The select's condition, if it has one element, or one for each row of a
/// matrix. Otherwise null.
Value rowMaskOf(SelectOp select) {
  Value mask = select->getOperand(0);
  auto broadcast = mask.getDefiningOp<BroadcastInDimOp>();
  if (!broadcast)
    return countOf(mask) == 1 ? mask : nullptr;
  mask = broadcast.getOperand();
  return countOf(mask) == 1 || (rankOf(select) == 2 &&
                                broadcast.getBroadcastDimensions()[0] == 0 &&
                                countOf(mask) == shapeOf(mask)[0])
             ? mask
             : nullptr;
}

/// The ops that serve only `use`, each before its operands.
SetVector<Operation *> findOpsOnlyFor(OpOperand &use) {
  SetVector<Operation *> ops;
  auto consider = [&](Value x) {
    Operation *op = x.getDefiningOp();
    if (op && op->getBlock() == use.getOwner()->getBlock() && isStatic(op) &&
        isMemoryEffectFree(op) && !isControlFlow(op) && !capturesValues(op) &&
        !op->hasTrait<trait::Collective>() &&
        llvm::all_of(op->getUses(), [&](OpOperand &each) {
          return &each == &use || ops.contains(each.getOwner());
        }))
      ops.insert(op);
  };
  consider(use.get());
  for (size_t i = 0; i < ops.size() && i < mostSkippedOps; ++i)
    llvm::for_each(ops[i]->getOperands(), consider);
  return ops;
}

bool isCostly(Operation *op) {
  if (!isa<DotGeneralOp>(op))
    return false;
  MatrixSizes sizes = MatrixSizes::of(op);
  return sizes.depth * sizes.columns >= leastProductsPerRow;
}

/// For each operand, the dimension that has the rows which are along `dim` of
/// the op's first result. Returns nullopt if the op may mix rows.
std::optional<Dims> rowsOfOperands(Operation *op, int64_t dim) {
  ArrayRef<int64_t> result = shapeOf(op->getResult(0));
  Dims dims(op->getNumOperands(), noRows);
  auto wherever = [&](int64_t own, ArrayRef<unsigned> operands) {
    for (unsigned number : operands)
      if (number < dims.size() && rankOf(op->getOperand(number)) > 0 &&
          shapeOf(op->getOperand(number))[own] == result[dim])
        dims[number] = own;
    return dims;
  };
  // A scale serves either one row or all.
  auto hasRowGroups = [&](ArrayRef<int64_t> groups, int64_t own) {
    return groups[own] == 1 || groups[own] == result[dim];
  };
  if (auto quantize = dyn_cast<QuantizeOp>(op))
    return quantize.getGroups()[dim] == 1 && op->getNumOperands() == 1
               ? std::optional(wherever(dim, 0))
               : std::nullopt;
  if (op->getNumResults() != 1 || op->hasAttr(shapeAttrName))
    return std::nullopt;
  if (auto dequantize = dyn_cast<DequantizeOp>(op))
    return hasRowGroups(dequantize.getGroups(), dim)
               ? std::optional(wherever(dim, {0, 1, 2}))
               : std::nullopt;
  if (auto dot = dyn_cast<DotGeneralOp>(op)) {
    DotDimensionsAttr numbers = dot.getDotDimensionNumbers();
    Dims kept =
        otherDims(rankOf(dot.getLhs()), numbers.getLhsContractingDimensions());
    if (!numbers.getLhsBatchingDimensions().empty() || dim >= std::ssize(kept))
      return std::nullopt;
    if (!hasScales(op))
      return dims.size() == 2 ? std::optional(wherever(kept[dim], 0))
                              : std::nullopt;
    // Operands 2 to 5 are the scales and zero points of alternate sides.
    return hasRowGroups(Quantized::ofOperand(op, 0).groups, kept[dim])
               ? std::optional(wherever(kept[dim], {0, 2, 4}))
               : std::nullopt;
  }
  auto join = dyn_cast<ConcatenateOp>(op);
  if (join ? static_cast<int64_t>(join.getDimension()) != dim
           : isPointwise(op)) {
    for (auto [own, operand] : llvm::zip(dims, op->getOperands()))
      own = join || shapeOf(operand) == result ? dim : noRows;
    return dims;
  }
  if (isa<SliceOp>(op) && shapeOf(op->getOperand(0))[dim] == result[dim])
    return Dims{dim};
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return Dims{transpose.getPermutation()[dim]};
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return wherever(
        otherDims(rankOf(op->getOperand(0)), reduce.getDimensions())[dim], 0);
  if (auto broadcast = dyn_cast<BroadcastInDimOp>(op)) {
    ArrayRef<int64_t> places = broadcast.getBroadcastDimensions();
    const int64_t *place = llvm::find(places, dim);
    return place == places.end() ? dims : wherever(place - places.begin(), 0);
  }
  if (isa<ReshapeOp>(op)) {
    ArrayRef<int64_t> before = shapeOf(op->getOperand(0));
    for (int64_t own : sequence(std::ssize(before)))
      if (before[own] == result[dim] &&
          stridesOf(before)[own] == stridesOf(result)[dim])
        return Dims{own};
  }
  return std::nullopt;
}

/// Copies ops so that they compute the rows at `places` alone.
class RowCopier {
public:
  RowCopier(TensorBuilder &b, Value places) : b(b), places(places) {}

  Value rowsOf(Value x, int64_t dim) {
    if (dim == noRows)
      return x;
    if (!copies.contains({x, dim}))
      copy(x, dim);
    return copies.lookup({x, dim});
  }

private:
  template <typename Range>
  Dims shortened(const Range &numbers, int64_t dim) const {
    Dims own(numbers);
    own[dim] = countOf(places);
    return own;
  }

  void copy(Value x, int64_t dim) {
    Operation *op = x.getDefiningOp();
    std::optional<Dims> dims = op && op->getBlock() == b.getBlock()
                                   ? rowsOfOperands(op, dim)
                                   : std::nullopt;
    if (Attribute element = getSplatElement(x); element || !dims) {
      Dims window(shapeOf(x));
      window[dim] = 1;
      copies[{x, dim}] =
          element
              ? b.splat(typeOf(x).clone(shortened(shapeOf(x), dim)), element)
              : b.make<GatherOp>(x, places,
                                 GatherDimensionsAttr::get(
                                     b.getContext(), otherDims(rankOf(x), dim),
                                     dim, {}, {}, dim, /*indexVectorDim=*/1),
                                 window, BoolAttr());
      return;
    }
    SmallVector<Value> operands;
    for (auto [operand, own] : llvm::zip_equal(op->getOperands(), *dims))
      operands.push_back(rowsOf(operand, own));
    Operation *made = b.clone(*op);
    made->setOperands(operands);
    for (auto [old, result] : llvm::zip(op->getResults(), made->getResults())) {
      result.setType(typeOf(old).clone(shortened(shapeOf(old), dim)));
      copies[{old, dim}] = result;
    }
    if (auto slice = dyn_cast<SliceOp>(made))
      slice.setLimitIndices(shortened(slice.getLimitIndices(), dim));
    for (StringRef name : {"groups", "lhs_groups"})
      if (auto groups = made->getAttrOfType<DenseI64ArrayAttr>(name);
          groups && groups[dims->front()] > 1)
        made->setAttr(name, b.getDenseI64ArrayAttr(
                                shortened(groups.asArrayRef(), dims->front())));
  }

  TensorBuilder &b;
  Value places;
  DenseMap<std::pair<Value, int64_t>, Value> copies;
};

/// `whole`, with `rows` at `places` along its first dimension.
Value placeRows(TensorBuilder &b, Value whole, Value places, Value rows) {
  auto numbers = ScatterDimensionsAttr::get(
      b.getContext(), otherDims(rankOf(whole), int64_t{0}), int64_t{0}, {}, {},
      int64_t{0}, /*indexVectorDim=*/1);
  auto op = ScatterOp::create(b, whole.getType(), whole, places, rows, numbers,
                              BoolAttr(), b.getBoolAttr(true));
  OpBuilder::InsertionGuard guard(b);
  Type scalar = scalarOf(elementOf(whole));
  Block *body = b.createBlock(&op.getBody(), {}, {scalar, scalar},
                              {b.getLoc(), b.getLoc()});
  ReturnOp::create(b, body->getArgument(1));
  return op.getResult(0);
}

/// A view from outside the block would be stored, since no kernel in the block
/// could take it in. All the experts' weights are often one such view.
void copyViewsInto(Block &block) {
  OpBuilder b(block.getParentOp());
  for (Operation *op = &block.back(); op; op = op->getPrevNode())
    for (OpOperand &use : op->getOpOperands())
      if (Operation *source = use.get().getDefiningOp();
          source && source->getBlock() != &block && isView(source)) {
        b.setInsertionPoint(op);
        use.set(b.clone(*source)->getResult(0));
      }
}

/// Makes the start of a slice a run-time value, so that the kernels which read
/// different experts' weights are equal, and are compiled once.
void hideStart(SliceOp slice) {
  Value source = slice.getOperand();
  while (source.getDefiningOp() && isView(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  if (!isa<BlockArgument>(source) || Sizes(slice).isUsedBy(slice) ||
      rankOf(slice) == 0 ||
      shapeOf(slice).drop_front() != shapeOf(slice.getOperand()).drop_front() ||
      slice.getStrides()[0] != 1)
    return;
  TensorBuilder b(slice);
  SmallVector<Value> starts(rankOf(slice), buildSize(b, 0));
  Value first = b.integer(starts[0], slice.getStartIndices()[0]);
  starts[0] = b.make<OptimizationBarrierOp>(first.getType(), first);
  slice.replaceAllUsesWith(b.make<DynamicSliceOp>(
      slice.getType(), slice.getOperand(), starts, shapeOf(slice)));
  slice.erase();
}

class RowSelector {
public:
  explicit RowSelector(ModuleOp module) : sizes(module) {}

  bool rewrite(SelectOp select) {
    Value mask = rowMaskOf(select);
    if (!mask || select->use_empty())
      return false;
    SetVector<Operation *> ops = findOpsOnlyFor(select->getOpOperand(1));
    if (llvm::none_of(ops, isCostly))
      return false;
    TensorBuilder b(select);
    Value kept = select->getOperand(1), other = select->getOperand(2),
          flags = b.convert(b.reshape(mask, countOf(mask)), b.getI64Type()),
          zero = buildSize(b, 0),
          count = b.reduce(AddOp::getOperationName(), flags, zero, 0);
    auto branch = IfOp::create(b, select.getType(),
                               b.compare(Direction::GT, count, zero));
    b.createBlock(&branch.getFalseBranch());
    ReturnOp::create(b, other);
    Block *body = b.createBlock(&branch.getTrueBranch());
    for (Operation *op : ops)
      op->moveBefore(body, body->begin());
    copyViewsInto(*body);
    if (countOf(mask) > 1) {
      Value places = placesOf(b, flags, count);
      kept = placeRows(b, other, places, RowCopier(b, places).rowsOf(kept, 0));
    }
    ReturnOp::create(b, kept);
    select.replaceAllUsesWith(branch.getResult(0));
    select.erase();
    eraseDeadOps(*body);
    for (auto slice : llvm::make_early_inc_range(body->getOps<SliceOp>()))
      hideStart(slice);
    return true;
  }

  /// The selects that have yet to be tried.
  SetVector<Operation *> pending;

private:
  void eraseDeadOps(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (isOpTriviallyDead(&op)) {
        pending.remove(&op);
        op.erase();
      }
  }

  /// The positions of the `count` flags that are 1. It sets their number.
  Value placesOf(TensorBuilder &b, Value flags, Value count) {
    int64_t rows = countOf(flags), &selected = standIns[rows];
    if (!selected)
      selected = sizes.add("", sizes.expressionOf(rows));
    CustomCallOp::create(b, TypeRange(), ValueRange{count, count},
                         (setSizePrefix + Twine(selected)).str());
    // A row that is not selected goes to -1, where the scatter drops it.
    Value upTo =
              b.cumulate(AddOp::getOperationName(), flags, buildSize(b, 0), 0),
          targets = b.make<SubtractOp>(b.make<MultiplyOp>(upTo, flags),
                                       b.integer(flags, 1)),
          none =
              b.splat(typeOf(flags).clone({selected}), b.getI64IntegerAttr(0));
    return placeRows(b, none, targets, b.make<IotaOp>(flags.getType(), 0));
  }

  Sizes sizes;
  /// For each number of rows, the size that says how many are selected.
  DenseMap<int64_t, int64_t> standIns;
};

} // namespace

bool computeSelectedRows(ModuleOp module) {
  if (!hasMark(module, takesSizesAttrName))
    return false;
  RowSelector selector(module);
  module.walk([&](SelectOp select) {
    if (isStatic(select) && rowMaskOf(select) && !isInScalarRegion(select) &&
        !select->getParentOfType<FusionOp>())
      selector.pending.insert(select);
  });
  // A later select goes first, because it may take an earlier one along.
  bool hasRewritten = false;
  while (!selector.pending.empty())
    hasRewritten |=
        selector.rewrite(cast<SelectOp>(selector.pending.pop_back_val()));
  return hasRewritten;
}

} // namespace rp
