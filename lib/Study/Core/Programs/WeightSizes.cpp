// Counts the bytes of a model's weights. It follows the program back from its
// results, and notes the form in which each weight is reached.

#include "WeightSizes.h"

#include "rp/Sites/ScaleGroups.h"
#include "rp/Sites/Weights.h"
#include "rp/Study/Measurements.h"

#include <set>

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t bitsPerByte = 8, bitsOfGlobalScale = 32;

/// If `value` only passes an operand of a loop, a fusion or a barrier along,
/// returns that operand. For loop state, it is the initial value.
OpOperand *passedOperandOf(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *op = argument.getOwner()->getParentOp();
    return isa<WhileOp, FusionOp>(op)
               ? &op->getOpOperand(argument.getArgNumber())
               : nullptr;
  }
  auto result = cast<OpResult>(value);
  return isa<WhileOp, OptimizationBarrierOp>(result.getOwner())
             ? &result.getOwner()->getOpOperand(result.getResultNumber())
             : nullptr;
}

/// Whether a loop's body returns this part of its state unchanged.
bool isUnchangedState(OpOperand &returned) {
  auto argument = dyn_cast<BlockArgument>(returned.get());
  return argument && argument.getOwner() == returned.getOwner()->getBlock() &&
         argument.getArgNumber() == returned.getOperandNumber() &&
         outsideLoops(argument) != argument;
}

int64_t bitsOfElement(Value weight) {
  // A boolean takes a whole byte in every checkpoint format.
  Type element = elementOf(weight);
  return element.isInteger(1) ? bitsPerByte : bitsOf(element);
}

/// A weight, or a slice of one.
struct WeightPart {
  Value weight;
  int64_t elements;
  /// Tells the slices of one weight apart.
  size_t place = 0;
};
using WeightParts = SmallVector<WeightPart, 1>;

int64_t elementsIn(const WeightParts &parts) {
  return llvm::sum_of(llvm::map_range(
      parts, [](const WeightPart &part) { return part.elements; }));
}

/// Adds up the size of one way of rounding the program.
class SizeCounter {
public:
  explicit SizeCounter(const DenseMap<Value, Value> &weights)
      : weights(weights) {}

  void round(const PlannedSite &planned, const Format &format) {
    const Site &site = planned.site;
    if (site.kind == Site::Kind::Operand && planned.isWeight)
      rounded[&site.op->getOpOperand(site.number)] = &format;
    if (site.kind == Site::Kind::Operand || site.kind == Site::Kind::Result ||
        !weights.contains(originOf(site.value)))
      return;
    Value value =
        site.kind == Site::Kind::Existing ? site.op->getResult(0) : site.value;
    // A rounding of the operand itself comes later, and so is what is stored.
    for (OpOperand &use : value.getUses())
      rounded.try_emplace(&use, &format);
  }

  int64_t count(func::FuncOp function) {
    function.walk([&](Operation *op) {
      if (op->hasTrait<OpTrait::IsTerminator>())
        for (OpOperand &use : op->getOpOperands())
          if (!isUnchangedState(use))
            reach(use, INT64_MAX);
    });
    while (!pending.empty())
      followBack(pending.pop_back_val());

    DenseMap<Value, int64_t> unrounded;
    for (auto [weight, stored] : weights)
      unrounded[stored] =
          std::max({unrounded.lookup(stored),
                    std::min(reached.lookup(weight), countOf(stored)),
                    countOf(stored) - roundedElements.lookup(stored)});
    int64_t bytes = roundedBytes;
    for (auto [weight, elements] : unrounded)
      bytes +=
          llvm::divideCeilSigned(elements * bitsOfElement(weight), bitsPerByte);
    return bytes;
  }

private:
  /// Notes that the program needs up to this many elements of the used value.
  void reach(OpOperand &use, int64_t elements) {
    if (const Format *format = rounded.lookup(&use);
        format && store(use, *format))
      return;
    if (int64_t &known = reached[use.get()]; elements > known) {
      known = elements;
      pending.push_back(use.get());
    }
  }

  void followBack(Value value) {
    Operation *op = value.getDefiningOp();
    if (OpOperand *operand = passedOperandOf(value))
      reach(*operand, reached[value]);
    else if (isa_and_present<SliceOp>(op))
      reach(op->getOpOperand(0), std::min(reached[value], countOf(value)));
    else if (isa_and_present<ConvertOp, CopyOp, ReshapeOp, TransposeOp>(op))
      reach(op->getOpOperand(0), reached[value]);
    else if (op && !isa<FusionOp>(op))
      for (OpOperand &operand : op->getOpOperands())
        reach(operand, INT64_MAX);
  }

