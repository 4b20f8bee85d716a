// What upstream's One-Shot Bufferize needs to know of `rp` ops. One model
// serves them all: an op reads its operands, and writes only buffers of its
// own.

#include "Bufferizer.h"

#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Conversion/Passes.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace rp {
namespace {

/// One-Shot Bufferize works from the inside out, so the bodies of loops and
/// branches are already bufferized.
class OneShotBufferizer : public Bufferizer {
public:
  OneShotBufferizer(RewriterBase &rewriter, const BufferizationOptions &options,
                    BufferizationState &state)
      : Bufferizer(rewriter.getContext()), rewriter(rewriter), options(options),
        state(state) {}

  LogicalResult replace(Operation *op) {
    b.setInsertionPoint(op);
    FailureOr<SmallVector<Value>> outputs = convert(op);
    if (failed(outputs) || hasFailed)
      return failure();
    replaceOpWithBufferizedValues(rewriter, op, *outputs);
    return success();
  }

private:
  /// On failure, returns a placeholder buffer so that the conversion can
  /// finish.
  Value checked(FailureOr<Value> buffer, MemRefType type) {
    hasFailed |= failed(buffer);
    return failed(buffer) ? memref::AllocOp::create(b, type) : *buffer;
  }

  Value allocate(MemRefType type) override {
    return checked(options.createAlloc(b, b.getLoc(), type, {}), type);
  }

  Value bufferOf(Value tensor) override {
    MemRefType type = bufferTypeFor(tensor.getType());
    Value buffer = checked(getBuffer(rewriter, tensor, options, state), type);
    if (buffer.getType() == type)
      return buffer;
    Value copy = allocate(type);
    hasFailed |= failed(options.createMemCpy(b, b.getLoc(), buffer, copy));
    return copy;
  }

  LogicalResult convertBody(Block &from, ValueRange arguments) override {
    for (auto [tensor, buffer] : llvm::zip(from.getArguments(), arguments))
      tensor.replaceAllUsesWith(
          ToTensorOp::create(b, tensor.getType(), buffer));
    for (Operation &op : llvm::make_early_inc_range(from.without_terminator()))
      op.moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
    return success();
  }

  RewriterBase &rewriter;
  const BufferizationOptions &options;
  BufferizationState &state;
  bool hasFailed = false;
};

struct Model
    : BufferizableOpInterface::ExternalModel<Model, BufferizableOpInterface> {
  bool hasTensorSemantics(Operation *op) const {
    bool isScalar =
        isa<RoundingOpInterface>(op) &&
        llvm::none_of(op->getOperandTypes(), llvm::IsaPred<TensorType>);
    return !isScalar && !isa<ReturnOp>(op) && !lrp::isInKernel(op);
  }
  bool bufferizesToAllocation(Operation *, Value value) const {
    return isa<OpResult>(value);
  }
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }
  /// A loop's condition and its body read the same state.
  bool isWritable(Operation *, Value value, const AnalysisState &) const {
    return isa<OpResult>(value);
  }
  bool isRepetitiveRegion(Operation *op, unsigned) const {
    return isa<WhileOp>(op);
  }
  LogicalResult resolveConflicts(Operation *, RewriterBase &,
                                 const AnalysisState &,
                                 const BufferizationState &) const {
    return success();
  }
  FailureOr<BufferLikeType> getBufferType(Operation *op, Value value,
                                          const BufferizationOptions &,
                                          const BufferizationState &,
                                          SmallVector<Value> &) const {
    if (failed(requireStatic(op, "a twin")))
      return failure();
    return cast<BufferLikeType>(bufferTypeFor(value.getType()));
  }
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    if (failed(requireStatic(op, "a twin")))
      return failure();
    return OneShotBufferizer(rewriter, options, state).replace(op);
  }
};

} // namespace

void registerBufferizableOpInterfaceExternalModels(DialectRegistry &registry) {
  registry.addExtension(
      +[](MLIRContext *context, RPDialect *dialect, BufferizationDialect *) {
        context->loadDialect<lrp::LRPDialect>();
        for (RegisteredOperationName name : context->getRegisteredOperations())
          if (&name.getDialect() == dialect)
            name.attachInterface<Model>();
      });
}

} // namespace rp
