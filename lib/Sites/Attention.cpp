// Recognizes attention in a program's ops, so that a kernel can replace them.

#include "rp/Sites/Attention.h"

#include "KeysAndValues.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Masks.h"
#include "rp/Sites/Sites.h"

using namespace mlir;

namespace rp {
namespace {

using Step = Attention::Step;

/// Whether the op only moves, converts or rounds the elements of its first
/// operand, or repeats them.
bool passesThrough(Operation *op) {
  return isa_and_present<BroadcastInDimOp, ConvertOp, CopyOp, DequantizeOp,
                         QuantizeOp, ReshapeOp, RoundingOpInterface,
                         TransposeOp>(op);
}

std::optional<double> numberIn(Value x) {
  x = originOf(x);
  // A rounding leaves a mask as it is.
  if (auto select = x.getDefiningOp<SelectOp>();
      select && hasMark(originOf(select->getOperand(2)), mark::unmasked))
    return numberIn(select->getOperand(1));
  Attribute element = getSplatElement(x);
  if (auto real = dyn_cast_if_present<FloatAttr>(element))
    return real.getValueAsDouble();
  if (auto whole = dyn_cast_if_present<IntegerAttr>(element))
    return static_cast<double>(whole.getValue().getSExtValue());
  return std::nullopt;
}

/// The one number that `x` repeats, or null.
Value scalarIn(Value x) {
  while (isa_and_present<BroadcastInDimOp, ConvertOp, ReshapeOp>(
      x.getDefiningOp()))
    x = x.getDefiningOp()->getOperand(0);
  return countOf(x) == 1 || numberIn(x) ? x : nullptr;
}

bool isReduced(Value x) {
  return llvm::any_of(x.getUsers(), [](Operation *user) {
    return isa<ReduceOp>(user) ||
           ((passesThrough(user) || isa<SelectOp>(user)) &&
            isReduced(user->getResult(0)));
  });
}

/// Whether `x` has the logarithm of a sum in it, as a `log_softmax` does.
bool hasLogOfSum(Value x, bool isInLog = false, int steps = 12) {
  Operation *op = originOf(x).getDefiningOp();
  if (!op || isa<ReduceOp>(op) || steps == 0)
    return isInLog && isa_and_present<ReduceOp>(op);
  return (passesThrough(op) ||
          isa<AbsOp, AddOp, LogOp, SelectOp, SubtractOp>(op)) &&
         llvm::any_of(op->getOperands(), [&](Value y) {
           return hasLogOfSum(y, isInLog || isa<LogOp>(op), steps - 1);
         });
}

/// The `select` that defines `x`, if it puts `fill` where its condition fails.
SelectOp maskingOf(Value x, double fill) {
  auto select = x.getDefiningOp<SelectOp>();
  return select && numberIn(select->getOperand(2)) == fill ? select : nullptr;
}

/// Whether two conditions are one value, or the same broadcast of one.
bool isSameMask(Value x, Value y) {
  auto first = x.getDefiningOp<BroadcastInDimOp>(),
       second = y.getDefiningOp<BroadcastInDimOp>();
  return x == y ||
         (first && second && x.getType() == y.getType() &&
          first.getBroadcastDimensions() == second.getBroadcastDimensions() &&
          isSameMask(first.getOperand(), second.getOperand()));
}

/// Walks back from the second dot to the first, and then forward again to learn
/// where the axes lie. A method that fails sets `obstacle`.
class AttentionMatcher {
public:
  explicit AttentionMatcher(const KeysAndValues &uses) : uses(uses) {
    found.scoresDot = uses.keys->getOwner();
    found.valuesDot = uses.values->getOwner();
    found.swapsScores = uses.keys->getOperandNumber() == 0;
    found.swapsValues = uses.values->getOperandNumber() == 0;
    products = found.scoresDot->getResult(0);
    hasOneKey = MatrixSizes::of(found.valuesDot).depth == 1;
  }

  bool run() {
    return followWeights() && followScores() && layOut() && readSteps() &&
           findResult() && checkZeroings();
  }

