// The calls among a module's functions.

#ifndef RP_LIB_TRANSFORMS_COMMON_CALLS_H
#define RP_LIB_TRANSFORMS_COMMON_CALLS_H

#include "rp/Support/LLVM.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// Replaces `op` with a copy of `body`, whose arguments become the op's
/// operands. It calls `adjust` on each new op.
void replaceWithBody(Operation *op, Block &body,
                     function_ref<void(Operation *)> adjust = nullptr);
/// The same for a call. The new ops' locations and origins name the call too.
void inlineCall(func::CallOp call, func::FuncOp callee);

class CallGraph {
public:
  explicit CallGraph(ModuleOp module) : symbols(module) {}

  /// Adds `function` and all that it calls. Refuses recursion, and a program
  /// that would be too large if it were inlined.
  LogicalResult add(func::FuncOp function);
  LogicalResult addAll();
  /// The functions that were added, each after its callees.
  ArrayRef<func::FuncOp> functions() const { return order; }
  func::FuncOp calleeOf(func::CallOp call) const {
    return symbols.lookup<func::FuncOp>(call.getCallee());
  }

  /// Inlines each call of a single-block function, and erases the private
  /// single-block functions.
  void inlineAll();

  /// Copies single-block functions until each call has its own private callee.
  void separateCalls();
  /// Undoes `separateCalls` wherever the copies are still equal.
  void mergeCopies();

private:
  FailureOr<int64_t> measure(func::FuncOp function);
  FailureOr<int64_t> measureCallee(func::CallOp call);

  SymbolTable symbols;
  SmallVector<func::FuncOp> active, order;
  /// The number of ops in each function once its calls are inlined.
  DenseMap<Operation *, int64_t> sizes;
  /// The calls of each function's copies.
  DenseMap<Operation *, SmallVector<func::CallOp>> callsOfCopies;
};

} // namespace rp

#endif // RP_LIB_TRANSFORMS_COMMON_CALLS_H
