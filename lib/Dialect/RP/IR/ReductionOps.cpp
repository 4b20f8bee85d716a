// The type rules, syntax and regions of reductions and sorts.

#include "Check.h"
#include "Syntax.h"

#include "rp/Dialect/RP/Order.h"

using namespace mlir;

namespace rp {
namespace {

SmallVector<Type> scalarsOf(ValueRange values) {
  return llvm::map_to_vector(
      values, [](Value v) -> Type { return scalarOf(elementOf(v)); });
}

Type predicateType(Value any) {
  return scalarOf(IntegerType::get(any.getContext(), 1));
}

/// Checks the operands and body of a `reduce` or a `reduce_window`.
template <typename Adaptor>
LogicalResult checkReducer(const Check &check, Adaptor op) {
  RP_REQUIRE(check.length("operands", op.getOperands().size(),
                          2 * std::ssize(op.getInputs())));
  RP_REQUIRE(check.sameShapes(op.getInputs()));
  SmallVector<Type> scalars = scalarsOf(op.getInputs());
  for (auto [init, scalar] : llvm::zip(op.getInitValues(), scalars))
    RP_REQUIRE(check.type("an initial value", init.getType(), scalar));
  return check.signature(op.getBody(),
                         llvm::to_vector(llvm::concat<Type>(scalars, scalars)),
                         scalars);
}

LogicalResult infersEach(SmallVectorImpl<Type> &results,
                         ArrayRef<int64_t> shape, ValueRange values) {
  for (Value value : values)
    results.push_back(RankedTensorType::get(shape, elementOf(value)));
  return success();
}

template <typename Op>
Check::WindowAttributes plainWindow(Op op) {
  return {op.getWindowDimensions(),
          op.getWindowStrides(),
          {},
          {},
          op.getPadding(),
          {}};
}

template <typename Op>
Check::WindowAttributes dilatedWindow(Op op) {
  Check::WindowAttributes window = plainWindow(op);
  window.baseDilations = op.getBaseDilations();
  window.windowDilations = op.getWindowDilations();
  return window;
}

FailureOr<Dims> windowCounts(const Check &check,
                             const Check::WindowAttributes &window,
                             Value input) {
  RP_REQUIRE(check.atLeast("window dimensions", window.sizes, 1));
  RP_REQUIRE(check.window(window, shapeOf(input)));
  Dims shape;
  for (auto [dim, size] : llvm::zip(window.get(), shapeOf(input)))
    shape.push_back(dim.count(size));
  return shape;
}

/// Builds the body of `reduce ... applies NAME`.
ParseResult buildCombiner(OpAsmParser &parser, SMLoc loc, StringRef name,
                          OperationState &state) {
  auto known = RegisteredOperationName::lookup(
      ("rp." + name.split('.').second).str(), parser.getContext());
  if (!known || !known->hasTrait<Pointwise>() || state.operands.size() != 2 ||
      state.types.size() != 1 || !isa<RankedTensorType>(state.types.front()))
    return parser.emitError(loc, "cannot apply '")
           << name << "'; expected a binary elementwise op on one input";
  Type scalar = scalarOf(getElementTypeOrSelf(state.types.front()));
  OpBuilder b(parser.getContext());
  Block *body = b.createBlock(state.regions.front().get(), {}, {scalar, scalar},
                              {state.location, state.location});
  OperationState combiner(state.location, *known, body->getArguments(), scalar);
  ReturnOp::create(b, state.location, b.create(combiner)->getResults());
  return success();
}

} // namespace

Operation *getSoleCombiner(Region &region) {
  Block &block = region.front();
  Operation *op = &block.front();
  if (block.getNumArguments() != 2 ||
      op->getNextNode() != block.getTerminator() ||
      !op->hasTrait<Pointwise>() ||
      !(llvm::equal(op->getOperands(), block.getArguments()) ||
        (isa<AddOp, MultiplyOp>(op) &&
         llvm::equal(llvm::reverse(op->getOperands()),
                     block.getArguments()))) ||
      !llvm::equal(op->getResults(), returnedBy(region)))
    return nullptr;
  return op;
}

bool runsInF32(Operation *op) {
  // Up to this many terms, XLA rounds after each one. Short sums do the same,
  // to match XLA bit for bit.
  constexpr int64_t mostRoundedTerms = 16;
  auto reduce = dyn_cast<ReduceOp>(op);
  int64_t terms =
      reduce ? product(pick(shapeOf(op->getOperand(0)), reduce.getDimensions()))
             : product(cast<ReduceWindowOp>(op).getWindowDimensions());
  Type type = elementOf(op->getResult(0));
  return terms > mostRoundedTerms && isFloat(type) && bitsOf(type) < 32 &&
         isa_and_present<AddOp, MultiplyOp>(getSoleCombiner(op->getRegion(0)));
}

Type getRunningType(Operation *op) {
  return runsInF32(op) ? Float32Type::get(op->getContext())
                       : elementOf(op->getResult(0));
}

TypedAttr getReorderableIdentity(ReduceOp op) {
  Operation *combiner = getSoleCombiner(op.getBody());
  Type type = getRunningType(op);
  if (!combiner || isComplex(type))
    return {};
  Builder b(op.getContext());
  if (auto real = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &semantics = real.getFloatSemantics();
    if (isa<MaximumOp, MinimumOp>(combiner) &&
        APFloat::semanticsHasInf(semantics))
      return b.getFloatAttr(
          type, APFloat::getInf(semantics, isa<MaximumOp>(combiner)));
    if (isa<AddOp, MultiplyOp>(combiner) && real.getWidth() >= 32)
      return b.getFloatAttr(type, isa<AddOp>(combiner) ? -0.0 : 1.0);
    return {};
  }
  unsigned width = type.getIntOrFloatBitWidth();
  std::optional<APInt> identity;
  if (isa<AddOp, OrOp, XorOp>(combiner))
    identity = APInt::getZero(width);
  else if (isa<MultiplyOp>(combiner))
    identity = APInt(width, 1);
  else if (isa<AndOp>(combiner))
    identity = APInt::getAllOnes(width);
  else if (isa<MaximumOp>(combiner))
    identity = isSigned(type) ? APInt::getSignedMinValue(width)
                              : APInt::getMinValue(width);
  else if (isa<MinimumOp>(combiner))
    identity = isSigned(type) ? APInt::getSignedMaxValue(width)
                              : APInt::getMaxValue(width);
  return identity ? b.getIntegerAttr(type, *identity) : TypedAttr();
}

int64_t ReduceOp::countRuns(unsigned) { return countOf(getOperand(0)); }

int64_t MapOp::countRuns(unsigned) { return countOf(getOperand(0)); }

int64_t ReduceWindowOp::countRuns(unsigned) {
  return countOf(getResult(0)) *
         (isScan(*this) ? 1 : product(getWindowDimensions()));
}

int64_t SelectAndScatterOp::countRuns(unsigned region) {
  return countOf(getSource()) *
         (region == 0 ? product(getWindowDimensions()) - 1 : 1);
}

int64_t SortOp::getSortedDim() {
  auto dim = static_cast<int64_t>(getDimension());
  return dim < 0 ? dim + rankOf(getOperand(0)) : dim;
}

int64_t SortOp::countRuns(unsigned) {
  Value keys = getOperand(0);
  return countOf(keys) * llvm::Log2_64_Ceil(shapeOf(keys)[getSortedDim()]);
}

RP_INFER(ReduceOp) {
  RP_REQUIRE(checkReducer(check, op));
  Value input = op.getInputs().front();
  RP_REQUIRE(check.dims("dimensions", op.getDimensions(), rankOf(input)));
  return infersEach(
      results,
      pick(shapeOf(input), otherDims(rankOf(input), op.getDimensions())),
      op.getInputs());
}

ParseResult ReduceOp::parse(OpAsmParser &parser, OperationState &state) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<Unresolved> operands, inits;
  if (parser.parseCommaSeparatedList([&] {
        return failure(parser.parseLParen() ||
                       parser.parseOperand(operands.emplace_back()) ||
                       parser.parseKeyword("init") || parser.parseColon() ||
                       parser.parseOperand(inits.emplace_back()) ||
                       parser.parseRParen());
      }))
    return failure();
  llvm::append_range(operands, inits);

