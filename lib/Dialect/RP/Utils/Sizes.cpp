// Reads, evaluates and adds to a module's symbolic sizes.

#include "rp/Dialect/RP/Sizes.h"

#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

/// Wherever a rule depends on a size, a symbolic one must count as large. So a
/// stand-in is above every such threshold.
constexpr int64_t leastStandIn = 521, mostStandIn = 1 << 20;

bool isPrime(int64_t number) {
  for (int64_t factor = 2; factor * factor <= number; ++factor)
    if (number % factor == 0)
      return false;
  return true;
}

/// Calls `visit` with the position of each stand-in in `number`, as often as it
/// occurs. Returns the static factor.
int64_t factorize(int64_t number, ArrayRef<int64_t> standIns,
                  function_ref<void(size_t)> visit) {
  for (auto [position, standIn] : llvm::enumerate(standIns))
    for (; standIn && number && number % standIn == 0; number /= standIn)
      visit(position);
  return number;
}

/// The expression, with the sizes' names in place of its symbols.
std::string spell(AffineExpr expression, ArrayRef<SizeAttr> sizes) {
  std::string text = llvm::formatv("{0}", expression), spelled;
  for (StringRef rest = text; !rest.empty();) {
    unsigned position = 0;
    if (!rest.consume_front("s") || rest.consumeInteger(10, position))
      spelled += rest.front(), rest = rest.drop_front();
    else if (StringAttr name = sizes[position].getName())
      spelled += name.getValue();
    else if (AffineMapAttr value = sizes[position].getValue())
      spelled += "(" + spell(value.getValue().getResult(0), sizes) + ")";
    else
      spelled += "?";
  }
  return spelled;
}

} // namespace

std::optional<int64_t> evaluate(AffineExpr expression,
                                ArrayRef<int64_t> values) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expression))
    return constant.getValue();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expression))
    return values[symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expression);
  std::optional<int64_t> x = evaluate(binary.getLHS(), values),
                         y = evaluate(binary.getRHS(), values);
  if (!x || !y)
    return std::nullopt;
  if (binary.getKind() == AffineExprKind::Add)
    return llvm::checkedAdd(*x, *y);
  if (binary.getKind() == AffineExprKind::Mul)
    return llvm::checkedMul(*x, *y);
  if (*y <= 0)
    return std::nullopt;
  if (binary.getKind() == AffineExprKind::Mod)
    return llvm::mod(*x, *y);
  return binary.getKind() == AffineExprKind::FloorDiv
             ? llvm::divideFloorSigned(*x, *y)
             : llvm::divideCeilSigned(*x, *y);
}

Sizes::Sizes(Operation *op)
    : module(isa<ModuleOp>(op) ? cast<ModuleOp>(op)
                               : op->getParentOfType<ModuleOp>()) {
  if (auto listed =
          module ? module->getAttrOfType<ArrayAttr>(sizesAttrName) : nullptr)
    for (SizeAttr size : listed.getAsRange<SizeAttr>())
      append(size);
}

void Sizes::append(SizeAttr size) {
  std::optional<int64_t> typical = size.getTypical();
  if (AffineMapAttr value = size.getValue())
    typical = rp::evaluate(value.getValue().getResult(0), typicals);
  all.push_back(size);
  standIns.push_back(size.getStandIn());
  typicals.push_back(std::max<int64_t>(typical.value_or(1), 1));
}

int64_t Sizes::symbolsIn(int64_t number) const {
  return number ? number / factorize(number, standIns, [](size_t) {}) : 1;
}

bool Sizes::isSymbolic(ArrayRef<int64_t> numbers) const {
  return llvm::any_of(numbers, [&](int64_t x) { return isSymbolic(x); });
}

bool Sizes::isSymbolic(TypeRange types) const {
  return !empty() && llvm::any_of(types, [&](Type type) {
    auto shaped = dyn_cast<ShapedType>(type);
    return shaped && shaped.hasRank() && isSymbolic(shaped.getShape());
  });
}

bool Sizes::isUsedBy(Operation *op) const {
  auto uses = [&](Operation *inner) {
    auto size = dyn_cast<SizeOp>(inner);
    return WalkResult(failure(
        isSymbolic(inner->getOperandTypes()) ||
        isSymbolic(inner->getResultTypes()) || inner->hasAttr(shapeAttrName) ||
        (size && isSymbolic(size.getNumberAttr().getInt()))));
  };
  return !empty() && op->walk(uses).wasInterrupted();
}

