// --lrp-assign-buffers: every temporary in one arena.

#include "../Common/Calls.h"
#include "rp/Dialect/LRP/LRPOps.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Runtime/CallingConvention.h"

#include <map>

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_ASSIGNBUFFERSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

bool isLRP(Operation *op) {
  return isa_and_present<lrp::LRPDialect>(op->getDialect());
}

/// Whether the user no longer needs the buffer once it has run. An op of
/// another dialect may keep a view of the buffer for longer.
bool isTransient(OpOperand &use, const CallGraph &calls) {
  auto call = dyn_cast<func::CallOp>(use.getOwner());
  func::FuncOp callee = call ? calls.calleeOf(call) : nullptr;
  if (!callee)
    return isLRP(use.getOwner());
  return llvm::any_of(lrp::roleAttrNames, [&](StringRef role) {
    return callee.getArgAttr(use.getOperandNumber(), role);
  });
}

/// Adds an arena operand to each call whose callee has gained an arena
/// argument.
void passArenas(func::FuncOp function, const CallGraph &calls) {
  function.walk([&](func::CallOp call) {
    func::FuncOp callee = calls.calleeOf(call);
    if (!callee || callee.getNumArguments() == call.getNumOperands())
      return;
    OpBuilder b(call);
    call.getOperandsMutable().append(
        memref::AllocOp::create(
            b, call.getLoc(),
            cast<MemRefType>(callee.getArgumentTypes().back()))
            .getResult());
  });
}

/// Replaces a buffer that only a constant ever writes by a global.
void makeGlobal(lrp::ConstantOp constant, SymbolTable &symbols) {
  Value buffer = constant.getBuffers().front();
  auto alloc = buffer.getDefiningOp<memref::AllocOp>();
  if (!alloc || (constant.getValue().isSplat() && countOf(buffer) > 1) ||
      llvm::any_of(buffer.getUsers(), [&](Operation *user) {
        return user != constant &&
               (!isLRP(user) || hasEffect<MemoryEffects::Write>(user, buffer));
      }))
    return;
  OpBuilder b(constant.getContext());
  auto global = memref::GlobalOp::create(
      b, constant.getLoc(), "constant", b.getStringAttr("private"),
      alloc.getType(), constant.getValue(), /*constant=*/true, IntegerAttr());
  symbols.insert(global,
                 constant->getParentOfType<func::FuncOp>()->getIterator());
  b.setInsertionPoint(alloc);
  alloc.replaceAllUsesWith(memref::GetGlobalOp::create(b, alloc.getLoc(),
                                                       alloc.getType(),
                                                       global.getName())
                               .getResult());
  constant.erase();
  alloc.erase();
}

struct Temporary {
  memref::AllocOp alloc;
  /// The positions of its first and last use, in program order.
  int64_t first = INT64_MAX, last = 0;
  int64_t bytes = 0, offset = 0;
};

SmallVector<Temporary> findTemporaries(func::FuncOp function,
                                       const CallGraph &calls) {
  DenseMap<Operation *, std::pair<int64_t, int64_t>> steps;
  int64_t step = 0;
  function.walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      steps[op].first = step++;
    steps[op].second = step - 1;
  });

  SmallVector<Temporary> temporaries;
  function.walk([&](memref::AllocOp alloc) {
    if (!llvm::all_of(alloc->getUses(),
                      [&](OpOperand &use) { return isTransient(use, calls); }))
      return;
    Temporary temporary{alloc};
    // A use within a loop keeps a buffer from outside alive for the whole loop.
    for (Operation *user : alloc->getUsers()) {
      auto [begin, end] =
          steps[alloc->getBlock()->findAncestorOpInBlock(*user)];
      temporary.first = std::min(temporary.first, begin);
      temporary.last = std::max(temporary.last, end);
    }
    temporaries.push_back(temporary);
  });
  llvm::sort(temporaries, [&](const Temporary &a, const Temporary &b) {
    return std::pair(a.first, steps[a.alloc]) <
           std::pair(b.first, steps[b.alloc]);
  });
  return temporaries;
}

