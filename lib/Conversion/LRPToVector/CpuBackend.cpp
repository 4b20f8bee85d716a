// The backend that lowers a module's twins to CPU kernels.

#include "CpuBackend.h"

#include "Kernel.h"

#include "mlir/IR/IRMapping.h"
#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {

CpuBackend::CpuBackend(ModuleOp module, Target target, bool packsUnits)
    : Library(module), target(std::move(target)), packsUnits(packsUnits),
      callsPlainDots(module->hasAttr(takesPlainDotsAttrName)) {
  hints = this->target.hints;
  if (auto types = module->getAttrOfType<ArrayAttr>(multipliesAttrName))
    llvm::append_range(hostMultiplies, types.getAsValueRange<TypeAttr>());
}

std::unique_ptr<Backend> createCpuBackend(ModuleOp module, Target target,
                                          bool packsUnits) {
  return std::make_unique<CpuBackend>(module, std::move(target), packsUnits);
}

std::unique_ptr<TwinKernel> CpuBackend::emitKernel(const Work &work) {
  auto kernel = std::make_unique<Kernel>(*this, work);
  return succeeded(kernel->emit()) ? std::move(kernel) : nullptr;
}

func::FuncOp CpuBackend::getCombiner(lrp::AllReduceOp op) {
  TensorBuilder b(op.getLoc(), op.getContext());
  Type elements =
           MemRefType::get({combinedElements}, elementOf(op.getOperand(0))),
       count = MemRefType::get({}, b.getI64Type());
  Region scratch;
  Block *block =
      b.createBlock(&scratch, {}, {elements, elements, count, elements},
                    SmallVector<Location>(4, op.getLoc()));
  auto fusion = lrp::FusionOp::create(b, block->getArguments());
  Type tensor = tensorLike(elements);
  Block *body =
      b.createBlock(&fusion.getBody(), {}, {tensor, tensor, tensorLike(count)},
                    SmallVector<Location>(3, op.getLoc()));
  auto map =
      MapOp::create(b, tensor, body->getArguments().take_front(2), sequence(1));
  ReturnOp::create(b, map.getResults());
  IRMapping mapping;
  op.getBody().cloneInto(&map.getBody(), mapping);
  map.walk([&](RoundOp round) {
    if (round.mayBeStochastic() && !round.getRunCount())
      round.getParametersMutable().append(body->getArgument(2));
  });

  // A map is a loop kernel, which has one step. It needs no seed offset, since
  // its run count differs between calls.
  TwinKernel *kernel =
      combiners.get(fusion, llvm::to_vector_of<Value>(block->getArguments()),
                    /*mayTakeSeedOffset=*/false);
  return kernel ? static_cast<Kernel *>(kernel)->steps.front() : nullptr;
}

} // namespace rp