  Attention found;
  std::string obstacle;

private:
  bool refuse(const Twine &why) {
    obstacle = why.str();
    return false;
  }

  bool refuseOp(Value x, const Twine &where) {
    Operation *op = x.getDefiningOp();
    return refuse("it has '" +
                  (op ? op->getName().stripDialect() : "a loop's state") +
                  "' " + where);
  }

  /// Whether `x` is computed, element by element, from the first dot.
  bool isScores(Value x) {
    Operation *op = x.getDefiningOp();
    if (x == products)
      return true;
    if (!op || isContraction(op) || countOf(x) < countOf(products) ||
        (op->getBlock() == products.getParentBlock() &&
         op->isBeforeInBlock(found.scoresDot)))
      return false;
    if (auto known = areScores.find(x); known != areScores.end())
      return known->second;
    bool isFromDot =
        llvm::any_of(op->getOperands(), [&](Value y) { return isScores(y); });
    return areScores[x] = isFromDot;
  }

  /// Whether the condition is a reduction of a comparison of the scores.
  bool isOfWholeRows(Value condition) {
    Operation *op = originOf(condition).getDefiningOp();
    if (isa_and_present<NotOp>(op))
      return isOfWholeRows(op->getOperand(0));
    return (isa_and_present<ReduceOp>(op) || (op && hasOneKey)) &&
           isScores(op->getOperand(0));
  }

  /// Adds this operand of the op that defines `x` to the path, and returns it.
  Value stepBack(Value x, unsigned operand) {
    path.push_back(&x.getDefiningOp()->getOpOperand(operand));
    return path.back()->get();
  }

  void noteRounding(Operation *op) {
    std::optional<Format> format;
    if (auto round = dyn_cast<RoundingOpInterface>(op))
      format = round.getStaticFormat();
    else if (auto quantize = dyn_cast<QuantizeOp>(op))
      format = quantize.getStaticFormat();
    else if (Type type = elementOf(op->getResult(0));
             isa<ConvertOp>(op) && isFloat(type) &&
             bitsOf(type) < bitsOf(elementOf(uses.values->get())))
      format = formatOfType(type);
    if (format &&
        (!found.weightFormat || format->bits() < found.weightFormat->bits()))
      found.weightFormat = format;
  }

  /// Goes back to the exponential.
  bool followWeights() {
    Value x = found.valuesDot->getOperand(found.swapsValues);
    for (Operation *op = nullptr;
         !isa_and_present<ExpOp>(op = x.getDefiningOp());) {
      // PyTorch zeroes the weights of a query that sees no key.
      if (isa_and_present<SelectOp>(op) && !norm &&
          numberIn(op->getOperand(1)) == 0 && isScores(op->getOperand(2)) &&
          isOfWholeRows(op->getOperand(0))) {
        x = stepBack(x, 2);
        continue;
      }
      if (SelectOp zeroing = norm ? nullptr : maskingOf(x, 0)) {
        zeroings.push_back(zeroing);
        x = stepBack(x, 1);
        continue;
      }
      if (passesThrough(op) && countOf(op->getOperand(0)) == countOf(x)) {
        if (norm)
          found.inner.insert(op);
        else
          noteRounding(op);
        x = stepBack(x, 0);
        continue;
      }
      if (norm || !isa_and_present<DivideOp, MultiplyOp>(op) || !isScores(x))
        return refuseOp(
            x, "between its softmax and its second dot" +
                   Twine(isa_and_present<DivideOp, MultiplyOp, SelectOp>(op)
                             ? ", as dropout does"
                             : ""));
      unsigned side = isa<MultiplyOp>(op) && !isScores(op->getOperand(0));
      norm = &op->getOpOperand(1 - side);
      x = stepBack(x, side);
    }
    powers = x;
    for (OpOperand *use : path)
      found.weights.push_back(use->getOwner()->getResult(0));
    found.inner.insert(x.getDefiningOp());
    return true;
  }

