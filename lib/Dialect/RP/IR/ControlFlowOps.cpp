// The type rules and syntax of loops, branches, fusions and checks.

#include "Check.h"
#include "Syntax.h"
#include "rp/Dialect/RP/Sizes.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace rp {
namespace {

/// Infers the results from the first region, and checks that every region takes
/// `arguments` and returns the same types.
LogicalResult infersReturned(const Check &check, RegionRange regions,
                             TypeRange arguments,
                             SmallVectorImpl<Type> &results) {
  if (regions.empty())
    return check.fail("needs at least one region");
  RP_REQUIRE(check.takes(*regions.front(), arguments));
  llvm::append_range(results, returnedBy(*regions.front()).getTypes());
  for (Region *region : regions.drop_front())
    RP_REQUIRE(check.signature(*region, arguments, results));
  return success();
}

} // namespace

LogicalResult verifySignature(Operation *function, TypeRange types) {
  for (Type type : types) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || !tensor.hasStaticShape() ||
        !isElement(tensor.getElementType()) || !isWithinLimits(tensor))
      return emitError(function->getLoc(),
                       "a function's arguments and results must be tensors of "
                       "static shape, within the limits on rank and size, and "
                       "of a supported element type, not ")
             << type;
  }
  return success();
}

bool isStatic(Operation *op) {
  auto isStaticTensor = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape();
  };
  return llvm::all_of(op->getOperandTypes(), isStaticTensor) &&
         llvm::all_of(op->getResultTypes(), isStaticTensor);
}

LogicalResult requireStatic(Operation *op, StringRef what) {
  if (!isa_and_present<RPDialect>(op->getDialect()) || isStatic(op))
    return success();
  return op->emitOpError("is not on tensors of static shape, which ")
         << what << " needs";
}

LogicalResult requireAllStatic(Operation *root, StringRef what) {
  return failure(root->walk([&](Operation *op) {
                       return WalkResult(requireStatic(op, what));
                     })
                     .wasInterrupted());
}

bool hasKernelRegions(Operation *op) {
  return isa<ScalarRegionOpInterface, FusionOp>(op);
}

RP_INFER(IfOp) { return infersReturned(check, op.getRegions(), {}, results); }
RP_INFER(CaseOp) { return infersReturned(check, op.getRegions(), {}, results); }
RP_INFER(FusionOp) {
  return infersReturned(check, op.getRegions(), op.getInputs().getTypes(),
                        results);
}

RP_INFER(WhileOp) {
  TypeRange state = op.getInputs().getTypes();
  llvm::append_range(results, state);
  RP_REQUIRE(check.signature(op.getBody(), state, state));
  return check.signature(op.getCond(), state,
                         scalarOf(IntegerType::get(check.getContext(), 1)));
}

ParseResult WhileOp::parse(OpAsmParser &parser, OperationState &state) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<OpAsmParser::Argument> arguments;
  SmallVector<Unresolved> operands;
  if (parser.parseAssignmentList(arguments, operands) ||
      (!operands.empty() && parser.parseColonTypeList(state.types)) ||
      parser.resolveOperands(operands, state.types, loc, state.operands) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes))
    return failure();
  for (auto [argument, type] : llvm::zip(arguments, state.types))
    argument.type = type;
  return failure(parser.parseKeyword("cond") ||
                 parser.parseRegion(*state.addRegion(), arguments) ||
                 parser.parseKeyword("do") ||
                 parser.parseRegion(*state.addRegion(), arguments));
}

void WhileOp::print(OpAsmPrinter &printer) {
  // The two regions share one list of argument names.
  printer.shadowRegionArgs(getCond(), getBody().getArguments());
  printer << '(';
  llvm::interleaveComma(llvm::zip(getBody().getArguments(), getInputs()),
                        printer, [&](auto pair) {
                          printer << std::get<0>(pair) << " = "
                                  << std::get<1>(pair);
                        });
  printer << ')';
  if (!getInputs().empty())
    printer << " : " << getResultTypes();
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs());
  printer << " cond ";
  printer.printRegion(getCond(), /*printEntryBlockArgs=*/false);
  printer << " do ";
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

std::optional<CheckKind> getCheckKind(StringRef target) {
  return llvm::StringSwitch<std::optional<CheckKind>>(target)
      .StartsWith(requirementPrefix, CheckKind::Equal)
      .Case("check.expect_eq", CheckKind::Equal)
      .Case("check.expect_close", CheckKind::Close)
      .Case("check.expect_almost_eq", CheckKind::AlmostEqual)
      .Default(std::nullopt);
}

LogicalResult CustomCallOp::verify() {
  if (!getCheckKind(getCallTargetName()) &&
      !getCallTargetName().starts_with(observePrefix) &&
      !getCallTargetName().starts_with(setSizePrefix))
    return emitError("custom call '")
           << getCallTargetName() << "' is not supported";
  Check check(*this);
  RP_REQUIRE(check.length("operands", getNumOperands(), 2));
  RP_REQUIRE(check.length("results", getNumResults(), 0));
  return check.type("a second operand", getOperand(1).getType(),
                    getOperand(0).getType());
}

} // namespace rp
