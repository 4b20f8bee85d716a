// --rp-scf-to-runtime: parallel loops run on the runtime's threads, and
// sequential loops ask its watchdog whether to go on.

#include "rp/Conversion/Passes.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Runtime/CallingConvention.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_SCFTORUNTIMEPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

/// The call in a loop from 0 in steps of 1, whose body is only
///
///   %number = arith.index_cast %i : index to i64
///   func.call @task(buffers and i64s..., %number)
///
/// Null for any other loop.
func::CallOp findTaskCall(scf::ParallelOp loop) {
  Block &body = *loop.getBody();
  if (!loop->getParentOfType<func::FuncOp>() || loop.getNumLoops() != 1 ||
      loop.getNumResults() != 0 ||
      !matchPattern(loop.getLowerBound()[0], m_Zero()) ||
      !matchPattern(loop.getStep()[0], m_One()) ||
      !llvm::hasNItems(body.without_terminator(), 2))
    return nullptr;
  auto number = dyn_cast<arith::IndexCastOp>(body.front());
  auto call = dyn_cast<func::CallOp>(body.front().getNextNode());
  auto fitsWord = [](Type type) {
    return isa<MemRefType>(type) || type.isInteger(64);
  };
  return number && call && number.getIn() == body.getArgument(0) &&
                 number->hasOneUse() && call.getNumResults() == 0 &&
                 call.getOperands().back() == number &&
                 llvm::all_of(call.getOperandTypes(), fitsWord)
             ? call
             : nullptr;
}

class RuntimeCalls {
public:
  explicit RuntimeCalls(ModuleOp module)
      : module(module), symbols(module),
        b(module.getLoc(), module.getContext()), word(b.getI64Type()),
        pointer(LLVM::LLVMPointerType::get(module.getContext())) {}

  void watch(scf::WhileOp loop) {
    WalkResult walked = loop.walk([](func::CallOp call) {
      return WalkResult(failure(call.getCallee() == collectiveFunctionName));
    });
    scf::ConditionOp end = loop.getConditionOp();
    b.setInsertionPoint(end);
    Value kind = arith::ConstantIntOp::create(
        b, word, walked.wasInterrupted() ? CollectiveLoop : LocalLoop);
    Value proceeds = arith::TruncIOp::create(
        b, b.getI1Type(),
        call(proceedFunctionName, {watchdog(), kind}, b.getI32Type())
            .getResult(0));
    end.getConditionMutable().assign(
        arith::AndIOp::create(b, end.getCondition(), proceeds));
  }

  void dispatch(scf::ParallelOp loop, func::CallOp task) {
    OperandRange operands = task.getOperands().drop_back();
    func::FuncOp caller = getTaskCaller(std::ssize(operands));
    b.setInsertionPointToStart(&loop->getParentOfType<func::FuncOp>().front());
    Value arguments = memref::AllocaOp::create(
        b, cast<MemRefType>(caller.getArgument(1).getType()));
    b.setInsertionPoint(loop);
    for (auto [position, operand] : llvm::enumerate(operands))
      memref::StoreOp::create(
          b, isa<MemRefType>(operand.getType()) ? addressOf(operand) : operand,
          arguments, index(static_cast<int64_t>(position)));
    call(dispatchFunctionName,
         {watchdog(), pointerTo(caller.getName(), caller.getFunctionType()),
          pointerTo(task.getCallee(), task.getCalleeType()),
          addressOf(arguments),
          arith::IndexCastOp::create(b, word, loop.getUpperBound()[0])});
    loop.erase();
  }

private:
  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }

  Value addressOf(Value buffer) {
    return arith::IndexCastOp::create(
        b, word, memref::ExtractAlignedPointerAsIndexOp::create(b, buffer));
  }

  /// The cast disappears once functions are converted to the LLVM dialect.
  Value pointerTo(StringRef function, FunctionType type) {
    Value constant = func::ConstantOp::create(b, type, function);
    return UnrealizedConversionCastOp::create(b, pointer, constant)
        .getResult(0);
  }

  /// The symbol of this name. `build` makes it if the module has none yet.
  template <typename Op>
  Op getOrAdd(StringRef name, function_ref<Op()> build) {
    if (auto known = symbols.lookup<Op>(name))
      return known;
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(module.getBody());
    Op symbol = build();
    symbols.insert(symbol);
    return symbol;
  }

  func::CallOp call(StringRef name, ValueRange operands,
                    TypeRange results = {}) {
    auto callee = getOrAdd<func::FuncOp>(name, [&] {
      auto declared = func::FuncOp::create(
          b, name, b.getFunctionType(operands.getTypes(), results));
      declared.setPrivate();
      return declared;
    });
    return func::CallOp::create(b, callee, operands);
  }

  Value watchdog() {
    auto type = MemRefType::get({1}, b.getI8Type());
    getOrAdd<memref::GlobalOp>(watchdogName, [&] {
      return memref::GlobalOp::create(b, watchdogName, StringAttr(), type,
                                      Attribute(), /*constant=*/false,
                                      IntegerAttr());
    });
    return memref::GetGlobalOp::create(b, type, watchdogName);
  }

  /// The `TaskCaller` for all tasks that take `count` arguments and a number.
  func::FuncOp getTaskCaller(int64_t count) {
    std::string name = "rp_call_task_" + std::to_string(count);
    return getOrAdd<func::FuncOp>(name, [&] {
      Type task = b.getFunctionType(SmallVector<Type>(count + 1, word), {});
      auto caller = func::FuncOp::create(
          b, name,
          b.getFunctionType({task, MemRefType::get({count}, word), word}, {}));
      caller.setPrivate();
      // The JIT compiles parts of a program separately, and each has its own
      // copy.
      caller->setAttr("llvm.linkage",
                      b.getAttr<LLVM::LinkageAttr>(LLVM::Linkage::Internal));
      b.setInsertionPointToEnd(caller.addEntryBlock());
      SmallVector<Value> operands;
      for (int64_t position = 0; position < count; ++position)
        operands.push_back(
            memref::LoadOp::create(b, caller.getArgument(1), index(position)));
      operands.push_back(caller.getArgument(2));
      func::CallIndirectOp::create(b, caller.getArgument(0), operands);
      func::ReturnOp::create(b);
      return caller;
    });
  }

  ModuleOp module;
  SymbolTable symbols;
  ImplicitLocOpBuilder b;
  Type word, pointer;
};

struct SCFToRuntimePass : impl::SCFToRuntimePassBase<SCFToRuntimePass> {
  void runOnOperation() override {
    RuntimeCalls calls(getOperation());
    getOperation().walk([&](Operation *op) {
      if (auto loop = dyn_cast<scf::WhileOp>(op)) {
        if (!hasMark(loop, mark::bounded))
          calls.watch(loop);
      } else if (auto parallel = dyn_cast<scf::ParallelOp>(op)) {
        if (func::CallOp task = findTaskCall(parallel))
          calls.dispatch(parallel, task);
      }
    });
  }
};

} // namespace
} // namespace rp
