// Builds the twins of `rp` ops, and their buffers.

#include "Bufferizer.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Marks.h"

using namespace mlir;

namespace rp {

MemRefType bufferTypeFor(Type tensor) {
  auto type = cast<ShapedType>(tensor);
  return MemRefType::get(type.getShape(), type.getElementType());
}

FailureOr<Value> findUpdate(DictionaryAttr attributes, Type type,
                            ValueRange outputs) {
  auto number =
      attributes ? attributes.getAs<IntegerAttr>(updatedAttrName) : nullptr;
  if (!number)
    return Value();
  if (number.getValue().uge(outputs.size()) ||
      outputs[number.getInt()].getType() != type)
    return failure();
  return outputs[number.getInt()];
}

SmallVector<Value> Bufferizer::buffersOf(ValueRange tensors) {
  return llvm::map_to_vector(tensors,
                             [&](Value tensor) { return bufferOf(tensor); });
}

void Bufferizer::copy(Value source, Value target) {
  lrp::CopyOp::create(b, ValueRange{source, target});
}

LogicalResult Bufferizer::convert(Block &from, Block &to, ValueRange arguments,
                                  ValueRange results) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(&to);
  if (failed(convertBody(from, arguments)))
    return failure();

  b.setLoc(from.getTerminator()->getLoc());
  SmallVector<Value> returned = buffersOf(from.getTerminator()->getOperands());
  // Loop state that moves to another position must be saved before it is
  // overwritten. So must the result of another dialect's op, which may be a
  // view of the state.
  for (auto [source, target] : llvm::zip(returned, results)) {
    Operation *maker = source.getDefiningOp();
    if (source != target && (llvm::is_contained(results, source) ||
                             (maker && !isa<memref::AllocOp>(maker)))) {
      Value saved = allocate(bufferTypeFor(source.getType()));
      copy(std::exchange(source, saved), saved);
    }
  }
  for (auto [source, target] : llvm::zip(returned, results))
    if (source != target)
      copy(source, target);
  return success();
}

LogicalResult Bufferizer::convertRegion(Region &from, Region &to,
                                        ValueRange arguments,
                                        ValueRange results) {
  Block &block = to.emplaceBlock();
  if (failed(convert(from.front(), block, arguments, results)))
    return failure();
  OpBuilder end(b.getContext());
  end.setInsertionPointToEnd(&block);
  lrp::TerminatorOp::create(end, b.getLoc());
  return success();
}

FailureOr<SmallVector<Value>> Bufferizer::convert(Operation *op) {
  b.setLoc(op->getLoc());
  SmallVector<Value> outputs;
  for (Type type : op->getResultTypes())
    outputs.push_back(allocate(bufferTypeFor(type)));

  if (auto loop = dyn_cast<WhileOp>(op)) {
    for (auto [input, state] : llvm::zip(loop.getInputs(), outputs))
      copy(bufferOf(input), state);
    Value goOn = allocate(MemRefType::get({}, b.getI1Type()));
    auto twin = lrp::WhileOp::create(b, goOn);
    if (hasMark(op, mark::bounded))
      setMark(twin, mark::bounded);
    if (failed(convertRegion(loop.getCond(), twin.getCond(), outputs, goOn)) ||
        failed(convertRegion(loop.getBody(), twin.getBody(), outputs, outputs)))
      return failure();
  } else if (auto call = dyn_cast<func::CallOp>(op)) {
    SmallVector<Value> buffers = buffersOf(call.getOperands());
    for (auto [buffer, attributes] :
         llvm::zip(buffers, call.getArgAttrs().value_or(b.getArrayAttr({}))))
      if (FailureOr<Value> output = findUpdate(cast<DictionaryAttr>(attributes),
                                               buffer.getType(), outputs);
          succeeded(output) && *output)
        copy(std::exchange(buffer, *output), *output);
    llvm::append_range(buffers, outputs);
    func::CallOp::create(b, call.getCalleeAttr(), TypeRange(), buffers);
  } else if (isa<IfOp, CaseOp>(op)) {
    Value selector = bufferOf(op->getOperand(0));
    Operation *twin =
        isa<IfOp>(op)
            ? lrp::IfOp::create(b, selector).getOperation()
            : lrp::CaseOp::create(b, selector, op->getNumRegions() - 1);
    for (auto [from, to] : llvm::zip(op->getRegions(), twin->getRegions()))
      if (failed(convertRegion(from, to, {}, outputs)))
        return failure();
  } else if (capturesValues(op)) {
    // A twin's regions cannot see tensors from outside, but a fusion around
    // the op takes them as operands.
    FusionOp fusion = buildFusion(op);
    lrp::createTwin(b, fusion, buffersOf(fusion.getInputs()), outputs);
    fusion.erase();
  } else {
    lrp::createTwin(b, op, buffersOf(op->getOperands()), outputs);
  }
  return outputs;
}

} // namespace rp
