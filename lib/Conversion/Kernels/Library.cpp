// The functions and constants that a module's kernels share.

#include "Library.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Conversion/HostCalls.h"

using namespace mlir;

namespace rp {

std::string Library::makeName(StringRef stem) {
  return (stem + "_" + Twine(nextNumber++)).str();
}

func::FuncOp Library::addFunction(Location loc, StringRef name,
                                  TypeRange arguments) {
  Builder b(module);
  auto function = func::FuncOp::create(loc, makeName(name),
                                       b.getFunctionType(arguments, {}));
  function.setPrivate();
  function.addEntryBlock();
  for (auto [number, type] : llvm::enumerate(arguments))
    if (isa<MemRefType>(type))
      function.setArgAttr(number, "llvm.noalias", b.getUnitAttr());
  symbols.insert(function);
  return function;
}

func::FuncOp Library::getHelper(StringRef name, TypeRange arguments,
                                function_ref<Nums(Emitter &, Block &)> build) {
  func::FuncOp &helper = helpers[name];
  if (!helper) {
    helper =
        addFunction(UnknownLoc::get(module->getContext()), name, arguments);
    Emitter b(helper.getLoc(), helper.front());
    b.hints = hints;
    auto results = llvm::map_to_vector(
        build(b, helper.front()), [](Num result) { return result.value(); });
    func::ReturnOp::create(b, results);
    helper.setFunctionType(
        b.getFunctionType(arguments, ValueRange(results).getTypes()));
  }
  return helper;
}

func::FuncOp Library::getHostFunction(StringRef name, unsigned words) {
  func::FuncOp &function = helpers[name];
  if (!function) {
    Builder b(module);
    function = func::FuncOp::create(
        module->getLoc(), name,
        b.getFunctionType(SmallVector<Type>(words, b.getI64Type()), {}));
    function.setPrivate();
    symbols.insert(function);
  }
  return function;
}

Buffer Library::getConstant(Emitter &b, DenseElementsAttr values,
                            bool isOnGpu) {
  MemRefType type = storageFor(values.getType());
  StringAttr &name = constants[isOnGpu][values];
  if (!name) {
    OpBuilder detached(b.getContext());
    auto global = memref::GlobalOp::create(
        detached, b.getLoc(), makeName("data"), b.getStringAttr("private"),
        type, storedForm(values), /*constant=*/true, IntegerAttr());
    if (isOnGpu)
      global->setAttr(onGpuAttrName, b.getUnitAttr());
    name = symbols.insert(global, module->getRegion(0).front().begin());
  }
  return {memref::GetGlobalOp::create(b, type, name), values.getElementType()};
}

} // namespace rp