  /// Goes on to the first dot.
  bool followScores() {
    Value x = stepBack(powers, 0);
    for (firstStep = path.size(); x != products;) {
      Operation *op = x.getDefiningOp();
      auto own = llvm::filter_to_vector(
          llvm::seq(op ? op->getNumOperands() : 0),
          [&](unsigned number) { return isScores(op->getOperand(number)); });
      if (own.empty() || countOf(x) != countOf(products) ||
          !(passesThrough(op) || isa<AddOp, DivideOp, MaximumOp, MultiplyOp,
                                     SelectOp, SubtractOp, TanhOp>(op)))
        return refuseOp(x, "between its first dot and its softmax");
      // Only a row's maximum may come from the scores too.
      if (own.size() > 1 && !passesThrough(op) &&
          !(hasOneKey && isa<SubtractOp>(op)))
        return refuse("it combines its scores with themselves");
      found.inner.insert(op);
      x = stepBack(x, own.front());
    }
    found.inner.insert(found.scoresDot);
    return true;
  }

  bool layOut() {
    Digits digits = digitsOfScores(found.scoresDot, found.swapsScores);
    laid[products] = digits;
    bool isLaid =
        lay(found.queries, found.scoresDot, theResult, found.swapsScores,
            digits) &&
        lay(found.keys, found.scoresDot, theResult, !found.swapsScores, digits);
    for (OpOperand *use : llvm::reverse(path)) {
      Attention::Laid next;
      isLaid &= lay(next, use->getOwner(), use->getOperandNumber(), theResult,
                    digits);
      laid[next.value] = digits = next.digits;
    }
    Operation *dot = found.valuesDot;
    unsigned side = found.swapsValues;
    if (!isLaid || !lay(found.values, dot, side, 1 - side, digits) ||
        !lay(found.result, dot, side, theResult, digits) ||
        !digits.isMadeOf(ScoreAxis::Columns, shapeOf(dot->getOperand(side)),
                         summedDimsOf(dot, side)))
      return refuse("its second dot does not sum over just the keys");
    for (ScoreAxis axis :
         {ScoreAxis::Heads, ScoreAxis::Groups, ScoreAxis::Rows})
      if (int64_t own = found.values.digits.extentOf(axis);
          own != 1 && (axis == ScoreAxis::Rows || own != digits.extentOf(axis)))
        return refuse("its two dots divide it into heads in different ways");
    return true;
  }

  static bool lay(Attention::Laid &into, Operation *op, unsigned from,
                  unsigned to, const Digits &digits) {
    std::optional<Digits> carried = carry(op, from, to, digits);
    into = {to == theResult ? op->getResult(0) : op->getOperand(to),
            carried.value_or(Digits())};
    return carried.has_value();
  }

  /// Whether `x`, which is laid out by `digits`, repeats for each query a
  /// reduction over the keys. A sum must be that of `powers`. Frameworks guard
  /// both the maximum and the sum against a query that sees no key.
  bool isPerQuery(Value x, Digits digits, bool isSum) {
    SmallVector<Operation *> ops;
    for (Operation *op = x.getDefiningOp(); op; op = x.getDefiningOp()) {
      if (auto reduce = dyn_cast<ReduceOp>(op)) {
        Value source = reduce.getOperand(0);
        // JAX masks the operand of each reduction anew.
        if (SelectOp masking = maskingOf(source, isSum ? 0 : -HUGE_VAL);
            masking && !laid.contains(source)) {
          ops.push_back(masking);
          source = masking->getOperand(1);
          if (isSum)
            zeroings.push_back(masking);
        }
        for (; isa_and_present<ConvertOp>(source.getDefiningOp()) &&
               !laid.contains(source);
             source = source.getDefiningOp()->getOperand(0))
          ops.push_back(source.getDefiningOp());
        const Digits own = laid.lookup(source);
        if (!laid.contains(source) ||
            !own.isMadeOf(ScoreAxis::Columns, shapeOf(source),
                          reduce.getDimensions()) ||
            carry(op, 0, theResult, own) != digits ||
            (isSum && (originOf(source) != powers ||
                       reduce.getBody().getOps<AddOp>().empty())))
          return false;
        op->walk([&](Operation *each) { ops.push_back(each); });
        break;
      }
      if (hasOneKey && laid.contains(x))
        break;
      std::optional<unsigned> next = guardedOperandOf(op);
      std::optional<Digits> before =
          next ? carry(op, theResult, *next, digits) : std::nullopt;
      if (!before)
        return false;
      ops.push_back(op);
      digits = *before;
      x = op->getOperand(*next);
    }
    if (!x.getDefiningOp())
      return false;
    found.inner.insert_range(ops);
    return true;
  }