  StringRef combiner;
  DenseI64ArrayAttr dimensions;
  FunctionType type;
  if ((succeeded(parser.parseOptionalKeyword("applies")) &&
       parser.parseKeyword(&combiner)) ||
      parser.parseKeyword("across") || parser.parseKeyword("dimensions") ||
      parser.parseEqual() ||
      parser.parseCustomAttributeWithFallback(dimensions) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type) ||
      parser.resolveOperands(operands, type.getInputs(), loc, state.operands))
    return failure();
  state.getOrAddProperties<Properties>().dimensions = dimensions;
  state.addTypes(type.getResults());
  Region *body = state.addRegion();
  if (!combiner.empty())
    return buildCombiner(parser, loc, combiner, state);

  // The arguments are written in pairs of running value and element.
  size_t count = inits.size();
  SmallVector<OpAsmParser::Argument> arguments(2 * count);
  if (parser.parseKeyword("reducer"))
    return failure();
  for (size_t i = 0; i < count; ++i)
    if (parser.parseLParen() ||
        parser.parseArgument(arguments[i], /*allowType=*/true) ||
        parser.parseComma() ||
        parser.parseArgument(arguments[count + i], /*allowType=*/true) ||
        parser.parseRParen())
      return failure();
  return parser.parseRegion(*body, arguments);
}

