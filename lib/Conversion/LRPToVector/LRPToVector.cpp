#include "Kernel.h"

#include "Conversion/Passes.h"
#include "Dialect/LRP/LRPOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace rp {
#define GEN_PASS_DEF_LRPTOVECTORPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The kernels made so far, so that twins that do the same work share one.
class KernelCache {
public:
  explicit KernelCache(Lowering &lowering) : lowering(lowering) {}

  /// The kernel for `twin`, whose distinct operands are `buffers`; null after
  /// an error.
  Kernel *get(lrp::TwinOp twin, ArrayRef<Value> buffers) {
    SmallVector<unsigned> slots;
    for (Value operand : twin->getOperands())
      slots.push_back(llvm::find(buffers, operand) - buffers.begin());
    auto work = std::make_unique<Region>();
    lrp::buildTensorForm(twin, work->emplaceBlock());
    llvm::hash_code hash = llvm::hash_combine_range(slots);
    work->walk([&](Operation *op) {
      hash = llvm::hash_combine(hash,
                                OperationEquivalence::computeHash(
                                    op, OperationEquivalence::ignoreHashValue,
                                    OperationEquivalence::ignoreHashValue,
                                    OperationEquivalence::IgnoreLocations));
    });
    auto &bucket = kernels[hash];
    for (Entry &entry : bucket)
      if (entry.kernel->slots == slots &&
          OperationEquivalence::isRegionEquivalentTo(
              entry.work.get(), work.get(),
              OperationEquivalence::IgnoreLocations))
        return entry.kernel.get();

    auto types = llvm::map_to_vector(buffers, [](Value buffer) -> Type {
      return storageFor(buffer.getType());
    });
    auto kernel =
        std::make_unique<Kernel>(lowering, work->front(), slots, types);
    if (failed(emitKernel(*kernel)))
      return nullptr;
    return bucket.emplace_back(Entry{std::move(work), std::move(kernel)})
        .kernel.get();
  }

private:
  struct Entry {
    std::unique_ptr<Region> work;
    std::unique_ptr<Kernel> kernel;
  };

  Lowering &lowering;
  std::unordered_map<size_t, std::vector<Entry>> kernels;
};

/// Rewrites a function of `lrp` ops as calls of kernels.
class FunctionLowering {
public:
  FunctionLowering(func::FuncOp function, Lowering &lowering,
                   KernelCache &kernels, SmallVectorImpl<Attribute> &checks)
      : function(function), lowering(lowering), kernels(kernels),
        checks(checks), b(function.getLoc(), body.emplaceBlock()) {}

  LogicalResult run() {
    Block &entry = body.front();
    for (BlockArgument argument : function.getArguments()) {
      if (!isa<MemRefType>(argument.getType()) ||
          !typeOf(argument).hasStaticShape())
        return function.emitError("expected buffers of static shape, not ")
               << argument.getType() << "; run --rp-to-lrp first";
      flat.map(argument, entry.addArgument(storageFor(argument.getType()),
                                           argument.getLoc()));
      if (function.getArgAttr(argument.getArgNumber(), lrp::arenaAttrName)) {
        arena = entry.getArguments().back();
        workspaceStart = static_cast<int64_t>(
            llvm::alignTo(countOf(arena), lrp::bufferAlignment));
      }
    }
    bool hadArena = static_cast<bool>(arena);
    if (failed(lower(function.front())))
      return failure();
    func::ReturnOp::create(b);

    // Kernels' workspaces come after the temporaries, and so the arena grows.
    SmallVector<DictionaryAttr> roles;
    function.getAllArgAttrs(roles);
    if (workspaceBytes)
      arena.setType(storageFor(b.getI8Type(), workspaceStart + workspaceBytes));
    if (arena && !hadArena)
      roles.push_back(b.getDictionaryAttr(
          b.getNamedAttr(lrp::arenaAttrName, b.getUnitAttr())));
    function.getBody().takeBody(body);
    function.setFunctionType(b.getFunctionType(entry.getArgumentTypes(), {}));
    function.setAllArgAttrs(roles);
    return success();
  }

private:
  Value viewOf(Value bytes, int64_t offset, MemRefType type) {
    return memref::ViewOp::create(b, type, bytes,
                                  b.constant(b.getIndexAttr(offset)).value(),
                                  ValueRange());
  }

  Num selectorOf(Operation *op) {
    return Buffer{flat.lookup(op->getOperand(0)), elementOf(op->getOperand(0))}
        .load(b, 0)
        .value;
  }

  LogicalResult lower(Block &block) {
    for (Operation &op : block.without_terminator()) {
      b.setLoc(op.getLoc());
      if (failed(lower(&op)))
        return failure();
    }
    return success();
  }

