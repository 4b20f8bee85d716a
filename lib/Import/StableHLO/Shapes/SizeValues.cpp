// Follows the integers that a program computes from its shapes.

#include "SizeValues.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t mostKnownElements = 2 * maxRank;

bool mayHoldSizes(Value x) {
  auto type = dyn_cast<RankedTensorType>(x.getType());
  return type && type.hasStaticShape() &&
         extentOf(type.getShape()) <= mostKnownElements &&
         (type.getElementType().isSignlessInteger(1) ||
          type.getElementType().isSignlessInteger(32) ||
          type.getElementType().isSignlessInteger(64));
}

double magnitudeOf(const Extent &x) {
  double sum = 0;
  for (int64_t term : x.terms())
    sum += std::abs(static_cast<double>(term));
  return sum;
}

/// Larger values are not followed, so that nothing overflows.
constexpr double largestValue = 0x1p60;

} // namespace

SizeValues::SizeValues(ModuleOp module) : sizes(module) {
  module.walk([&](ConstantOp op) {
    if (auto numbers = dyn_cast_if_present<DenseIntElementsAttr>(
            op->getAttr(op.getValueAttrName()));
        numbers && numbers.size() <= mostKnownElements)
      for (const APInt &number : numbers)
        sizes.avoid(number.trySExtValue().value_or(0));
  });
}

Extent SizeValues::valueOf(int64_t number) const {
  return solved(Extent::of(sizes.getStandIns(), number));
}

Extent SizeValues::solved(const Extent &x) const {
  Extent sum;
  for (int64_t term : x.terms()) {
    Extent factor = 1;
    for (const auto &[standIn, value] : definitions)
      for (; sizes.symbolsIn(term) % standIn == 0; term /= standIn)
        factor = factor * solved(value);
    sum = sum + (x.constant() ? term : Extent::of(sizes.getStandIns(), term)) *
                    factor;
  }
  return sum;
}

AffineExpr SizeValues::expressionOf(const Extent &x) const {
  AffineExpr sum = sizes.expressionOf(0);
  for (int64_t term : x.terms())
    sum = sum + sizes.expressionOf(term);
  return sum;
}

int64_t SizeValues::numberOf(const Extent &value) {
  Extent x = solved(value);
  Dims terms = x.terms();
  if (terms.size() < 2)
    return x.asNumber();
  // The common factor stays outside, so that a reshape can split it off.
  Extent factor = x.commonFactor(valueOf(std::abs(terms.back()))),
         sum = x.wholeTimes(factor);
  int64_t &standIn = standIns[{sum.terms(), 1}];
  if (!standIn) {
    standIn = sizes.add("", expressionOf(sum), 0);
    definitions[standIn] = sum;
  }
  return factor.asNumber() * standIn;
}

const SizeList *SizeValues::find(Value x) const {
  auto found = known.find(x);
  return found == known.end() ? nullptr : &found->second;
}

bool SizeValues::isNonNegative(const Extent &x) const {
  return x.isAtLeast(0) || llvm::any_of(nonNegative, [&](const Extent &least) {
           return x.isAtLeast(least);
         });
}

bool SizeValues::requireNonNegative(const Extent &x) {
  if (std::optional<int64_t> number = x.constant())
    return *number >= 0;
  if (!isNonNegative(x)) {
    sizes.require(expressionOf(x), 0);
    nonNegative.push_back(x);
  }
  return true;
}

bool SizeValues::solveFor(int64_t standIn, const Extent &x) {
  if (!llvm::is_contained(sizes.getStandIns(), standIn) ||
      definitions.contains(standIn))
    return false;
  Extent size = valueOf(standIn);
  for (const Extent &rest : {size - solved(x), size + solved(x)})
    if (llvm::none_of(rest.terms(), [&](int64_t term) {
          return sizes.symbolsIn(term) % standIn == 0;
        })) {
      definitions[standIn] = rest;
      return true;
    }
  return false;
}

std::optional<Extent> SizeValues::divide(const Extent &x,
                                         const Extent &divisor) {
  std::optional<int64_t> by = divisor.constant();
  if (by && x.constant())
    return *by ? std::optional<Extent>(*x.constant() / *by) : std::nullopt;
  if (divisor.terms().size() != 1 || !divisor.isAtLeast(1))
    return std::nullopt;
  if (x.isMultipleOf(divisor))
    return x.wholeTimes(divisor);
  if (!by || !requireNonNegative(x))
    return std::nullopt;
  int64_t &standIn = standIns[{x.terms(), *by}];
  if (!standIn) {
    standIn = sizes.add("", expressionOf(x).floorDiv(*by));
    nonNegative.push_back(x - valueOf(standIn) * divisor);
  }
  return valueOf(standIn);
}

std::optional<Extent> SizeValues::compare(Direction direction,
                                          const Extent &gap) const {
  // Whether the comparison holds when the gap is below, at and above zero.
  std::array<bool, 3> holds = {
      llvm::is_contained({Direction::LT, Direction::LE, Direction::NE},
                         direction),
      llvm::is_contained({Direction::LE, Direction::EQ, Direction::GE},
                         direction),
      llvm::is_contained({Direction::GT, Direction::GE, Direction::NE},
                         direction)};
  size_t first = isNonNegative(gap) + isNonNegative(gap - 1),
         last = 2 - isNonNegative(-gap) - isNonNegative(-gap - 1);
  return first <= last &&
                 llvm::all_equal(ArrayRef(holds).slice(first, last - first + 1))
             ? std::optional<Extent>(holds[first])
             : std::nullopt;
}

