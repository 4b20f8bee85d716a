// The variable that gives each run of a stochastic op fresh bits.

#include "SeedOffset.h"

#include "rp/Conversion/HostCalls.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;

namespace rp {

Value drawSeedOffset(ImplicitLocOpBuilder b, Operation *module) {
  auto type = MemRefType::get({1}, b.getI64Type());
  if (!SymbolTable::lookupSymbolIn(module, seedOffsetName)) {
    OpBuilder top = OpBuilder::atBlockBegin(&module->getRegion(0).front());
    memref::GlobalOp::create(
        top, b.getLoc(), seedOffsetName, b.getStringAttr("private"), type,
        b.getI64TensorAttr(0), /*constant=*/false, IntegerAttr());
  }
  Value variable = memref::GetGlobalOp::create(b, type, seedOffsetName);
  Value step = arith::ConstantOp::create(
      b, b.getI64IntegerAttr(static_cast<int64_t>(seedOffsetStep)));
  Value first = arith::ConstantIndexOp::create(b, 0);
  // Calls of an object file's function may run at the same time.
  return memref::AtomicRMWOp::create(b, arith::AtomicRMWKind::addi, step,
                                     variable, first);
}

Value getCallsSeedOffset(FunctionOpInterface function) {
  constexpr StringLiteral mark = "rp.per_call";
  for (auto draw : function.front().getOps<memref::AtomicRMWOp>())
    if (draw->hasAttr(mark)) {
      // Other ops may have been put before it since, and may need it.
      draw->moveBefore(&function.front().front());
      for (Value operand : draw->getOperands())
        if (Operation *source = operand.getDefiningOp())
          source->moveBefore(draw);
      return draw;
    }
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  Value offset =
      drawSeedOffset(b, SymbolTable::getNearestSymbolTable(function));
  offset.getDefiningOp()->setAttr(mark, b.getUnitAttr());
  return offset;
}

} // namespace rp
