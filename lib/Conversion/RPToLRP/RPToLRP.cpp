// --rp-to-lrp: converts functions on tensors to functions on buffers.

#include "Bufferizer.h"
#include "Steps.h"

#include "rp/Conversion/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_RPTOLRPPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

/// Converts a function that holds only `rp` ops; `shareBuffers` then removes
/// the copies that are not needed.
class FunctionBufferizer : public Bufferizer {
public:
  using Bufferizer::Bufferizer;

private:
  Value bufferOf(Value tensor) override { return buffers.lookup(tensor); }
  Value allocate(MemRefType type) override {
    return memref::AllocOp::create(b, type);
  }

  LogicalResult convertBody(Block &from, ValueRange arguments) override {
    buffers.map(from.getArguments(), arguments);
    for (Operation &op : from.without_terminator()) {
      if (isa<func::CallOp>(op) &&
          failed(verifySignature(&op, op.getResultTypes())))
        return failure();
      if (!isa<func::CallOp>(op) &&
          !isa_and_present<RPDialect>(op.getDialect()))
        return op.emitOpError(
            "is not supported: only 'rp' ops have an 'lrp' twin; "
            "--one-shot-bufferize takes a mix of dialects");
      FailureOr<SmallVector<Value>> outputs = convert(&op);
      if (failed(outputs))
        return failure();
      buffers.map(op.getResults(), *outputs);
    }
    return success();
  }

  IRMapping buffers;
};

bool worksOnTensors(func::FuncOp function) {
  auto hasTensor = [](TypeRange types) {
    return llvm::any_of(types, llvm::IsaPred<TensorType>);
  };
  auto gives = [&](Operation *op) {
    return WalkResult(
        failure(hasTensor(op->getResultTypes()) && !lrp::isInKernel(op)));
  };
  return hasTensor(function.getArgumentTypes()) ||
         hasTensor(function.getResultTypes()) ||
         function.walk(gives).wasInterrupted();
}

LogicalResult convertFunction(func::FuncOp function) {
  auto types = llvm::to_vector(llvm::concat<const Type>(
      function.getArgumentTypes(), function.getResultTypes()));
  if (!types.empty() && llvm::all_of(types, llvm::IsaPred<MemRefType>))
    return success();
  if (failed(verifySignature(function, types)) ||
      failed(requireAllStatic(function, "a twin")))
    return failure();
  if (!function.isExternal() && !function.getBody().hasOneBlock())
    return function.emitError("function '")
           << function.getName() << "' needs a body of one block";
  formGemmBias(function);

  OpBuilder b(function.getContext());
  Region converted;
  Block &body = converted.emplaceBlock();
  size_t params = function.getNumArguments();
  SmallVector<DictionaryAttr> roles;
  for (auto [i, type] : llvm::enumerate(types)) {
    bool isParam = i < params;
    body.addArgument(bufferTypeFor(type), isParam && !function.isExternal()
                                              ? function.getArgument(i).getLoc()
                                              : function.getLoc());
    roles.push_back(b.getDictionaryAttr(b.getNamedAttr(
        isParam ? lrp::paramAttrName : lrp::outputAttrName,
        b.getIndexAttr(static_cast<int64_t>(isParam ? i : i - params)))));
  }
  FunctionType type = b.getFunctionType(body.getArgumentTypes(), {});
  if (!function.isExternal()) {
    SmallVector<Value> inputs(body.getArguments().take_front(params));
    ValueRange outputs = body.getArguments().drop_front(params);
    for (auto [number, input] : llvm::enumerate(inputs)) {
      FailureOr<Value> output =
          findUpdate(function.getArgAttrDict(number), input.getType(), outputs);
      if (failed(output))
        return function.emitError("argument ")
               << number << " must be updated by a result of its own type";
      if (*output)
        input = *output;
    }
    if (failed(FunctionBufferizer(b.getContext())
                   .convert(function.front(), body, inputs, outputs)))
      return failure();
    b.setInsertionPointToEnd(&body);
    func::ReturnOp::create(b, function.getLoc());
    function.getBody().takeBody(converted);
    shareBuffers(body);
  }
  function.setFunctionType(type);
  function.removeResAttrsAttr();
  function.setAllArgAttrs(roles);
  return success();
}

struct RPToLRPPass : impl::RPToLRPPassBase<RPToLRPPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(inlineIntoKernels(module)) || failed(checkSizes(module)))
      return signalPassFailure();
    sinkConstants(module);
    // A callee loses its arguments' attributes when it is converted.
    SymbolTable symbols(module);
    module.walk([&](func::CallOp call) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (callee && callee.getNumResults() > 0)
        call.setArgAttrsAttr(callee.getArgAttrsAttr());
    });
    for (auto function : module.getOps<func::FuncOp>())
      if (worksOnTensors(function) && failed(convertFunction(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace rp