std::optional<Extent> SizeValues::apply(Operation *op,
                                        ArrayRef<const Extent *> operands) {
  auto elementAt = [&](size_t number) {
    return operands[number] ? std::optional(*operands[number]) : std::nullopt;
  };
  bool givesBool = isBool(elementOf(op->getResult(0)));
  if (isa<SelectOp>(op))
    return operands[0] ? elementAt(*operands[0] == 0 ? 2 : 1) : std::nullopt;
  if (givesBool && isa<AndOp, OrOp>(op)) {
    Extent decisive = isa<OrOp>(op);
    return elementAt(0) == decisive || elementAt(1) == decisive ? decisive
           : operands[0]                                        ? elementAt(1)
                                                                : std::nullopt;
  }
  if (llvm::is_contained(operands, nullptr))
    return std::nullopt;
  const Extent &x = *operands.front(), &y = *operands.back();
  if (auto comparison = dyn_cast<CompareOp>(op))
    return compare(comparison.getComparisonDirection(), x - y);
  if (givesBool)
    return isa<NotOp>(op) ? std::optional(Extent(1) - x) : std::nullopt;
  auto larger = [&](bool isWanted) -> std::optional<Extent> {
    if (!isNonNegative(x - y) && !isNonNegative(y - x))
      return std::nullopt;
    return isNonNegative(x - y) == isWanted ? x : y;
  };
  return TypeSwitch<Operation *, std::optional<Extent>>(op)
      .Case([&](ConvertOp) { return x; })
      .Case([&](NegateOp) { return -x; })
      .Case([&](AddOp) { return x + y; })
      .Case([&](SubtractOp) { return x - y; })
      .Case([&](MultiplyOp) {
        return magnitudeOf(x) * magnitudeOf(y) < largestValue
                   ? std::optional(x * y)
                   : std::nullopt;
      })
      .Case([&](DivideOp) { return divide(x, y); })
      .Case([&](RemainderOp) {
        std::optional<Extent> quotient = divide(x, y);
        return quotient ? std::optional(x - *quotient * y) : std::nullopt;
      })
      .Case([&](MaximumOp) { return larger(true); })
      .Case([&](MinimumOp) { return larger(false); })
      .Case([&](SignOp) -> Extent {
        if (std::optional<int64_t> number = x.constant())
          return (*number > 0) - (*number < 0);
        // JAX asks this when it divides sizes, which are seldom below 1.
        return requireNonNegative(x - 1);
      })
      .Default(std::nullopt);
}

std::optional<SizeList> SizeValues::move(Operation *op) const {
  SizeList all;
  for (Value operand : op->getOperands()) {
    if (!find(operand))
      return std::nullopt;
    llvm::append_range(all, *find(operand));
  }
  int64_t count = countOf(op->getResult(0));
  auto join = dyn_cast<ConcatenateOp>(op);
  if (isa<ReshapeOp>(op) || (join && join.getDimension() == 0))
    return all;
  if (isa<BroadcastInDimOp>(op) && all.size() == 1)
    return SizeList(count, all.front());
  if (auto slice = dyn_cast<SliceOp>(op);
      slice && slice.getStrides() == ArrayRef<int64_t>(1))
    return SizeList(ArrayRef(all).slice(slice.getStartIndices()[0], count));
  return std::nullopt;
}

void SizeValues::evaluate(Operation *op) {
  if (!isa_and_present<RPDialect>(op->getDialect()) ||
      op->getNumResults() != 1 || op->getNumRegions() > 0 ||
      !mayHoldSizes(op->getResult(0)) ||
      !llvm::all_of(op->getOperands(), mayHoldSizes))
    return;
  {
    // The whole program is verified later, with its errors.
    ScopedDiagnosticHandler silent(op->getContext(), [](Diagnostic &) {});
    if (failed(op->getName().verifyInvariants(op)))
      return;
  }
  Value result = op->getResult(0);
  unsigned width = elementOf(result).getIntOrFloatBitWidth();
  SizeList elements;
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    for (const APInt &x : constant.getValue().getValues<APInt>())
      elements.emplace_back(width == 1 ? x.getBoolValue() : x.getSExtValue());
  } else if (!isPointwise(op)) {
    elements = move(op).value_or(SizeList());
  } else {
    for (int64_t i = 0; i < countOf(result); ++i) {
      auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) {
        const SizeList *own = find(x);
        return own ? &(*own)[own->size() == 1 ? 0 : i] : nullptr;
      });
      if (std::optional<Extent> element = apply(op, operands))
        elements.push_back(*element);
    }
  }
  if (std::ssize(elements) == countOf(result) &&
      llvm::all_of(elements, [&](const Extent &x) {
        return magnitudeOf(x) < largestValue &&
               llvm::isIntN(std::max(width, 2U), x.constant().value_or(0));
      }))
    set(result, std::move(elements));
}

} // namespace rp
