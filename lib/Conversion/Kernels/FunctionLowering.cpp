// Turns the twins in a module's functions into calls of kernels.

#include "FunctionLowering.h"

#include "../Common/SeedOffset.h"
#include "KernelCache.h"

#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/Collectives.h"
#include "rp/Dialect/RP/Marks.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace rp {
namespace {

/// What the lowerings of a module's functions share.
struct ModuleFacts {
  /// The entries of the tables of calls to the host.
  SmallVector<Attribute> checks, collectives;
  /// The stand-ins of the sizes that the program sets.
  SetVector<int64_t> setSizes;
  /// The callees that take flat storage, and the bytes of the workspace that
  /// each takes after its other arguments.
  DenseMap<StringAttr, int64_t> flatCallees;
};

/// Whether the function has the form that `--lrp-assign-buffers` produces.
bool hasOnlyTwins(func::FuncOp function) {
  auto isPlain = [](Type type) {
    auto buffer = dyn_cast<MemRefType>(type);
    return buffer && buffer.hasStaticShape() &&
           buffer.getLayout().isIdentity() &&
           isElement(buffer.getElementType());
  };
  WalkResult walked =
      function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
        if (isa<lrp::TwinOp>(op))
          return WalkResult::skip();
        auto view = dyn_cast<memref::ViewOp>(op);
        return WalkResult(success(
            view ? isPlain(view.getType()) &&
                       (matchPattern(view.getByteShift(), m_Constant()) ||
                        view.getByteShift().getDefiningOp<lrp::OffsetOp>())
                 : isa<arith::ConstantOp, memref::GetGlobalOp, func::CallOp,
                       func::ReturnOp>(op) ||
                       isa_and_present<lrp::LRPDialect>(op->getDialect())));
      });
  return !walked.wasInterrupted() && function.getNumResults() == 0 &&
         llvm::all_of(function.getArgumentTypes(), isPlain);
}

/// If the op sets a size, returns its stand-in; or 0, if it names no number.
std::optional<int64_t> sizeSetBy(lrp::CustomCallOp op) {
  StringRef target = op.getCallTargetName();
  int64_t standIn = 0;
  if (!target.consume_front(setSizePrefix))
    return std::nullopt;
  return target.getAsInteger(10, standIn) ? 0 : standIn;
}

Num emitExpression(Emitter &b, AffineExpr expression) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expression))
    return b.integer(constant.getValue());
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expression))
    return b.size(b.standIns[symbol.getPosition()]);
  auto binary = cast<AffineBinaryOpExpr>(expression);
  Num x = emitExpression(b, binary.getLHS()),
      y = emitExpression(b, binary.getRHS());
  switch (binary.getKind()) {
  case AffineExprKind::Add:
    return x + y;
  case AffineExprKind::Mul:
    return x * y;
  case AffineExprKind::CeilDiv:
    return (x + y - 1) / y;
  case AffineExprKind::FloorDiv:
    return x / y;
  default:
    return x % y;
  }
}

class FunctionLowering {
public:
  FunctionLowering(func::FuncOp function, Backend &backend,
                   KernelCache &kernels, ModuleFacts &facts)
      : function(function), backend(backend), kernels(kernels), facts(facts),
        b(function.getLoc(), function.front()) {
    b.standIns = backend.getHostLibrary().sizes.getStandIns();
  }

  /// Lowers a function whose other ops keep using the original buffers.
  LogicalResult runAmongOthers() { return lowerRegions(function); }