/// Puts each temporary in the smallest fitting gap among those that are live at
/// the same time. Returns the size of the arena.
int64_t chooseOffsets(MutableArrayRef<Temporary> temporaries) {
  std::map<int64_t, const Temporary *> alive;
  int64_t total = 0;
  for (Temporary &next : temporaries) {
    if (next.bytes == 0)
      continue;
    std::erase_if(alive, [&](const auto &entry) {
      return entry.second->last < next.first;
    });
    int64_t end = 0, tightest = INT64_MAX;
    for (auto [offset, other] : alive) {
      if (int64_t gap = offset - end; gap >= next.bytes && gap < tightest) {
        tightest = gap;
        next.offset = end;
      }
      end = offset + other->bytes;
    }
    if (tightest == INT64_MAX)
      next.offset = end;
    alive[next.offset] = &next;
    total = std::max(total, next.offset + next.bytes);
  }
  return total;
}

/// The arena has a part for each product of symbolic sizes, and the static part
/// is first. Within a part, bytes are counted for each unit of that product. To
/// align its buffers, either those bytes are rounded up or the product is.
std::map<std::pair<int64_t, bool>, SmallVector<Temporary>>
sortIntoParts(ArrayRef<Temporary> temporaries, const Sizes &sizes) {
  std::map<std::pair<int64_t, bool>, SmallVector<Temporary>> parts;
  for (Temporary temporary : temporaries) {
    int64_t bytes = totalBytes(temporary.alloc.getType()),
            symbols = sizes.symbolsIn(bytes), each = bytes / symbols;
    bool roundsSymbols = symbols > 1 && each % bufferAlignment != 0 &&
                         each < 16 * bufferAlignment;
    temporary.bytes =
        roundsSymbols
            ? each
            : static_cast<int64_t>(llvm::alignTo(each, bufferAlignment));
    parts[{symbols, roundsSymbols}].push_back(temporary);
  }
  return parts;
}

LogicalResult placeInArena(func::FuncOp function, const CallGraph &calls) {
  passArenas(function, calls);
  function.walk([](memref::AllocOp alloc) {
    if (alloc->use_empty())
      alloc.erase();
  });
  SmallVector<Temporary> temporaries = findTemporaries(function, calls);
  if (temporaries.empty())
    return success();
  Sizes sizes(function);
  OpBuilder b(function.getContext());
  AffineExpr end = b.getAffineConstantExpr(0);
  DenseMap<Operation *, AffineExpr> offsets;
  int64_t staticBytes = 0;
  for (auto &[kind, members] : sortIntoParts(temporaries, sizes)) {
    auto [symbols, roundsSymbols] = kind;
    AffineExpr unit = sizes.expressionOf(symbols);
    if (roundsSymbols)
      unit = unit.ceilDiv(bufferAlignment) * bufferAlignment;
    int64_t units = chooseOffsets(members);
    for (const Temporary &temporary : members)
      offsets[temporary.alloc] = end + unit * temporary.offset;
    end = end + unit * units;
    if (symbols == 1)
      staticBytes = units;
  }
  if (failed(function.insertArgument(
          function.getNumArguments(),
          MemRefType::get({staticBytes}, b.getI8Type()),
          b.getDictionaryAttr(b.getNamedAttr(lrp::arenaAttrName,
                                             isa<AffineConstantExpr>(end)
                                                 ? Attribute(b.getUnitAttr())
                                                 : sizes.mapOf(end))),
          function.getLoc())))
    return failure();
  for (Temporary &temporary : temporaries) {
    memref::AllocOp alloc = temporary.alloc;
    b.setInsertionPoint(alloc);
    auto known = dyn_cast<AffineConstantExpr>(offsets[alloc]);
    Value offset =
        known ? arith::ConstantIndexOp::create(b, alloc.getLoc(),
                                               known.getValue())
                    .getResult()
              : Value(lrp::OffsetOp::create(b, alloc.getLoc(), b.getIndexType(),
                                            sizes.mapOf(offsets[alloc])));
    Value view = memref::ViewOp::create(b, alloc.getLoc(), alloc.getType(),
                                        function.getArguments().back(), offset,
                                        ValueRange());
    alloc.replaceAllUsesWith(view);
    alloc.erase();
  }
  return success();
}

struct AssignBuffersPass : impl::AssignBuffersPassBase<AssignBuffersPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    getOperation().walk(
        [&](lrp::ConstantOp constant) { makeGlobal(constant, symbols); });
    CallGraph calls(getOperation());
    if (failed(calls.addAll()))
      return signalPassFailure();
    for (func::FuncOp function : calls.functions())
      if (failed(placeInArena(function, calls)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace rp
