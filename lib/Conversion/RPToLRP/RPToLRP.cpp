#include "Bufferizer.h"
#include "Steps.h"

#include "Conversion/Passes.h"
#include "Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

namespace rp {
#define GEN_PASS_DEF_RPTOLRPPASS
#include "Conversion/Passes.h.inc"

namespace {

/// Converts a function of `rp` ops alone; `shareBuffers` then removes the
/// copies that are not needed.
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
      if (!isa_and_present<RPDialect>(op.getDialect()))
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
  if (failed(FunctionBufferizer(b.getContext())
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
