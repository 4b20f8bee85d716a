#include "Conversion/Passes.h"
#include "Conversion/Target.h"
#include "Dialect/RP/Errors.h"
#include "Emit/Emitter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

namespace rp {
#define GEN_PASS_DEF_MATHTOSLEEFPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The name of SLEEF's function for `op` on such vectors.
std::string sleefName(Operation *op, VectorType type) {
  StringRef name = op->getName().stripDialect(), accuracy = "_u10";
  if (isa<math::PowFOp>(op))
    name = "pow";
  else if (isa<arith::RemFOp>(op))
    name = "fmod", accuracy = "";
  else if (isa<math::ErfcOp>(op))
    accuracy = "_u15";
  return llvm::formatv("Sleef_{0}{1}{2}{3}", name,
                       type.getElementType().isF64() ? 'd' : 'f',
                       type.getNumElements(), accuracy)
      .str();
}

bool isInSleef(Operation *op) {
  using namespace math;
  return isa<AcosOp, AcoshOp, AsinOp, AsinhOp, AtanOp, Atan2Op, AtanhOp, CbrtOp,
             CosOp, CoshOp, ErfOp, ErfcOp, ExpOp, Exp2Op, ExpM1Op, LogOp,
             Log2Op, Log1pOp, PowFOp, SinOp, SinhOp, TanOp, TanhOp,
             arith::RemFOp>(op) &&
         isa<Float32Type, Float64Type>(getElementTypeOrSelf(op->getResult(0)));
}

struct MathToSleefPass : impl::MathToSleefPassBase<MathToSleefPass> {
  using MathToSleefPassBase::MathToSleefPassBase;

  void runOnOperation() override {
    llvm::Expected<Target> target = Target::get(cpu);
    if (failed(report(&getContext(), target.takeError())))
      return signalPassFailure();
    SymbolTable symbols(getOperation());
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      function.walk([&](Operation *op) {
        if (isInSleef(op))
          replace(op, Emitter(op->getLoc(), function.front()), *target,
                  symbols);
      });
  }

  /// Every call takes a whole register, so that an element gives the same bits
  /// in a loop's body and in its tail.
  static void replace(Operation *op, Emitter &&b, const Target &target,
                      SymbolTable &symbols) {
    b.setInsertionPoint(op);
    Num result = b.wrap(op->getResult(0));
    int64_t native = target.lanes(result.width());
    auto type = VectorType::get(native, result.elementType());
    std::string name = sleefName(op, type);
    auto callee = symbols.lookup<func::FuncOp>(name);
    if (!callee) {
      callee = func::FuncOp::create(
          op->getLoc(), name,
          b.getFunctionType(SmallVector<Type>(op->getNumOperands(), type),
                            type));
      callee.setPrivate();
      symbols.insert(callee);
    }

    Nums parts;
    for (int64_t first = 0; first < result.lanes(); first += native) {
      int64_t count = std::min(native, result.lanes() - first);
      auto lanes = llvm::to_vector(llvm::seq(first, first + count));
      lanes.resize(native, first);
      SmallVector<Value> operands;
      for (Value operand : op->getOperands())
        operands.push_back(
            b.wrap(operand).shuffle(lanes).splat(native).value());
      parts.push_back(
          b.wrap(func::CallOp::create(b, callee, operands).getResult(0))
              .slice(0, count));
    }
    op->getResult(0).replaceAllUsesWith(b.concatenate(parts).value());
    op->erase();
  }
};

} // namespace
} // namespace rp
