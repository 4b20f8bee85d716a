// Builds and verifies `lrp` twins in terms of their `rp` ops.

#include "rp/Dialect/LRP/LRPOps.h"

#include "mlir/IR/IRMapping.h"
#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp::lrp {
namespace {

/// Creates the op with the same name and attributes in another dialect, with
/// empty regions.
Operation *createNamesake(OpBuilder &builder, Operation *op, StringRef dialect,
                          ValueRange operands, TypeRange results) {
  OperationState state(op->getLoc(),
                       (dialect + "." + op->getName().stripDialect()).str(),
                       operands, results, op->getAttrs());
  for (unsigned i = 0; i < op->getNumRegions(); ++i)
    state.addRegion();
  return builder.create(state);
}

Operation *createTensorOp(TwinOp twin, Block &block) {
  for (Value input : twin.getInputs())
    block.addArgument(tensorLike(input.getType()), input.getLoc());
  SmallVector<Type> results;
  for (Value output : twin.getOutputs())
    results.push_back(tensorLike(output.getType()));
  OpBuilder builder(twin.getContext());
  builder.setInsertionPointToEnd(&block);
  Operation *op =
      createNamesake(builder, twin, "rp", block.getArguments(), results);
  IRMapping mapping;
  for (auto [from, to] : llvm::zip(twin->getRegions(), op->getRegions()))
    from.cloneInto(&to, mapping);
  return op;
}

} // namespace

unsigned countReturned(Operation *op) {
  Region &region = op->getRegion(0);
  return region.empty() || region.front().empty()
             ? 0
             : region.front().back().getNumOperands();
}

void getTwinEffects(Operation *op, Effects &effects) {
  size_t inputs = cast<TwinOp>(op).getInputs().size();
  for (OpOperand &operand : op->getOpOperands()) {
    if (operand.getOperandNumber() < inputs)
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
    else
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
  // A check has no output buffer, but records whether it passed.
  if (isa<CustomCallOp>(op))
    effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult verifyTwin(Operation *op) {
  auto twin = cast<TwinOp>(op);
  if (twin.getNumOutputs() > op->getNumOperands())
    return op->emitOpError("has ")
           << op->getNumOperands() << " buffers, but needs "
           << twin.getNumOutputs() << " for its outputs alone";
  for (Type type : op->getOperandTypes())
    if (auto buffer = cast<MemRefType>(type);
        !buffer.getLayout().isIdentity() || buffer.getMemorySpace())
      return op->emitOpError(
                 "needs row-major buffers in the default memory space, not ")
             << type;
  if (capturesValues(op))
    return op->emitOpError("has a region that uses a value from outside");
  Block block;
  Operation *tensorOp = createTensorOp(twin, block);
  return tensorOp->getName().verifyInvariants(tensorOp);
}

bool isInKernel(Operation *op) {
  Operation *parent = op->getParentOp();
  return parent && (isa<TwinOp>(parent) || hasKernelRegions(parent) ||
                    isInKernel(parent));
}

TwinOp createTwin(OpBuilder &builder, Operation *op, ValueRange inputs,
                  ValueRange outputs) {
  Operation *twin =
      createNamesake(builder, op, LRPDialect::getDialectNamespace(),
                     llvm::to_vector(llvm::concat<Value>(inputs, outputs)), {});
  for (auto [from, to] : llvm::zip(op->getRegions(), twin->getRegions()))
    to.takeBody(from);
  return cast<TwinOp>(twin);
}

void buildTensorForm(TwinOp twin, Block &block) {
  Operation *op = createTensorOp(twin, block);
  if (auto dot = dyn_cast<rp::DotOp>(op))
    op = generalize(dot);
  OpBuilder builder(twin.getContext());
  builder.setInsertionPointToEnd(&block);
  if (auto fusion = dyn_cast<rp::FusionOp>(op)) {
    Block &body = fusion.getBody().front();
    for (auto [inner, outer] :
         llvm::zip(body.getArguments(), block.getArguments()))
      inner.replaceAllUsesWith(outer);
    block.getOperations().splice(block.end(), body.getOperations());
    op->erase();
  } else if (auto gemm = dyn_cast<rp::GemmBiasOp>(op)) {
    rp::ReturnOp::create(builder, op->getLoc(), gemm.decompose(builder));
    op->erase();
  } else if (auto attention = dyn_cast<rp::AttentionOp>(op)) {
    rp::ReturnOp::create(builder, op->getLoc(), attention.decompose(builder));
    op->erase();
  } else if (auto quantize = dyn_cast<rp::QuantizeOp>(op)) {
    rp::ReturnOp::create(builder, op->getLoc(), quantize.decompose(builder));
    op->erase();
  } else {
    rp::ReturnOp::create(builder, op->getLoc(), op->getResults());
  }
}

bool canShareBuffer(TwinOp twin, unsigned input, unsigned output) {
  if (twin.getInputs()[input].getType() != twin.getOutputs()[output].getType())
    return false;
  Block block;
  buildTensorForm(twin, block);
  Value argument = block.getArgument(input);
  OperandRange roots = block.getTerminator()->getOperands();
  Value root = roots[output];

  // Look through a pair of reshapes around an update: they move no data.
  if (auto back = root.getDefiningOp<rp::ReshapeOp>();
      back && roots.size() == 1 && argument.hasOneUse() &&
      isa<rp::ReshapeOp>(*argument.user_begin()))
    if (Operation *update = back.getOperand().getDefiningOp();
        update && isUpdate(update)) {
      argument = argument.user_begin()->getResult(0);
      root = back.getOperand();
    }
  // These ops start from a copy of their operand, and then change part of it.
  if (auto result = dyn_cast<OpResult>(root);
      result && isUpdate(result.getOwner()))
    return argument.hasOneUse() &&
           result.getOwner()->getOperand(result.getResultNumber()) == argument;
  return roots.size() == 1 && isReadInStep(argument, root);
}

} // namespace rp::lrp
