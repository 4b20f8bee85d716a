// Decides the order in which reductions and cumulative sums add up.

#include "rp/Dialect/RP/Order.h"

#include "rp/Dialect/RP/Building.h"

#include <map>

using namespace mlir;

namespace rp {
namespace {

/// Cutting a shorter cumulative window into blocks gains no speed.
constexpr int64_t leastReordered = 4 * scanBlock;

/// Value numbering for a region. Values with equal numbers are equal, except
/// for the bits of a NaN.
class Numbering {
public:
  /// The numbers of the region's results, given those of its arguments.
  SmallVector<size_t> run(Region &region, ArrayRef<size_t> arguments) {
    for (auto [argument, number] : llvm::zip(region.getArguments(), arguments))
      numbers[argument] = number;
    for (Operation &op : region.front().without_terminator())
      for (OpResult result : op.getResults())
        numbers[result] = numberOf(result);
    return of(returnedBy(region));
  }

  /// Numbers below this are reserved for arguments and captured values.
  static constexpr size_t firstOwn = 1 << 20;

private:
  SmallVector<size_t> of(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) {
      return numbers.try_emplace(value, firstOwn - 1 - numbers.size())
          .first->second;
    });
  }

  size_t numberOf(OpResult result) {
    Operation *op = result.getOwner();
    SmallVector<size_t> operands = of(op->getOperands());
    // The sign of a difference affects neither its magnitude nor a NaN test.
    auto difference = operands.empty()
                          ? nullptr
                          : op->getOperand(0).getDefiningOp<SubtractOp>();
    bool ignoresSign =
        difference && isFloat(elementOf(difference)) &&
        (isa<AbsOp>(op) || (isa<CompareOp>(op) && llvm::all_equal(operands)));
    if (ignoresSign)
      operands = of(difference->getOperands());
    if (ignoresSign || op->hasTrait<OpTrait::IsCommutative>() ||
        isa<AddOp, MultiplyOp, MaximumOp, MinimumOp>(op))
      llvm::sort(operands);
    // An op with a region gets a unique number.
    operands.push_back(op->getNumRegions() ? known.size() : 0);
    return known
        .try_emplace({result.getAsOpaquePointer(), operands},
                     firstOwn + known.size())
        .first->second;
  }

  DenseMap<Value, size_t> numbers;
  std::map<std::pair<const void *, SmallVector<size_t>>, size_t> known;
};

/// Whether the region is commutative in its two arguments, as a sum or
/// `logaddexp` is.
bool isSymmetric(Region &region) {
  if (region.getNumArguments() != 2)
    return false;
  Numbering numbering;
  SmallVector<size_t> straight = numbering.run(region, {0, 1});
  return straight == numbering.run(region, {1, 0});
}

bool combinesWithRounding(Operation *op) {
  return isFloat(getRunningType(op)) &&
         isa_and_present<AddOp, MultiplyOp>(getSoleCombiner(op->getRegion(0)));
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

} // namespace

bool isRoundedSum(ReduceOp op) {
  return combinesWithRounding(op) && getReorderableIdentity(op);
}

bool reducesLastDims(ReduceOp op) {
  int64_t first = rankOf(op.getOperand(0)) - std::ssize(op.getDimensions());
  return llvm::all_of(op.getDimensions(),
                      [&](int64_t dim) { return dim >= first; });
}

bool isRowReduction(Operation *op) {
  constexpr int64_t shortestRow = 8;
  auto reduce = dyn_cast<ReduceOp>(op);
  if (!reduce || !getReorderableIdentity(reduce) ||
      (isRoundedSum(reduce) && !reducesLastDims(reduce)))
    return false;
  int64_t length = 1;
  for (auto [dim, size] : llvm::enumerate(shapeOf(op->getOperand(0)))) {
    if (llvm::is_contained(reduce.getDimensions(), dim))
      length *= size;
    else if (size == 0 || (size > 1 && length > 1))
      return false;
  }
  return length >= shortestRow;
}

int64_t countPartials(ReduceOp op) {
  // The partial results fill a GPU warp, or two of the widest CPU registers.
  constexpr int64_t partialBits = 1024;
  int64_t length = countOf(op.getOperand(0)) / countOf(op.getResult(0));
  return std::min(partialBits /
                      std::max<int64_t>(bitsOf(getRunningType(op)), 32),
                  int64_t{1} << llvm::Log2_64(length));
}

bool isReorderableScan(ReduceWindowOp op) {
  std::optional<Cumulation> scan = getCumulation(op);
  Operation *combiner = getSoleCombiner(op.getBody());
  if (!scan || isComplex(elementOf(op.getResult(0))) ||
      !isa_and_present<AddOp, MultiplyOp, MaximumOp, MinimumOp>(combiner) ||
      !isIdempotent(combiner, op.getOperand(1)))
    return false;
  // An element's bits must not depend on how many follow it.
  return combinesWithRounding(op) && !scan->isReversed
             ? scan->length > scanBlock
             : scan->length >= leastReordered;
}

bool isExactScan(ReduceWindowOp op) {
  return isReorderableScan(op) && !combinesWithRounding(op);
}

bool isScan(Operation *op) {
  auto windowed = dyn_cast<ReduceWindowOp>(op);
  std::optional<Cumulation> scan =
      windowed ? getCumulation(windowed) : std::nullopt;
  // A scan from the far end combines each window's elements in reverse order,
  // so its body must be commutative.
  return scan && (scan->isReversed ? scan->length >= leastReordered &&
                                         isSymmetric(windowed.getBody())
                                   : scan->length >= scanBlock);
}

} // namespace rp
