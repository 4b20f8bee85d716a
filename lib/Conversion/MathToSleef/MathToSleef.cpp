// --rp-math-to-sleef: turns transcendental functions into calls of SLEEF.

#include "rp/Codegen/Elements/Pointwise.h"
#include "rp/Conversion/Passes.h"
#include "rp/Conversion/Target.h"
#include "rp/Support/Diagnostics.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_MATHTOSLEEFPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

/// The name of SLEEF's function for `op` on such vectors. Those of the `finz`
/// family give the same bits for every extension, whatever the other lanes
/// hold. Without an extension, SLEEF chooses one when it is called.
std::string sleefName(Operation *op, VectorType type, StringRef extension) {
  StringRef name = op->getName().stripDialect(), accuracy = "_u10";
  if (isa<math::PowFOp>(op))
    name = "pow";
  else if (isa<arith::RemFOp>(op))
    name = "fmod", accuracy = extension.empty() ? "" : "_";
  else if (isa<math::ErfcOp>(op))
    accuracy = "_u15";
  return llvm::formatv("Sleef_{0}{1}{2}{3}{4}{5}",
                       extension.empty() ? "" : "finz_", name,
                       type.getElementType().isF64() ? 'd' : 'f',
                       type.getNumElements(), accuracy, extension)
      .str();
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
        if (isSleefs(op))
          replace(op, Emitter(op->getLoc(), function.front()), *target,
                  symbols);
      });
  }

  /// Every call takes a whole register. Without an extension, a SLEEF
  /// function's result may depend on the other lanes, so each call gets a
  /// single element, repeated in all lanes.
  static void replace(Operation *op, Emitter &&b, const Target &target,
                      SymbolTable &symbols) {
    b.setInsertionPoint(op);
    Num result = b.wrap(op->getResult(0));
    int64_t native = target.lanes(result.width());
    auto type = VectorType::get(native, result.elementType());
    std::string name = sleefName(op, type, target.sleefExtension);
    int64_t step = target.sleefExtension.empty() ? 1 : native;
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
    for (int64_t first = 0; first < result.lanes(); first += step) {
      int64_t count = std::min(step, result.lanes() - first);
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