  LogicalResult runAlone(bool isCalled) {
    isAlone = true;
    Block &entry = function.front();
    unsigned count = entry.getNumArguments();
    for (unsigned number = 0; number < count; ++number) {
      Value argument = entry.getArgument(number);
      flat.map(argument, entry.addArgument(storageFor(argument.getType()),
                                           argument.getLoc()));
      if (!isCalled && function.getArgAttr(number, lrp::arenaAttrName)) {
        arena = entry.getArguments().back();
        workspaceStart = static_cast<int64_t>(
            llvm::alignTo(countOf(arena), bufferAlignment));
      }
    }
    bool hadArena = static_cast<bool>(arena);
    if (failed(lowerRegions(function)))
      return failure();
    for (Operation *op : llvm::reverse(replaced))
      op->erase();
    entry.eraseArguments(0, count);

    // Kernels' workspaces come after the temporaries, and so the arena grows.
    // A callee's arena cannot grow, so it gets another.
    SmallVector<DictionaryAttr> roles;
    function.getAllArgAttrs(roles);
    if (workspaceBytes)
      arena.setType(storageFor(b.getI8Type(), workspaceStart + workspaceBytes));
    if (arena && !hadArena)
      roles.push_back(b.getDictionaryAttr(
          b.getNamedAttr(lrp::arenaAttrName, b.getUnitAttr())));
    function.setFunctionType(b.getFunctionType(entry.getArgumentTypes(), {}));
    function.setAllArgAttrs(roles);
    if (isCalled)
      facts.flatCallees[function.getNameAttr()] = workspaceBytes;
    return success();
  }

private:
  Value storageOf(Value buffer) {
    if (Value known = flat.lookupOrNull(buffer))
      return known;
    int64_t count = countOf(buffer);
    Value row = memref::ReinterpretCastOp::create(
        b, MemRefType::get({count}, elementOf(buffer)), buffer, /*offset=*/0,
        ArrayRef(count), ArrayRef<int64_t>{1});
    // Upstream has no bitcast of a memref, but both types lower to the same
    // pointer.
    Type storage = storageFor(buffer.getType());
    return row.getType() == storage
               ? row
               : UnrealizedConversionCastOp::create(b, storage, row)
                     .getResult(0);
  }

  Value workspaceInArena(MemRefType type) {
    if (!arena)
      arena = function.front().addArgument(storageFor(b.getI8Type(), 0),
                                           function.getLoc());
    workspaceBytes = std::max(workspaceBytes, totalBytes(type));
    return memref::ViewOp::create(
        b, type, arena, b.constant(b.getIndexAttr(workspaceStart)).value(),
        ValueRange());
  }

  /// One offset normally serves a whole call. But in another dialect's loop, an
  /// op without a run count draws a new offset in each iteration, since nothing
  /// else distinguishes the iterations.
  Value seedOffsetFor(Operation *twin, TwinKernel &kernel) {
    auto lacksCount = [](Operation *op) {
      return WalkResult(failure(isStochastic(op) && !getRunCount(op)));
    };
    if (twin->getParentOfType<LoopLikeOpInterface>() &&
        kernel.work.walk(lacksCount).wasInterrupted())
      return drawSeedOffset(b, function->getParentOp());
    return getCallsSeedOffset(function);
  }

  Num selectorOf(Operation *op) {
    Num selector;
    backend.useOnHost(
        b, storageOf(op->getOperand(0)), 1, [&](ValueRange storage) {
          selector =
              Buffer{storage[0], elementOf(op->getOperand(0))}.load(b, 0).value;
        });
    return selector;
  }

  LogicalResult lowerRegions(Operation *parent) {
    OpBuilder::InsertionGuard guard(b);
    for (Region &region : parent->getRegions())
      for (Operation &op : llvm::make_early_inc_range(region.getOps())) {
        b.setLoc(op.getLoc());
        b.setInsertionPoint(&op);
        if (failed(lower(&op)))
          return failure();
      }
    return success();
  }

  /// Moves the ops of a loop's or a branch's region to the insertion point.
  void splice(Region &region) {
    Block &block = region.front();
    b.getInsertionBlock()->getOperations().splice(
        b.getInsertionPoint(), block.getOperations(), block.begin(),
        block.getTerminator()->getIterator());
  }