  /// Counts the codes and scales for this use, unless another use has the same.
  /// Returns false if the format cannot stand in for any weight.
  bool store(OpOperand &use, const Format &format) {
    WeightParts parts = partsOf(use.get());
    if (parts.empty() || llvm::any_of(parts, [&](const WeightPart &part) {
          return format.bits() >= bitsOfElement(part.weight);
        }))
      return false;
    // The sizes of the dimensions that the groups run along tell the two
    // orientations of a matrix apart.
    int64_t groups = 0, span = 1;
    if (format.isBlock()) {
      groups = 1;
      for (auto [size, extent] :
           llvm::zip_equal(shapeOf(use.get()), groupExtents(format, use))) {
        groups *= llvm::divideCeilSigned(size, extent);
        span *= extent > 1 && format.scaling != Scaling::Tensor ? size : 1;
      }
    }
    for (auto [weight, elements, place] : parts) {
      if (!forms.emplace(weight.getAsOpaquePointer(), place, format.str(), span)
               .second)
        continue;
      // The used value may repeat the part, or be one layer of a stack.
      auto scales = static_cast<int64_t>(std::ceil(
          static_cast<double>(groups) * static_cast<double>(elements) /
          static_cast<double>(countOf(use.get()))));
      if (format.scale.isFixed() && format.scaling != Scaling::NVFP4)
        scales = 1;
      roundedBytes +=
          llvm::divideCeilSigned(elements * format.bits(), bitsPerByte) +
          llvm::divideCeilSigned(
              scales * bitsPerScale(format) +
                  (format.scaling == Scaling::NVFP4 ? bitsOfGlobalScale : 0),
              bitsPerByte);
      roundedElements[weight] += elements;
    }
    return true;
  }

  /// The weights whose elements `value` holds, perhaps moved or rescaled.
  WeightParts partsOf(Value value) {
    if (!knownParts.contains(value)) {
      WeightParts parts = findParts(value);
      knownParts[value] = std::move(parts);
    }
    return knownParts[value];
  }

  WeightParts findParts(Value value) {
    if (!typeOf(value).hasStaticShape() || countOf(value) == 0)
      return {};
    if (Value stored = weights.lookup(value))
      return {{stored, countOf(stored)}};
    if (OpOperand *operand = passedOperandOf(value))
      return partsOf(operand->get());
    Operation *op = value.getDefiningOp();
    if (!op)
      return {};
    if (isView(op)) {
      // A dynamic slice is left whole, since a loop takes each layer in turn.
      WeightParts parts = partsOf(op->getOperand(0));
      if (auto slice = dyn_cast<SliceOp>(op);
          slice && parts.size() == 1 && countOf(value) < parts[0].elements)
        parts[0] = {parts[0].weight, countOf(value),
                    llvm::hash_combine(parts[0].place,
                                       slice.getStartIndicesAttr(),
                                       slice.getLimitIndicesAttr())};
      return parts;
    }
    WeightParts parts;
    for (Value operand : op->getOperands())
      if (isa<ConcatenateOp>(op))
        parts.append(partsOf(operand));
      else if (op->hasTrait<Pointwise>() && parts.empty() &&
               (op->getNumOperands() == 1 ||
                elementsIn(partsOf(operand)) >= countOf(value)))
        // A checkpoint holds the result, as it does for a weight norm.
        parts = partsOf(operand);
    return parts;
  }

  const DenseMap<Value, Value> &weights;
  DenseMap<OpOperand *, const Format *> rounded;
  DenseMap<Value, WeightParts> knownParts;
  /// How many elements of each value are needed unrounded.
  DenseMap<Value, int64_t> reached;
  SmallVector<Value> pending;
  /// The rounded forms so far: their weight, place, format and orientation.
  std::set<std::tuple<void *, size_t, std::string, int64_t>> forms;
  DenseMap<Value, int64_t> roundedElements;
  int64_t roundedBytes = 0;
};

/// JAX writes the arrays that a function closes over as constants.
bool isArrayOfFloats(Value value) {
  return value.getDefiningOp<ConstantOp>() && isFloat(elementOf(value)) &&
         !getSplatElement(value);
}

} // namespace

WeightSizes::WeightSizes(func::FuncOp function, const ProgramOptions &options)
    : function(function), unreadBytes(options.checkpoint.unreadBytes) {
  ArrayRef<int> holders = options.checkpoint.holders;
  for (auto [number, argument] : llvm::enumerate(function.getArguments()))
    if (int holder =
            holders.empty() ? static_cast<int>(number) : holders[number];
        holder >= 0 && isWeightArgument(argument))
      weights[argument] = function.getArgument(holder);
  if (hasMark(function->getParentOp(), mark::pytorch))
    return;
  bool isModel = !weights.empty();
  function.walk([&](Operation *op) {
    if (isa<ConstantOp>(op) && isArrayOfFloats(op->getResult(0)))
      weights[op->getResult(0)] = op->getResult(0);
    if (isContraction(op))
      for (Value operand : op->getOperands())
        isModel |= isArrayOfFloats(originOf(operand));
  });
  // A table of constants does not make a program a model.
  if (!isModel)
    weights.clear();
}

std::optional<int64_t>
WeightSizes::bytesWith(ArrayRef<PlannedSite> sites) const {
  return bytesWith(sites, [&](size_t number) {
    const Recipe::Choice &format = sites[number].round;
    return format ? &*format : nullptr;
  });
}

std::optional<int64_t>
WeightSizes::bytesWith(ArrayRef<PlannedSite> sites,
                       function_ref<const Format *(size_t)> formatOf) const {
  if (weights.empty())
    return std::nullopt;
  SizeCounter counter(weights);
  for (auto [number, planned] : llvm::enumerate(sites))
    if (const Format *format = formatOf(number))
      counter.round(planned, *format);
  return counter.count(function) + unreadBytes;
}

} // namespace rp
