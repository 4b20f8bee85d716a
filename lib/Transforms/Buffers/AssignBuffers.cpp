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

/// Replaces a buffer that only a constant ever writes by a global.
void makeGlobal(lrp::ConstantOp constant, SymbolTable &symbols) {
  auto onlyReads = [&](OpOperand &use) {
    Operation *user = use.getOwner();
    auto call = dyn_cast<func::CallOp>(user);
    if (auto callee =
            call ? symbols.lookup<func::FuncOp>(call.getCallee()) : nullptr)
      return callee.getArgAttr(use.getOperandNumber(), lrp::paramAttrName) !=
             nullptr;
    return isLRP(user) && !hasEffect<MemoryEffects::Write>(user, use.get());
  };
  Value buffer = constant.getBuffers().front();
  auto alloc = buffer.getDefiningOp<memref::AllocOp>();
  if (!alloc || (constant.getValue().isSplat() && countOf(buffer) > 1) ||
      llvm::any_of(buffer.getUses(), [&](OpOperand &use) {
        return use.getOwner() != constant && !onlyReads(use);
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
struct Part {
  int64_t symbols;
  bool roundsSymbols;

  auto operator<=>(const Part &) const = default;
};

/// Room in a part, as bytes for each unit.
struct Room {
  Part part;
  int64_t bytes;
};

Room roomFor(MemRefType type, const Sizes &sizes) {
  int64_t symbols = sizes.symbolsIn(totalBytes(type)),
          each = totalBytes(type) / symbols;
  if (symbols > 1 && each % bufferAlignment != 0 && each < 16 * bufferAlignment)
    return {{symbols, true}, each};
  return {{symbols, false},
          static_cast<int64_t>(llvm::alignTo(each, bufferAlignment))};
}

/// Places the temporaries of each function, after those of its callees.
class ArenaPlanner {
public:
  ArenaPlanner(ModuleOp module, const CallGraph &calls)
      : calls(calls), sizes(module), b(module.getContext()) {
    module.walk([&](func::CallOp call) {
      if (func::FuncOp callee = calls.calleeOf(call))
        arenas[callee];
    });
  }

  LogicalResult place(func::FuncOp function) {
    DenseMap<Operation *, Room> passed = passArenas(function);
    function.walk([](memref::AllocOp alloc) {
      if (alloc->use_empty())
        alloc.erase();
    });
    Parts parts;
    for (Temporary temporary : findTemporaries(function, calls)) {
      Room room = passed.lookup_or(temporary.alloc,
                                   roomFor(temporary.alloc.getType(), sizes));
      temporary.bytes = room.bytes;
      parts[room.part].push_back(temporary);
    }
    // A callee takes each part as an argument, so that its caller can place
    // that among its own temporaries of the same part.
    auto callee = arenas.find(function);
    for (auto first = parts.begin(); first != parts.end();) {
      auto last = callee == arenas.end() ? parts.end() : std::next(first);
      FailureOr<int64_t> bytes = addArena(function, {first, last});
      if (failed(bytes))
        return failure();
      if (callee != arenas.end())
        callee->second.push_back({first->first, *bytes});
      first = last;
    }
    return success();
  }

private:
  using Parts = std::map<Part, SmallVector<Temporary>>;

  /// Gives each call a buffer for each arena that its callee has gained.
  DenseMap<Operation *, Room> passArenas(func::FuncOp function) {
    DenseMap<Operation *, Room> passed;
    function.walk([&](func::CallOp call) {
      func::FuncOp callee = calls.calleeOf(call);
      b.setInsertionPoint(call);
      for (Room room : arenas.lookup(callee)) {
        auto alloc = memref::AllocOp::create(
            b, call.getLoc(),
            cast<MemRefType>(callee.getArgumentTypes()[call.getNumOperands()]));
        call.getOperandsMutable().append(alloc.getResult());
        passed[alloc] = room;
      }
    });
    return passed;
  }

  /// Adds an argument that holds these parts. Returns the bytes for each unit
  /// of the last.
  FailureOr<int64_t> addArena(func::FuncOp function,
                              llvm::iterator_range<Parts::iterator> parts) {
    AffineExpr end = b.getAffineConstantExpr(0);
    SmallVector<std::pair<memref::AllocOp, AffineExpr>> offsets;
    int64_t staticBytes = 0, bytes = 0;
    for (auto &[part, members] : parts) {
      AffineExpr unit = sizes.expressionOf(part.symbols);
      if (part.roundsSymbols)
        unit = unit.ceilDiv(bufferAlignment) * bufferAlignment;
      bytes = chooseOffsets(members);
      for (const Temporary &temporary : members)
        offsets.emplace_back(temporary.alloc, end + unit * temporary.offset);
      end = end + unit * bytes;
      if (part.symbols == 1)
        staticBytes = bytes;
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
    for (auto [alloc, offset] : offsets)
      replaceWithView(alloc, function.getArguments().back(), offset);
    return bytes;
  }

  void replaceWithView(memref::AllocOp alloc, Value arena, AffineExpr offset) {
    Location loc = alloc.getLoc();
    b.setInsertionPoint(alloc);
    auto known = dyn_cast<AffineConstantExpr>(offset);
    Value start = known
                      ? arith::ConstantIndexOp::create(b, loc, known.getValue())
                            .getResult()
                      : Value(lrp::OffsetOp::create(b, loc, b.getIndexType(),
                                                    sizes.mapOf(offset)));
    alloc.replaceAllUsesWith(memref::ViewOp::create(b, loc, alloc.getType(),
                                                    arena, start, ValueRange())
                                 .getResult());
    alloc.erase();
  }

  const CallGraph &calls;
  Sizes sizes;
  OpBuilder b;
  /// For each function that is called, the room that each of its arenas needs.
  DenseMap<Operation *, SmallVector<Room>> arenas;
};

struct AssignBuffersPass : impl::AssignBuffersPassBase<AssignBuffersPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    getOperation().walk(
        [&](lrp::ConstantOp constant) { makeGlobal(constant, symbols); });
    CallGraph calls(getOperation());
    if (failed(calls.addAll()))
      return signalPassFailure();
    ArenaPlanner planner(getOperation(), calls);
    for (func::FuncOp function : calls.functions())
      if (failed(planner.place(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace rp
