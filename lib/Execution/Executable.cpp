#include "Execution/Executable.h"

#include "Checks.h"
#include "CodeGen.h"
#include "Conversion/Passes.h"
#include "Dialect/LRP/LRPOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

#include <omp.h>

namespace rp {
namespace {

using Symbols = SmallVector<std::pair<std::string, const void *>>;

/// Leaves each constant where it already lies, in the context, so that LLVM
/// never sees its bytes.
Symbols detachConstants(ModuleOp module) {
  Symbols symbols;
  for (auto global : module.getOps<memref::GlobalOp>()) {
    auto values = cast<DenseElementsAttr>(global.getInitialValueAttr());
    if (values.isSplat() && values.size() > 1)
      continue;
    symbols.emplace_back(global.getName(), values.getRawData().data());
    global.removeInitialValueAttr();
    global.setPublic();
  }
  return symbols;
}

llvm::Expected<std::unique_ptr<llvm::orc::LLJIT>> link(Objects objects,
                                                       const Symbols &symbols) {
  using namespace llvm::orc;
  auto jit = LLJITBuilder().setPlatformSetUp(setUpInactivePlatform).create();
  if (!jit)
    return jit;
  SymbolMap addresses;
  for (const auto &[name, address] : symbols)
    addresses[(*jit)->mangleAndIntern(name)] = {ExecutorAddr::fromPtr(address),
                                                llvm::JITSymbolFlags::Exported};
  if (llvm::Error error = (*jit)->getMainJITDylib().define(
          absoluteSymbols(std::move(addresses))))
    return error;
  for (std::unique_ptr<llvm::MemoryBuffer> &object : objects)
    if (llvm::Error error = (*jit)->addObjectFile(std::move(object)))
      return error;
  return jit;
}

} // namespace

LogicalResult report(MLIRContext *context, llvm::Error error) {
  return error ? emitError(UnknownLoc::get(context),
                           llvm::toString(std::move(error)))
               : success();
}

void setThreadCount(int threads) { omp_set_num_threads(threads); }

FailureOr<FunctionType> selectEntry(ModuleOp module, StringRef entry) {
  auto chosen = module.lookupSymbol<func::FuncOp>(entry);
  SmallVector<StringRef> names;
  for (auto function : module.getOps<func::FuncOp>()) {
    names.push_back(function.getName());
    function.setVisibility(function == chosen
                               ? SymbolTable::Visibility::Public
                               : SymbolTable::Visibility::Private);
  }
  if (!chosen)
    return LogicalResult(emitError(module.getLoc(), "there is no function '")
                         << entry << "'; the program has "
                         << (names.empty() ? "none" : llvm::join(names, ", ")));
  if (failed(verifySignature(chosen, chosen.getArgumentTypes())) ||
      failed(verifySignature(chosen, chosen.getResultTypes())))
    return failure();
  return chosen.getFunctionType();
}

Executable::Executable(Location loc) : loc(loc) {}
Executable::~Executable() = default;

std::unique_ptr<Executable>
Executable::compile(ModuleOp module, StringRef entry,
                    const PipelineOptions &options) {
  MLIRContext *context = module.getContext();
  auto fails = [&](llvm::Error error) {
    return failed(report(context, std::move(error)));
  };
  llvm::Expected<Target> target = Target::get(options.cpu);
  if (fails(target.takeError()))
    return nullptr;
  if (!target->runsOnHost()) {
    emitError(UnknownLoc::get(context),
              "this machine cannot run code for the CPU '")
        << options.cpu << "'";
    return nullptr;
  }
  FailureOr<Kernels> kernels = lowerToKernels(module, entry, options);
  if (failed(kernels))
    return nullptr;
  auto function = module.lookupSymbol<func::FuncOp>(entryName);
  std::unique_ptr<Executable> executable(new Executable(function.getLoc()));
  executable->type = kernels->type;
  executable->checks = module->getAttrOfType<ArrayAttr>(checksAttrName);
  uint64_t bytes = 0;
  for (Value buffer : function.getArguments())
    bytes += totalBytes(typeOf(buffer));
  if (fails(checkMemory(bytes)) ||
      fails(Array::allocate(tensorLike(function.getArgumentTypes().back()))
                .moveInto(executable->arena)))
    return nullptr;

  Symbols symbols = detachConstants(module);
  symbols.emplace_back(checkFunctionName,
                       reinterpret_cast<const void *>(&CheckScope::check));
  FailureOr<Objects> objects = generateCode(module, *target, options);
  if (failed(objects))
    return nullptr;
  auto jit = link(std::move(*objects), symbols);
  if (fails(jit.takeError()))
    return nullptr;
  executable->jit = std::move(*jit);
  auto address = executable->jit->lookup(callerName);
  if (fails(address.takeError()))
    return nullptr;
  executable->call = address->toPtr<void (*)(char **)>();
  return executable;
}

FailureOr<SmallVector<Array>> Executable::allocateResults() const {
  SmallVector<Array> results;
  for (Type result : type.getResults()) {
    llvm::Expected<Array> array =
        Array::allocate(cast<RankedTensorType>(result));
    if (failed(report(loc.getContext(), array.takeError())))
      return failure();
    results.push_back(*array);
  }
  return results;
}

LogicalResult Executable::run(ArrayRef<ArrayView> inputs,
                              ArrayRef<ArrayView> results, Observer observer) {
  SmallVector<char *> buffers;
  for (auto [arrays, wanted] :
       {std::pair{inputs, type.getInputs()}, {results, type.getResults()}}) {
    auto found = llvm::map_to_vector(
        arrays, [](const ArrayView &array) -> Type { return array.type; });
    if (ArrayRef(found) != wanted)
      return emitError(loc, "expected arrays of (")
             << wanted << "), but found (" << found << ")";
    for (const ArrayView &array : arrays)
      buffers.push_back(array.data);
  }
  buffers.push_back(arena.data);
  CheckScope scope(checks, observer);
  call(buffers.data());
  return success(scope.passed);
}

} // namespace rp