void ReduceOp::print(OpAsmPrinter &printer) {
  llvm::interleaveComma(llvm::zip(getInputs(), getInitValues()), printer,
                        [&](auto pair) {
                          printer << '(' << std::get<0>(pair)
                                  << " init: " << std::get<1>(pair) << ')';
                        });
  Operation *combiner = getSoleCombiner(getBody());
  bool compact = combiner && combiner->getAttrs().empty();
  if (compact)
    printer << " applies " << combiner->getName();
  printer << " across dimensions = ";
  printDims(printer, getDimensions());
  printer.printOptionalAttrDict((*this)->getAttrs(), {getDimensionsAttrName()});
  printer << " : ";
  printer.printFunctionalType(*this);
  if (compact)
    return;
  printer.printNewline();
  printer << " reducer";
  for (unsigned i = 0, count = getNumResults(); i < count; ++i) {
    printer << '(';
    printer.printRegionArgument(getBody().getArgument(i));
    printer << ", ";
    printer.printRegionArgument(getBody().getArgument(count + i));
    printer << ") ";
  }
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

Window getWindow(ReduceWindowOp op) { return dilatedWindow(op).get(); }
Window getWindow(SelectAndScatterOp op) { return plainWindow(op).get(); }

std::optional<Cumulation> getCumulation(ReduceWindowOp op) {
  Window window = getWindow(op);
  auto moves = [](const WindowDim &dim) { return !dim.isTrivial(); };
  if (llvm::count_if(window, moves) != 1)
    return std::nullopt;
  int64_t axis = llvm::find_if(window, moves) - window.begin(),
          length = shapeOf(op.getOperand(0))[axis];
  const WindowDim &dim = window[axis];
  if (dim.size != length || dim.stride != 1 || dim.baseDilation != 1 ||
      dim.windowDilation != 1 || std::min(dim.low, dim.high) != 0 ||
      dim.low + dim.high != length - 1)
    return std::nullopt;
  return Cumulation{axis, length, /*isReversed=*/dim.high > 0};
}

RP_INFER(ReduceWindowOp) {
  RP_REQUIRE(checkReducer(check, op));
  FailureOr<Dims> shape =
      windowCounts(check, dilatedWindow(op), op.getInputs().front());
  RP_REQUIRE(shape);
  return infersEach(results, *shape, op.getInputs());
}

RP_INFER(SelectAndScatterOp) {
  Value x = op.getOperand();
  Type scalar = scalarOf(elementOf(x));
  FailureOr<Dims> shape = windowCounts(check, plainWindow(op), x);
  RP_REQUIRE(shape);
  RP_REQUIRE(check.type("a source", op.getSource().getType(),
                        typeOf(x).clone(*shape)));
  RP_REQUIRE(
      check.type("an initial value", op.getInitValue().getType(), scalar));
  RP_REQUIRE(
      check.signature(op.getSelect(), {scalar, scalar}, predicateType(x)));
  results.push_back(x.getType());
  return check.signature(op.getScatter(), {scalar, scalar}, scalar);
}

RP_INFER(MapOp) {
  RP_REQUIRE(check.sameShapes(op.getInputs()));
  Value first = op.getInputs().front();
  if (op.getDimensions() != ArrayRef(sequence(rankOf(first))))
    return check.fail("maps over ", listed(op.getDimensions()),
                      ", but must map over every dimension in order");
  RP_REQUIRE(check.takes(op.getBody(), scalarsOf(op.getInputs())));
  OperandRange returned = returnedBy(op.getBody());
  if (returned.size() != 1 || !isa<RankedTensorType>(returned[0].getType()) ||
      rankOf(returned[0]) != 0)
    return check.fail("has a region that must return one scalar");
  return infersEach(results, shapeOf(first), returned);
}

RP_INFER(SortOp) {
  RP_REQUIRE(check.sameShapes(op.getInputs()));
  Value first = op.getInputs().front();
  auto dim = static_cast<int64_t>(op.getDimension());
  RP_REQUIRE(check.dims("dimensions", dim < 0 ? dim + rankOf(first) : dim,
                        rankOf(first)));
  SmallVector<Type> pairs;
  for (Type scalar : scalarsOf(op.getInputs()))
    pairs.append(2, scalar);
  RP_REQUIRE(check.signature(op.getBody(), pairs, predicateType(first)));
  return infersEach(results, shapeOf(first), op.getInputs());
}

RP_INFER(TopKOp) {
  Value x = op.getOperand();
  Dims shape(shapeOf(x));
  int64_t k = op.getKAttr().getInt();
  if (shape.empty() || k < 0 || k > shape.back())
    return check.fail("cannot take ", k, " along the last dimension of ",
                      x.getType());
  shape.back() = k;
  RP_REQUIRE(infers(results, shape, elementOf(x)));
  return infers(results, shape, IntegerType::get(x.getContext(), 32));
}

} // namespace rp