  static std::optional<unsigned> guardedOperandOf(Operation *op) {
    if (passesThrough(op))
      return 0;
    if (!isa<MaximumOp, SelectOp>(op))
      return std::nullopt;
    unsigned last = op->getNumOperands() - 1;
    for (unsigned side : {last - 1, last})
      if (std::optional<double> number = numberIn(op->getOperand(side));
          number && (isa<SelectOp>(op) || std::isinf(*number)))
        return 2 * last - 1 - side;
    return std::nullopt;
  }

  /// Whether this operand of a division or a product normalizes the weights.
  bool normalizes(OpOperand &use, Digits digits) {
    Value x = use.get();
    if (isa<DivideOp>(use.getOwner()))
      return use.getOperandNumber() == 1 && isPerQuery(x, digits, true);
    for (; passesThrough(x.getDefiningOp());
         x = x.getDefiningOp()->getOperand(0))
      digits =
          carry(x.getDefiningOp(), theResult, 0, digits).value_or(Digits());
    auto inverse = x.getDefiningOp<DivideOp>();
    if (!inverse || numberIn(inverse->getOperand(0)) != 1 ||
        !isPerQuery(inverse->getOperand(1), digits, true))
      return false;
    found.inner.insert(inverse);
    return true;
  }

  bool readSteps() {
    bool hasTanh = false, hasTerms = false;
    for (OpOperand *use : llvm::reverse(ArrayRef(path).drop_front(firstStep))) {
      Operation *op = use->getOwner();
      if (passesThrough(op))
        continue;
      if (!readStep(*use))
        return false;
      if (isa<TanhOp>(op) && (std::exchange(hasTanh, true) || hasTerms))
        return refuse("it has a 'tanh' that is no soft cap of the products");
      hasTerms |= !isa<DivideOp, MultiplyOp, TanhOp>(op);
    }
    return true;
  }

  bool readStep(OpOperand &use) {
    Operation *op = use.getOwner();
    unsigned side = use.getOperandNumber();
    const Digits digits = laid.at(use.get());
    auto add = [&](Step::Kind kind, Value operand = nullptr,
                   Value condition = nullptr) {
      found.steps.push_back({kind, operand, condition, digits});
      return true;
    };
    if (isa<TanhOp>(op))
      return add(Step::Tanh);
    Value other =
        op->getOperand(isa<SelectOp>(op) && side > 0 ? 3 - side : 1 - side);
    if (isa<SelectOp>(op))
      return side > 0 ? add(side == 1 ? Step::Keep : Step::Drop, other,
                            op->getOperand(0))
                      : refuse("it has a condition that depends on its scores");
    if (isa<MaximumOp>(op))
      return Masks::isMaskValue(numberIn(other).value_or(0))
                 ? add(Step::AtLeast, other)
                 : refuse("it bounds its scores by something that is no mask");
    if (isa<AddOp>(op))
      return add(Step::Add, other);
    if (side == 1 && !isa<MultiplyOp>(op))
      return refuseOp(op->getResult(0), "with the scores on its right");
    // The softmax is the same without the maximum.
    if (isa<SubtractOp>(op))
      return isPerQuery(other, digits, false) || add(Step::Subtract, other);
    Value factor = scalarIn(other);
    return factor
               ? add(isa<DivideOp>(op) ? Step::Divide : Step::Multiply, factor)
               : refuse("it scales its scores by more than one number");
  }

