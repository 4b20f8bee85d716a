#include "Steps.h"

#include "Conversion/Passes.h"
#include "Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace rp {
#define GEN_PASS_DEF_RPTOLRPPASS
#include "Conversion/Passes.h.inc"

namespace {

MemRefType bufferTypeFor(Type tensor) {
  auto type = cast<ShapedType>(tensor);
  return MemRefType::get(type.getShape(), type.getElementType());
}

/// A twin's regions cannot see tensors from outside, so an op whose regions use
/// some becomes a fusion that takes them as operands.
Operation *isolate(Operation *op) {
  SetVector<Value> inputs;
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  if (inputs.empty())
    return op;
  inputs.insert_range(op->getOperands());
  OpBuilder b(op);
  auto fusion = FusionOp::create(b, op->getLoc(), op->getResultTypes(),
                                 inputs.getArrayRef());
  Block *body = b.createBlock(&fusion.getBody());
  IRMapping mapping;
  for (Value input : inputs)
    mapping.map(input, body->addArgument(input.getType(), input.getLoc()));
  ReturnOp::create(b, op->getLoc(), b.clone(*op, mapping)->getResults());
  return fusion;
}

/// Gives every tensor a buffer of its own, and copies wherever control flow
/// passes one on; `shareBuffers` then removes the copies that are not needed.
class Bufferizer {
public:
  explicit Bufferizer(MLIRContext *context)
      : b(UnknownLoc::get(context), context) {}

  /// Appends the twins of `from`'s ops to `to`. `from` finds its arguments in
  /// `arguments` and leaves what it returns in `results`.
  LogicalResult convert(Block &from, Block &to, ValueRange arguments,
                        ValueRange results) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(&to);
    buffers.map(from.getArguments(), arguments);
    for (Operation &op : from.without_terminator())
      if (failed(convert(&op)))
        return failure();

    b.setLoc(from.getTerminator()->getLoc());
    SmallVector<Value> returned =
        buffersOf(from.getTerminator()->getOperands());
    // Loop state that changes places must be read before it is overwritten.
    for (auto [source, target] : llvm::zip(returned, results))
      if (source != target && llvm::is_contained(results, source))
        source = copyOf(source);
    for (auto [source, target] : llvm::zip(returned, results))
      if (source != target)
        copy(source, target);
    return success();
  }

private:
  SmallVector<Value> buffersOf(ValueRange tensors) {
    return llvm::map_to_vector(
        tensors, [&](Value tensor) { return buffers.lookup(tensor); });
  }
  Value allocate(Type like) {
    return memref::AllocOp::create(b, bufferTypeFor(like));
  }
  void copy(Value source, Value target) {
    lrp::CopyOp::create(b, ValueRange{source, target});
  }
  Value copyOf(Value source) {
    Value target = allocate(source.getType());
    copy(source, target);
    return target;
  }

  LogicalResult convertRegion(Region &from, Region &to, ValueRange arguments,
                              ValueRange results) {
    Block &block = to.emplaceBlock();
    if (failed(convert(from.front(), block, arguments, results)))
      return failure();
    OpBuilder end(b.getContext());
    end.setInsertionPointToEnd(&block);
    lrp::TerminatorOp::create(end, b.getLoc());
    return success();
  }

  LogicalResult convert(Operation *op) {
    if (!isa_and_present<RPDialect>(op->getDialect()))
      return op->emitOpError(
          "is not supported: only 'rp' ops have an 'lrp' twin");
    b.setLoc(op->getLoc());
    SmallVector<Value> inputs = buffersOf(op->getOperands()), outputs;
    for (Type type : op->getResultTypes())
      outputs.push_back(allocate(type));
    buffers.map(op->getResults(), outputs);

    if (auto loop = dyn_cast<WhileOp>(op)) {
      for (auto [input, state] : llvm::zip(inputs, outputs))
        copy(input, state);
      Value goOn = allocate(scalarOf(b.getI1Type()));
      auto twin = lrp::WhileOp::create(b, goOn);
      return success(succeeded(convertRegion(loop.getCond(), twin.getCond(),
                                             outputs, goOn)) &&
                     succeeded(convertRegion(loop.getBody(), twin.getBody(),
                                             outputs, outputs)));
    }
    if (isa<IfOp, CaseOp>(op)) {
      Operation *twin =
          isa<IfOp>(op)
              ? lrp::IfOp::create(b, inputs[0]).getOperation()
              : lrp::CaseOp::create(b, inputs[0], op->getNumRegions() - 1);
      for (auto [from, to] : llvm::zip(op->getRegions(), twin->getRegions()))
        if (failed(convertRegion(from, to, {}, outputs)))
          return failure();
      return success();
    }
    op = isolate(op);
    lrp::createTwin(b, op, buffersOf(op->getOperands()), outputs);
    return success();
  }

  ImplicitLocOpBuilder b;
  IRMapping buffers;
};

LogicalResult convertFunction(func::FuncOp function) {
  auto types = llvm::to_vector(llvm::concat<const Type>(
      function.getArgumentTypes(), function.getResultTypes()));
  if (!types.empty() && llvm::all_of(types, llvm::IsaPred<MemRefType>))
    return success();
  if (failed(verifySignature(function, types)))
    return failure();
  formGemmBias(function);

  OpBuilder b(function.getContext());
  Region converted;
  Block &body = converted.emplaceBlock();
  size_t params = function.getNumArguments();
  SmallVector<DictionaryAttr> roles;
  for (auto [i, type] : llvm::enumerate(types)) {
    bool isParam = i < params;
    body.addArgument(bufferTypeFor(type), isParam
                                              ? function.getArgument(i).getLoc()
                                              : function.getLoc());
    roles.push_back(b.getDictionaryAttr(b.getNamedAttr(
        isParam ? lrp::paramAttrName : lrp::outputAttrName,
        b.getIndexAttr(static_cast<int64_t>(isParam ? i : i - params)))));
  }
  if (failed(Bufferizer(b.getContext())
                 .convert(function.front(), body,
                          body.getArguments().take_front(params),
                          body.getArguments().drop_front(params))))
    return failure();
  b.setInsertionPointToEnd(&body);
  func::ReturnOp::create(b, function.getLoc());

  function.getBody().takeBody(converted);
  function.setFunctionType(b.getFunctionType(body.getArgumentTypes(), {}));
  function.removeResAttrsAttr();
  function.setAllArgAttrs(roles);
  shareBuffers(body);
  return success();
}

struct RPToLRPPass : impl::RPToLRPPassBase<RPToLRPPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(inlineCalls(module)))
      return signalPassFailure();
    sinkConstants(module);
    for (auto function : module.getOps<func::FuncOp>())
      if (failed(convertFunction(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace rp