  LogicalResult lower(Operation *op) {
    if (auto twin = dyn_cast<lrp::TwinOp>(op)) {
      if (failed(lowerTwin(twin)))
        return failure();
      op->erase();
      return success();
    }
    if (isa_and_present<RPDialect>(op->getDialect()))
      return op->emitOpError("is on tensors; run --rp-to-lrp first");
    if (failed(lowerRegions(op)))
      return failure();
    b.setLoc(op->getLoc());
    if (isa<lrp::WhileOp, lrp::IfOp, lrp::CaseOp>(op)) {
      lowerFlow(op);
      op->erase();
    } else if (auto offset = dyn_cast<lrp::OffsetOp>(op)) {
      // Sizes are read at the function's start, when each has its largest
      // value.
      Value bytes = emitExpression(b, offset.getBytes().getResult(0)).value();
      offset.replaceAllUsesWith(
          arith::IndexCastOp::create(b, b.getIndexType(), bytes).getResult());
      op->erase();
    } else if (auto call = dyn_cast<func::CallOp>(op)) {
      lowerCall(call);
    } else if (isAlone && isa<memref::ViewOp, memref::GetGlobalOp>(op)) {
      flatten(op);
    }
    return success();
  }

  void lowerCall(func::CallOp call) {
    // The callee must find each size at its largest value.
    for (auto [position, standIn] : llvm::enumerate(b.standIns))
      if (facts.setSizes.contains(standIn))
        b.storeSize(position, b.size(standIn));
    if (!isAlone)
      return;
    auto operands = llvm::map_to_vector(
        call.getOperands(), [&](Value buffer) { return storageOf(buffer); });
    if (int64_t bytes = facts.flatCallees.at(call.getCalleeAttr().getAttr()))
      operands.push_back(workspaceInArena(storageFor(b.getI8Type(), bytes)));
    call->setOperands(operands);
  }

  void flatten(Operation *op) {
    Value buffer = op->getResult(0);
    if (auto view = dyn_cast<memref::ViewOp>(op)) {
      flat.map(buffer, memref::ViewOp::create(b, storageFor(view.getType()),
                                              storageOf(view.getSource()),
                                              view.getByteShift(), ValueRange())
                           .getResult());
      replaced.push_back(op);
      return;
    }
    auto global = globals.lookupNearestSymbolFrom<memref::GlobalOp>(
        op, cast<memref::GetGlobalOp>(op).getNameAttr());
    if (auto values = dyn_cast_if_present<DenseElementsAttr>(
            global.getConstantInitValue());
        values && isElement(values.getElementType())) {
      flat.map(buffer, backend.getHostLibrary()
                           .getConstant(b, values, backend.isGpu())
                           .memref);
      replaced.push_back(op);
    }
  }

  LogicalResult lowerTwin(lrp::TwinOp twin) {
    if (auto check = dyn_cast<lrp::CustomCallOp>(*twin)) {
      if (std::optional<int64_t> standIn = sizeSetBy(check))
        return lowerSetSize(check, *standIn);
      callHost(checkFunctionName, facts.checks,
               b.getArrayAttr(
                   {check.getCallTargetNameAttr(),
                    TypeAttr::get(tensorLike(check.getOperand(0).getType())),
                    LocationAttr(check.getLoc())}),
               check.getBuffers(), /*inputs=*/2);
      return success();
    }
    if (isa<lrp::AllReduceOp, lrp::AllGatherOp, lrp::ReplicaIdOp>(twin))
      return lowerCollective(twin);

    SetVector<Value> buffers(llvm::from_range, twin->getOperands());
    TwinKernel *kernel = kernels.get(twin, buffers.getArrayRef());
    if (!kernel)
      return failure();
    auto operands = llvm::map_to_vector(
        buffers, [&](Value buffer) { return storageOf(buffer); });
    Value allocated;
    if (kernel->workspaceWords) {
      MemRefType type = storageFor(b.getI32Type(), kernel->workspaceWords);
      if (isAlone && b.standIns.empty())
        operands.push_back(workspaceInArena(type));
      else
        std::tie(allocated, operands.emplace_back()) = allocateStorage(b, type);
    }
    if (kernel->takesSeedOffset)
      operands.push_back(seedOffsetFor(twin, *kernel));
    backend.call(b, *kernel, operands);
    if (allocated)
      release(b, allocated);
    return success();
  }