int64_t Sizes::valueOf(int64_t number, ArrayRef<int64_t> values) const {
  uint64_t value = 1;
  int64_t factor = factorize(number, standIns, [&](size_t position) {
    value = llvm::SaturatingMultiply<uint64_t>(value, values[position]);
  });
  // Any value beyond the limits will do, if it does not overflow.
  value = std::min<uint64_t>(
      llvm::SaturatingMultiply<uint64_t>(value, std::abs(factor)), INT64_MAX);
  return static_cast<int64_t>(value) * (factor < 0 ? -1 : 1);
}

RankedTensorType Sizes::typeFor(Type shaped, ArrayRef<int64_t> values) const {
  RankedTensorType type = tensorLike(shaped);
  return type.clone(llvm::map_to_vector(
      type.getShape(), [&](int64_t size) { return valueOf(size, values); }));
}

RankedTensorType Sizes::withDynamicDims(Type shaped) const {
  RankedTensorType type = tensorLike(shaped);
  return type.clone(llvm::map_to_vector(type.getShape(), [&](int64_t size) {
    return isSymbolic(size) ? ShapedType::kDynamic : size;
  }));
}

AffineExpr Sizes::expressionOf(int64_t number) const {
  MLIRContext *context = module->getContext();
  AffineExpr symbols = getAffineConstantExpr(1, context);
  int64_t factor = factorize(number, standIns, [&](size_t position) {
    symbols = symbols * getAffineSymbolExpr(position, context);
  });
  return symbols * factor;
}

AffineMapAttr Sizes::mapOf(AffineExpr expression) const {
  return AffineMapAttr::get(AffineMap::get(0, all.size(), expression));
}

llvm::Expected<Dims> Sizes::evaluate(ArrayRef<int64_t> given) const {
  auto isGiven = [](SizeAttr size) { return !size.getValue(); };
  if (int64_t count = llvm::count_if(all, isGiven); count != std::ssize(given))
    return llvm::createStringError(llvm::formatv(
        "expected {0} sizes, but found {1}", count, given.size()));
  Dims values;
  for (SizeAttr size : all) {
    std::optional<int64_t> value =
        isGiven(size)
            ? given.consume_front()
            : rp::evaluate(size.getValue().getValue().getResult(0), values);
    if (!value || *value < size.getLeast() || *value > size.getMost()) {
      bool isLow = value && *value < size.getLeast();
      return llvm::createStringError(llvm::formatv(
          "the size {0} must be at {1} {2}, but is {3}",
          spell(getAffineSymbolExpr(values.size(), size.getContext()), all),
          isLow ? "least" : "most", isLow ? size.getLeast() : size.getMost(),
          value ? std::to_string(*value) : "undefined"));
    }
    values.push_back(*value);
  }
  return values;
}

llvm::Expected<Dims> Sizes::findGiven(TypeRange types,
                                      ArrayRef<Dims> shapes) const {
  Dims given;
  for (auto [position, size] : llvm::enumerate(all)) {
    if (size.getValue())
      continue;
    std::optional<int64_t> found;
    for (auto [type, shape] : llvm::zip(types, shapes))
      for (auto [wanted, actual] :
           llvm::zip(cast<ShapedType>(type).getShape(), shape))
        if (!found && symbolsIn(wanted) == size.getStandIn())
          found = actual / (wanted / size.getStandIn());
    if (!found)
      return llvm::createStringError(
          "no argument's shape gives the size " +
          spell(getAffineSymbolExpr(position, size.getContext()), all));
    given.push_back(*found);
  }
  return given;
}