  /// The weights are divided by their sum either before the dot or after it.
  bool findResult() {
    if (norm)
      return normalizes(*norm, laid.at(norm->getOwner()->getResult(0))) ||
             refuseOp(norm->getOwner()->getResult(0),
                      "of its weights with something other than their sum");
    SmallVector<Attention::Laid> reached{found.result};
    while (!reached.empty()) {
      Attention::Laid x = reached.pop_back_val();
      for (OpOperand &use : x.value.getUses()) {
        Operation *op = use.getOwner();
        Attention::Laid next;
        if (!(passesThrough(op) || isa<DivideOp, MultiplyOp>(op)) ||
            !lay(next, op, use.getOperandNumber(), theResult, x.digits) ||
            countOf(next.value) != countOf(x.value))
          continue;
        if (isa<ConvertOp, ReshapeOp, RoundingOpInterface>(op)) {
          reached.push_back(next);
        } else if (!passesThrough(op) &&
                   normalizes(op->getOpOperand(1 - use.getOperandNumber()),
                              next.digits)) {
          found.inner.insert(found.valuesDot);
          found.result = next;
          return true;
        }
      }
    }
    return refuse(hasLogOfSum(powers.getDefiningOp()->getOperand(0))
                      ? "it takes the exponential of a log_softmax; use softmax"
                      : "it does not divide its weights by their sum");
  }

  /// Weights may be zeroed only where a mask of -inf has zeroed them already.
  bool checkZeroings() {
    auto isImplied = [&](SelectOp zeroing) {
      return llvm::any_of(found.steps, [&](const Step &step) {
        return step.kind == Step::Keep && numberIn(step.operand) == -HUGE_VAL &&
               isSameMask(step.condition, zeroing->getOperand(0)) &&
               step.digits == laid.lookup(zeroing->getOperand(1));
      });
    };
    return llvm::all_of(zeroings, isImplied) ||
           refuse("it zeroes some of its weights, as dropout does");
  }

  KeysAndValues uses;
  SmallVector<SelectOp> zeroings;
  /// The results of the first dot and of the exponential.
  Value products, powers;
  /// With one key, a reduction may be missing.
  bool hasOneKey;
  /// The uses that lead from the second dot back to the first. Those from
  /// `firstStep` on come before the exponential.
  SmallVector<OpOperand *> path;
  size_t firstStep = 0;
  /// The sum or its inverse, where it meets the weights.
  OpOperand *norm = nullptr;
  DenseMap<Value, Digits> laid;
  DenseMap<Value, bool> areScores;
};

} // namespace

bool Attention::endsIn(Operation *op) {
  std::optional<KeysAndValues> uses =
      isContraction(op) ? findKeysAndValues(op) : std::nullopt;
  if (!uses)
    return false;
  // A sigmoid has no sum, and a router weights other values for each token.
  MatrixSizes size = MatrixSizes::of(op);
  return (size.depth == 1 || isReduced(uses->exponential->getResult(0)) ||
          hasLogOfSum(uses->exponential->getOperand(0))) &&
         size.batches <= MatrixSizes::of(uses->keys->getOwner()).batches;
}

llvm::Expected<Attention> Attention::of(Operation *valuesDot) {
  std::optional<KeysAndValues> uses =
      isContraction(valuesDot) ? findKeysAndValues(valuesDot) : std::nullopt;
  std::string obstacle = "it has no softmax of another dot";
  if (uses) {
    AttentionMatcher matcher(*uses);
    if (matcher.run())
      return std::move(matcher.found);
    obstacle = matcher.obstacle;
  }
  std::string layer = layerOf(valuesDot);
  return llvm::createStringError(
      "no attention kernel can compute " +
      (layer.empty() ? "this attention" : "the attention in '" + layer + "'") +
      ", because " + obstacle);
}

std::optional<AttentionKernel> getKernel(Operation *op) {
  auto text = op->getAttrOfType<StringAttr>(kernelAttrName);
  return text ? llvm::expectedToOptional(AttentionKernel::parse(text))
              : std::nullopt;
}

void setKernel(Operation *op, const std::optional<AttentionKernel> &kernel) {
  if (kernel)
    op->setDiscardableAttr(kernelAttrName,
                           StringAttr::get(op->getContext(), kernel->str()));
  else
    op->removeDiscardableAttr(kernelAttrName);
}

} // namespace rp