  LogicalResult lowerSetSize(Operation *op, int64_t prime) {
    const int64_t *place =
        prime == 0 ? b.standIns.end() : llvm::find(b.standIns, prime);
    if (place == b.standIns.end() || countOf(op->getOperand(0)) != 1 ||
        !elementOf(op->getOperand(0)).isInteger(64))
      return op->emitOpError("needs a symbolic size and one i64");
    // The arena has room for the largest value.
    b.storeSize(place - b.standIns.begin(),
                min(max(selectorOf(op), b.integer(1)), b.size(prime)));
    return success();
  }

  void callHost(StringRef callee, SmallVectorImpl<Attribute> &table,
                Attribute entry, ValueRange buffers, size_t inputs) {
    auto given = llvm::map_to_vector(
        buffers, [&](Value buffer) { return storageOf(buffer); });
    backend.useOnHost(b, given, inputs, [&](ValueRange reached) {
      SmallVector<Value> operands{b.integer(std::ssize(table)).value()};
      for (Value buffer : reached)
        operands.push_back(addressOf(b, buffer).value());
      func::CallOp::create(b, callee, TypeRange(), operands);
    });
    table.push_back(entry);
  }

  LogicalResult lowerCollective(lrp::TwinOp twin) {
    using enum CollectiveKind;
    CollectiveCall call{
        ReplicaId, twin.getLoc(), {}, {}, encodeGroups(b.getContext(), {})};
    if (auto gather = dyn_cast<lrp::AllGatherOp>(*twin)) {
      call.kind = AllGather;
      call.groups = gather.getReplicaGroups();
      call.dim = static_cast<int64_t>(gather.getAllGatherDim());
    } else if (auto reduce = dyn_cast<lrp::AllReduceOp>(*twin)) {
      func::FuncOp combiner = backend.getCombiner(reduce);
      if (!combiner)
        return failure();
      call.kind = AllReduce;
      call.groups = reduce.getReplicaGroups();
      call.combiner = combiner.getName();
    }
    for (auto [input, output] :
         llvm::zip(twin->getOperands(), twin.getOutputs())) {
      call.input = tensorLike(input.getType());
      call.result = tensorLike(output.getType());
      callHost(collectiveFunctionName, facts.collectives, call.encode(),
               {input, output}, /*inputs=*/call.kind == ReplicaId ? 0 : 1);
    }
    return success();
  }

  void lowerFlow(Operation *op) {
    if (auto loop = dyn_cast<lrp::WhileOp>(op)) {
      auto lowered = scf::WhileOp::create(b, TypeRange(), ValueRange());
      if (hasMark(op, mark::bounded))
        setMark(lowered, mark::bounded);
      b.createBlock(&lowered.getBefore());
      splice(loop.getCond());
      scf::ConditionOp::create(b, selectorOf(loop).value(), ValueRange());
      b.createBlock(&lowered.getAfter());
      splice(loop.getBody());
      scf::YieldOp::create(b);
      return;
    }
    Num selector = selectorOf(op);
    lowerChoice(op->getRegions(), 0, [&](int64_t number) {
      return isa<lrp::IfOp>(op) ? selector
                                : compare(arith::CmpIPredicate::ult, selector,
                                          selector.like(number));
    });
  }

  /// Runs one of `regions`, which are numbered from `first`, by bisection.
  Nums lowerChoice(MutableArrayRef<Region> regions, int64_t first,
                   function_ref<Num(int64_t)> isBefore) {
    int64_t half = std::ssize(regions) / 2;
    if (half == 0) {
      splice(regions.front());
      return {};
    }
    return b.branch(
        isBefore(first + half),
        [&] { return lowerChoice(regions.take_front(half), first, isBefore); },
        [&] {
          return lowerChoice(regions.drop_front(half), first + half, isBefore);
        });
  }

  func::FuncOp function;
  Backend &backend;
  KernelCache &kernels;
  ModuleFacts &facts;
  Emitter b;
  bool isAlone = false;
  /// Each buffer's flat storage, and the ops that flat storage has replaced.
  IRMapping flat;
  SmallVector<Operation *> replaced;
  SymbolTableCollection globals;
  Value arena;
  int64_t workspaceStart = 0, workspaceBytes = 0;
};