  LogicalResult lower(Operation *op) {
    if (auto check = dyn_cast<lrp::CustomCallOp>(op))
      return lowerCheck(check);
    if (auto twin = dyn_cast<lrp::TwinOp>(op))
      return lowerTwin(twin);
    if (auto loop = dyn_cast<lrp::WhileOp>(op))
      return lowerWhile(loop);
    if (isa<lrp::IfOp>(op))
      return lowerChoice(op->getRegions(),
                         [&](int64_t) { return selectorOf(op); });
    if (isa<lrp::CaseOp>(op)) {
      Num selector = selectorOf(op);
      return lowerChoice(op->getRegions(),
                         [&](int64_t number) { return selector == number; });
    }
    if (isa<arith::ConstantOp>(op))
      return success();

    APInt offset;
    Value storage;
    if (auto view = dyn_cast<memref::ViewOp>(op);
        view && matchPattern(view.getByteShift(), m_ConstantInt(&offset))) {
      storage = viewOf(flat.lookup(view.getSource()), offset.getSExtValue(),
                       storageFor(view.getType()));
    } else if (auto use = dyn_cast<memref::GetGlobalOp>(op)) {
      auto global = globals.lookupNearestSymbolFrom<memref::GlobalOp>(
          use, use.getNameAttr());
      if (auto values = dyn_cast_if_present<DenseElementsAttr>(
              global.getConstantInitValue()))
        storage = lowering.getConstant(b, values).memref;
    } else if (isa<memref::AllocOp>(op)) {
      return op->emitOpError(
          "must be placed in the arena first, by --lrp-assign-buffers");
    }
    if (!storage)
      return op->emitOpError("is not supported among 'lrp' ops");
    flat.map(op->getResult(0), storage);
    return success();
  }

  LogicalResult lowerTwin(lrp::TwinOp twin) {
    SetVector<Value> buffers(llvm::from_range, twin->getOperands());
    Kernel *kernel = kernels.get(twin, buffers.getArrayRef());
    if (!kernel)
      return failure();
    auto operands = llvm::map_to_vector(
        buffers, [&](Value buffer) { return flat.lookup(buffer); });
    if (kernel->workspaceWords) {
      MemRefType type = storageFor(b.getI32Type(), kernel->workspaceWords);
      if (!arena)
        arena =
            body.addArgument(storageFor(b.getI8Type(), 0), function.getLoc());
      workspaceBytes = std::max(workspaceBytes, totalBytes(type));
      operands.push_back(viewOf(arena, workspaceStart, type));
    }
    for (const Kernel::Step &step : kernel->steps) {
      SmallVector<Value> all(operands);
      if (step.argument)
        all.push_back(b.integer(*step.argument).value());
      func::CallOp::create(b, step.function, all);
    }
    return success();
  }

  LogicalResult lowerCheck(lrp::CustomCallOp check) {
    SmallVector<Value> operands{b.integer(std::ssize(checks)).value()};
    for (Value buffer : check.getBuffers()) {
      Value address = memref::ExtractAlignedPointerAsIndexOp::create(
          b, flat.lookup(buffer));
      operands.push_back(
          arith::IndexCastOp::create(b, b.getI64Type(), address));
    }
    func::CallOp::create(b, checkFunctionName, TypeRange(), operands);
    checks.push_back(b.getArrayAttr(
        {check.getCallTargetNameAttr(),
         TypeAttr::get(tensorLike(check.getOperand(0).getType())),
         LocationAttr(check.getLoc())}));
    return success();
  }

  LogicalResult lowerWhile(lrp::WhileOp loop) {
    auto lowered = scf::WhileOp::create(b, TypeRange(), ValueRange());
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&lowered.getBefore());
    if (failed(lower(loop.getCond().front())))
      return failure();
    scf::ConditionOp::create(b, selectorOf(loop).value(), ValueRange());
    b.createBlock(&lowered.getAfter());
    LogicalResult result = lower(loop.getBody().front());
    scf::YieldOp::create(b);
    return result;
  }

  /// Runs the first region whose number passes `test`, or else the last.
  LogicalResult lowerChoice(MutableArrayRef<Region> regions,
                            function_ref<Num(int64_t)> test,
                            int64_t number = 0) {
    if (number + 1 == std::ssize(regions))
      return lower(regions.back().front());
    bool ok = true;
    b.branch(
        test(number),
        [&] {
          ok = succeeded(lower(regions[number].front()));
          return Nums();
        },
        [&] {
          ok = ok && succeeded(lowerChoice(regions, test, number + 1));
          return Nums();
        });
    return success(ok);
  }

  func::FuncOp function;
  Lowering &lowering;
  KernelCache &kernels;
  SmallVectorImpl<Attribute> &checks;
  Region body;
  Emitter b;
  /// Each buffer's flat storage.
  IRMapping flat;
  SymbolTableCollection globals;
  Value arena;
  int64_t workspaceStart = 0, workspaceBytes = 0;
};

/// The evaluator emits what it may need; this drops what it did not.
void eraseUnused(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (op.getNumResults() > 0 && isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        eraseUnused(inner);
  }
}

struct LRPToVectorPass : impl::LRPToVectorPassBase<LRPToVectorPass> {
  using LRPToVectorPassBase::LRPToVectorPassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::Expected<Target> target = Target::get(cpu);
    if (!target) {
      emitError(UnknownLoc::get(&getContext()),
                llvm::toString(target.takeError()));
      return signalPassFailure();
    }
    auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
    auto globals = llvm::to_vector(module.getOps<memref::GlobalOp>());
    Lowering lowering(module, std::move(*target));
    KernelCache kernels(lowering);
    SmallVector<Attribute> checks;
    for (func::FuncOp function : functions)
      if (!function.isExternal() &&
          failed(FunctionLowering(function, lowering, kernels, checks).run()))
        return signalPassFailure();
    for (memref::GlobalOp global : globals)
      global.erase();
    eraseUnused(*module.getBody());

    if (checks.empty())
      return;
    OpBuilder b = OpBuilder::atBlockEnd(module.getBody());
    module->setAttr(checksAttrName, b.getArrayAttr(checks));
    func::FuncOp::create(
        b, module.getLoc(), checkFunctionName,
        b.getFunctionType(SmallVector<Type>(3, b.getI64Type()), {}))
        .setPrivate();
  }
};

} // namespace
} // namespace rp