int64_t Sizes::add(StringRef name, AffineExpr value, int64_t least,
                   std::optional<int64_t> typical, int64_t most) {
  if (!std::exchange(hasSeenModule, true))
    module.walk([&](Operation *op) {
      auto avoidShapes = [&](TypeRange types) {
        for (Type type : types)
          if (auto shaped = dyn_cast<RankedTensorType>(type))
            avoided.insert_range(shaped.getShape());
      };
      avoidShapes(op->getOperandTypes());
      avoidShapes(op->getResultTypes());
      if (auto function = dyn_cast<FunctionOpInterface>(op))
        avoidShapes(function.getArgumentTypes());
      for (NamedAttribute attribute : op->getAttrs())
        if (auto numbers = dyn_cast<DenseI64ArrayAttr>(attribute.getValue()))
          avoided.insert_range(numbers.asArrayRef());
        else if (auto number = dyn_cast<IntegerAttr>(attribute.getValue());
                 number && isa<SizeOp>(op))
          avoided.insert(number.getInt());
    });
  int64_t prime = leastStandIn;
  auto isMultiple = [&](int64_t x) { return x != 0 && x % prime == 0; };
  while (!isPrime(prime) || llvm::any_of(standIns, isMultiple) ||
         llvm::any_of(avoided, isMultiple))
    ++prime;
  Builder b(module);
  append(SizeAttr::get(
      b.getContext(), name.empty() ? nullptr : b.getStringAttr(name), prime,
      value ? mapOf(value) : nullptr, least, most, typical.value_or(256)));
  module->setAttr(sizesAttrName, b.getArrayAttr({all.begin(), all.end()}));
  return prime;
}

int64_t Sizes::divideUp(int64_t number, int64_t divisor) {
  if (number % divisor == 0 || !isSymbolic({number, divisor}))
    return llvm::divideCeilSigned(number, divisor);
  AffineExpr value = expressionOf(number).ceilDiv(expressionOf(divisor));
  for (SizeAttr size : all)
    if (size.getStandIn() && size.getValue() &&
        size.getValue().getValue().getResult(0) == value)
      return size.getStandIn();
  return add("", value);
}

void Sizes::require(AffineExpr value, int64_t least, int64_t most) {
  value = simplifyAffineExpr(value, 0, all.size());
  auto known = dyn_cast<AffineConstantExpr>(value);
  if ((known && known.getValue() >= least && known.getValue() <= most) ||
      llvm::any_of(all, [&](SizeAttr size) {
        return size.getValue() &&
               size.getValue().getValue().getResult(0) == value &&
               size.getLeast() >= least && size.getMost() <= most;
      }))
    return;
  Builder b(module);
  append(SizeAttr::get(b.getContext(), nullptr, 0, mapOf(value), least, most,
                       256));
  module->setAttr(sizesAttrName, b.getArrayAttr({all.begin(), all.end()}));
}

LogicalResult verifySizes(Operation *module, Attribute sizes) {
  auto listed = dyn_cast<ArrayAttr>(sizes);
  if (!listed || !llvm::all_of(listed, llvm::IsaPred<SizeAttr>))
    return module->emitOpError("needs an array of #rp.size for '")
           << sizesAttrName << "'";
  DenseSet<int64_t> taken;
  for (auto [position, size] : llvm::enumerate(listed.getAsRange<SizeAttr>())) {
    int64_t prime = size.getStandIn();
    AffineMapAttr value = size.getValue();
    if ((prime != 0 || !value) &&
        (prime < leastStandIn || prime > mostStandIn || !isPrime(prime) ||
         !taken.insert(prime).second || size.getLeast() < 0))
      return module->emitOpError("has ")
             << size << ", which must not be negative, and needs its own "
             << "prime from " << leastStandIn << " to " << mostStandIn
             << " as its stand_in";
    if (value && (value.getValue().getNumDims() != 0 ||
                  value.getValue().getNumResults() != 1 ||
                  value.getValue().getNumSymbols() > position))
      return module->emitOpError("has ")
             << size << ", whose value must be one expression of the "
             << position << " sizes before it";
  }
  return success();
}

LogicalResult requireNoSizes(ModuleOp module, StringRef what) {
  if (Sizes(module).empty())
    return success();
  return emitError(module.getLoc())
         << what << " needs static shapes, but the program has symbolic sizes";
}

Value buildSize(TensorBuilder &b, int64_t number) {
  Type word = scalarOf(b.getI64Type());
  Operation *parent = b.getInsertionBlock()->getParentOp();
  return parent && Sizes(parent).isSymbolic(number)
             ? b.make<SizeOp>(word, b.getI64IntegerAttr(number))
             : b.splat(word, b.getI64IntegerAttr(number));
}

} // namespace rp