DenseSet<StringAttr> symbolsUsedIn(ModuleOp module) {
  DenseSet<StringAttr> used;
  module.walk([&](Operation *op) {
    if (auto call = dyn_cast<func::CallOp>(op))
      used.insert(call.getCalleeAttr().getAttr());
    else if (auto pointer = dyn_cast<func::ConstantOp>(op))
      used.insert(pointer.getValueAttr().getAttr());
    else if (auto use = dyn_cast<memref::GetGlobalOp>(op))
      used.insert(use.getNameAttr().getAttr());
  });
  return used;
}

/// Whether the module is a program of twins alone, whose callees are private
/// and come before their calls, as `--rp-outline-layers` leaves them. They can
/// then take flat storage, like kernels.
bool hasFlatCalls(ArrayRef<func::FuncOp> functions) {
  DenseSet<StringRef> earlier;
  return llvm::all_of(functions, [&](func::FuncOp function) {
    WalkResult walked = function.walk([&](func::CallOp call) {
      return WalkResult(success(earlier.contains(call.getCallee())));
    });
    if (function.isPrivate())
      earlier.insert(function.getName());
    return !walked.wasInterrupted() && hasOnlyTwins(function);
  });
}

bool hasCalls(func::FuncOp function) {
  return function.walk([](func::CallOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

/// Declares a function of the host, and the table of its calls.
void declare(ModuleOp module, Library &library, StringRef function,
             StringRef table, ArrayRef<Attribute> calls) {
  if (calls.empty())
    return;
  module->setAttr(table, Builder(module).getArrayAttr(calls));
  library.getHostFunction(function, 3);
}

} // namespace

LogicalResult lowerFunctions(ModuleOp module, Backend &backend) {
  DenseSet<StringAttr> called = symbolsUsedIn(module);
  KernelCache kernels(backend);
  if (const Sizes &sizes = backend.getHostLibrary().sizes; !sizes.empty()) {
    if (backend.isGpu())
      return requireNoSizes(module, "a GPU");
    OpBuilder b = OpBuilder::atBlockBegin(module.getBody());
    memref::GlobalOp::create(
        b, module.getLoc(), sizesName, StringAttr(),
        MemRefType::get({std::ssize(sizes.list())}, b.getI64Type()),
        Attribute(),
        /*constant=*/false, IntegerAttr());
  }
  ModuleFacts facts;
  module.walk([&](lrp::CustomCallOp op) {
    if (int64_t standIn = sizeSetBy(op).value_or(0))
      facts.setSizes.insert(standIn);
  });
  auto functions = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(),
      [](func::FuncOp function) { return !function.isExternal(); });
  bool areAllAlone = !backend.isGpu() && hasFlatCalls(functions);
  for (func::FuncOp function : functions) {
    bool isCalled = called.contains(function.getNameAttr()),
         isAlone = areAllAlone ||
                   (!isCalled && hasOnlyTwins(function) && !hasCalls(function));
    // Other ops would treat GPU memory as host memory.
    if (!isAlone && backend.isGpu())
      return function.emitError("a function for the GPU may hold only rp's ops "
                                "and must not be called; run --rp-inline, "
                                "--rp-to-lrp and --lrp-assign-buffers first");
    FunctionLowering lowered(function, backend, kernels, facts);
    if (failed(isAlone ? lowered.runAlone(isCalled) : lowered.runAmongOthers()))
      return failure();
  }
  Library &library = backend.getHostLibrary();
  declare(module, library, checkFunctionName, checksAttrName, facts.checks);
  declare(module, library, collectiveFunctionName, collectivesAttrName,
          facts.collectives);
  eraseUnused(*module.getBody());
  DenseSet<StringAttr> used = symbolsUsedIn(module);
  for (auto global : llvm::to_vector(module.getOps<memref::GlobalOp>()))
    if (global.isPrivate() && !used.contains(global.getNameAttr()))
      global.erase();
  return success();
}

} // namespace rp
