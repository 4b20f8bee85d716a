// A function compiled into this process.

#include "rp/Execution/Executable.h"

#include "Checks.h"
#include "CodeGen.h"
#include "CollectiveTable.h"
#include "FrozenWork.h"
#include "GpuProgram.h"
#include "Linker.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/LRP/LRPOps.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Runtime/Cpu/BuiltinKernels.h"
#include "rp/Runtime/Cpu/Fingerprint.h"
#include "rp/Runtime/Cpu/FloatEnvironment.h"
#include "rp/Runtime/Cpu/Machine.h"
#include "rp/Sites/Weights.h"

using namespace mlir;

namespace rp {

/// What a program with symbolic sizes needs, to run at given ones.
struct SizedProgram {
  Sizes sizes;
  /// The function's type, and the bytes of its arena, at any sizes.
  FunctionType type;
  AffineExpr arenaBytes;
  BitVector weights;
  /// The sizes that were last set; and the table, which a run may change.
  Dims values, table;
};

namespace {

/// Turns each constant into an external symbol that points at its bytes in the
/// MLIR context, so that LLVM never has to copy them.
void detachConstants(ModuleOp module, Symbols &symbols) {
  for (auto global : module.getOps<memref::GlobalOp>()) {
    if (global.isExternal())
      continue;
    // The `Executable` defines the symbols of mutable globals.
    if (global.getConstant()) {
      auto values = cast<DenseElementsAttr>(global.getInitialValueAttr());
      if (values.isSplat() && values.size() > 1)
        continue;
      symbols.emplace_back(global.getName(), values.getRawData().data());
    }
    global.removeInitialValueAttr();
    global.setPublic();
  }
}

/// Tells the lowering which of `kernels` it may call, and adds their symbols.
void offerBuiltinKernels(const BuiltinKernels &kernels, ModuleOp module,
                         Symbols &symbols) {
  auto offer = [&](StringRef name, auto kernel) {
    if (kernel)
      symbols.emplace_back(name, reinterpret_cast<const void *>(kernel));
    return kernel != nullptr;
  };
  Builder b(module);
  module->removeAttr(takesPlainDotsAttrName);
  if (offer(plainDotFunctionName, kernels.plainDot))
    module->setAttr(takesPlainDotsAttrName, b.getUnitAttr());
  SmallVector<Type> sums;
  if (offer(multiplyFloatsName, kernels.multiplyFloats))
    sums.push_back(b.getF32Type());
  if (offer(multiplyIntegersName, kernels.multiplyIntegers))
    sums.push_back(b.getI32Type());
  if (offer(multiplyPairsName, kernels.multiplyPairs))
    sums.push_back(b.getBF16Type());
  module->setAttr(multipliesAttrName, b.getTypeArrayAttr(sums));
}

BitVector findWeights(ModuleOp module, StringRef entry) {
  BitVector weights;
  if (auto function = module.lookupSymbol<func::FuncOp>(entry))
    for (BlockArgument argument : function.getArguments())
      weights.push_back(isWeightArgument(argument));
  return weights;
}

/// A weight may be a file that is mapped, and so need not fit in memory.
bool isMappable(const BitVector &weights, size_t argument) {
  return argument < weights.size() && weights[argument];
}

FailureOr<SmallVector<Array>>
allocateAll(FunctionType type,
            function_ref<llvm::Expected<Array>(RankedTensorType)> allocate) {
  SmallVector<Array> results;
  for (Type result : type.getResults())
    if (failed(
            report(type.getContext(), allocate(cast<RankedTensorType>(result))
                                          .moveInto(results.emplace_back()))))
      return failure();
  return results;
}

template <typename Pointer>
llvm::Expected<Pointer> lookUp(llvm::orc::LLJIT &jit, StringRef name) {
  auto address = jit.lookup(name);
  if (!address)
    return address.takeError();
  return address->toPtr<Pointer>();
}

} // namespace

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
  if (chosen.isExternal())
    return LogicalResult(chosen.emitError("function '")
                         << entry << "' has no body");
  if (failed(verifySignature(chosen, chosen.getArgumentTypes())) ||
      failed(verifySignature(chosen, chosen.getResultTypes())))
    return failure();
  return chosen.getFunctionType();
}

Executable::Executable(Location loc)
    : loc(loc), watchdog(std::make_unique<Watchdog>()) {}
Executable::~Executable() = default;

std::unique_ptr<Executable> Executable::compile(ModuleOp module,
                                                StringRef entry,
                                                const PipelineOptions &options,
                                                World &world, World &builders) {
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
  std::shared_ptr<Gpu> gpu;
  if (fails(Gpu::open(options.device).moveInto(gpu)))
    return nullptr;
  BitVector weights = findWeights(module, entry),
            frozenInputs = gpu && options.frozen ? weights : BitVector();
  FailureOr<std::unique_ptr<FrozenWork>> frozen = std::unique_ptr<FrozenWork>();
  if (options.frozen)
    frozen = FrozenWork::takeFrom(module, entry, options, *target);
  if (failed(frozen))
    return nullptr;
  // If the user names a CPU, all code is generated for it, with no built-in
  // kernels.
  Symbols symbols;
  if (!gpu && options.optimize)
    setMark(module, takesSizesAttrName);
  offerBuiltinKernels(options.optimize && options.cpu.empty()
                          ? BuiltinKernels::forHost()
                          : BuiltinKernels(),
                      module, symbols);
  FailureOr<Kernels> kernels =
      lowerToKernels(module, entry, options, gpu ? gpu->chip : 0);
  if (failed(kernels))
    return nullptr;
  auto function = module.lookupSymbol<func::FuncOp>(entryName);
  std::unique_ptr<Executable> executable(new Executable(function.getLoc()));
  executable->frozen = std::move(*frozen);
  if (gpu)
    llvm::append_range(executable->watchedWeights, frozenInputs.set_bits());
  else if (executable->frozen)
    executable->watchedWeights = executable->frozen->weights;
  executable->type = kernels->type.clone(
      kernels->type.getInputs().drop_back(
          executable->frozen ? executable->frozen->countResults() : 0),
      kernels->type.getResults());
  executable->checks = module->getAttrOfType<ArrayAttr>(checksAttrName);
  auto collectives = module->getAttrOfType<ArrayAttr>(collectivesAttrName);
  if (collectives && failed(checkCollectives(collectives, world)))
    return nullptr;
  executable->isReplicated = collectives && world.size > 1;
  executable->arenaType = tensorLike(function.getArgumentTypes().back());
  if (Sizes sizes(module); !sizes.empty()) {
    auto bytes = function.getArgAttrOfType<AffineMapAttr>(
        function.getNumArguments() - 1, lrp::arenaAttrName);
    executable->sized.reset(new SizedProgram{
        sizes, executable->type,
        bytes
            ? bytes.getValue().getResult(0)
            : getAffineConstantExpr(totalBytes(executable->arenaType), context),
        weights, Dims(), Dims(sizes.list().size())});
    symbols.emplace_back(sizesName, executable->sized->table.data());
    if (llvm::all_of(sizes.list(), std::mem_fn(&SizeAttr::getValue)) &&
        fails(executable->setSizes({})))
      return nullptr;
  } else if (gpu) {
    executable->onGpu = GpuProgram::takeFrom(module, gpu, options,
                                             *executable->watchdog, symbols);
    if (!executable->onGpu)
      return nullptr;
    executable->onGpu->isFrozen = frozenInputs;
  } else {
    uint64_t bytes = 0;
    for (BlockArgument buffer : function.getArguments())
      if (!isMappable(weights, buffer.getArgNumber()))
        bytes =
            llvm::SaturatingAdd<uint64_t>(bytes, totalBytes(typeOf(buffer)));
    if (fails(checkMemory(bytes)) ||
        fails(
            Array::allocate(executable->arenaType).moveInto(executable->arena)))
      return nullptr;
  }

  detachConstants(module, symbols);
  symbols.emplace_back(seedOffsetName, &executable->seedOffset);
  symbols.emplace_back(watchdogName, executable->watchdog.get());
  symbols.emplace_back(proceedFunctionName,
                       reinterpret_cast<const void *>(&Watchdog::proceed));
  symbols.emplace_back(dispatchFunctionName,
                       reinterpret_cast<const void *>(&Watchdog::dispatch));
  symbols.emplace_back(checkFunctionName,
                       reinterpret_cast<const void *>(&CheckScope::check));
  symbols.emplace_back(collectiveFunctionName,
                       reinterpret_cast<const void *>(&Collectives::call));
  FailureOr<Objects> objects =
      generateCode(module, *target, options, /*exportedName=*/{}, builders);
  if (failed(objects))
    return nullptr;
  auto jit = linkIntoProcess(std::move(*objects), symbols);
  if (fails(jit.takeError()))
    return nullptr;
  executable->jit = std::move(*jit);
  llvm::orc::LLJIT &linked = *executable->jit;
  if (fails(lookUp<void (*)(char **)>(linked, callerName)
                .moveInto(executable->call)) ||
      (collectives &&
       fails(linkCollectives(collectives, world, [&](StringRef name) {
               return lookUp<Combiner>(linked, name);
             }).moveInto(executable->collectives))))
    return nullptr;
  return executable;
}

llvm::Error Executable::setSizes(ArrayRef<int64_t> given) {
  if (!sized)
    return Sizes().evaluate(given).takeError();
  const Sizes &sizes = sized->sizes;
  llvm::Expected<Dims> values = sizes.evaluate(given);
  if (!values || *values == sized->values)
    return values.takeError();
  int64_t arenaBytes = evaluate(sized->arenaBytes, *values).value_or(INT64_MAX);
  uint64_t bytes = arenaBytes;
  SmallVector<Type> all;
  for (Type own : llvm::concat<const Type>(sized->type.getInputs(),
                                           sized->type.getResults())) {
    auto array = cast<RankedTensorType>(own);
    if (sizes.isSymbolic(array.getShape()))
      array = sizes.typeFor(own, *values);
    if (!isMappable(sized->weights, all.size()))
      bytes = llvm::SaturatingAdd<uint64_t>(bytes, totalBytes(array));
    all.push_back(array);
  }
  if (llvm::Error error = checkMemory(bytes))
    return error;
  type = type.clone(ArrayRef(all).take_front(type.getNumInputs()),
                    ArrayRef(all).take_back(type.getNumResults()));
  arenaType = arenaType.clone({arenaBytes});
  sized->values = std::move(*values);
  return llvm::Error::success();
}

llvm::Error Executable::setShapes(ArrayRef<Dims> shapes) {
  if (!sized)
    return llvm::Error::success();
  llvm::Expected<Dims> given =
      sized->sizes.findGiven(sized->type.getInputs(), shapes);
  return given ? setSizes(*given) : given.takeError();
}

Gpu *Executable::getGpu() const { return onGpu ? onGpu->gpu.get() : nullptr; }

FailureOr<SmallVector<Array>> Executable::allocateResults() const {
  return allocateAll(type, Array::allocate);
}

llvm::Expected<Array>
Executable::allocateOnDevice(RankedTensorType array) const {
  return onGpu ? onGpu->gpu->allocate(array) : Array::allocate(array);
}

FailureOr<SmallVector<Array>> Executable::allocateResultsOnDevice() const {
  return allocateAll(
      type, [&](RankedTensorType result) { return allocateOnDevice(result); });
}

int64_t Executable::frozenBytes() const {
  return frozen ? frozen->countBytes() : 0;
}

void Executable::thaw() {
  if (onGpu)
    onGpu->forgetWeights();
  if (frozen)
    frozen->forget();
}

LogicalResult Executable::run(ArrayRef<ArrayView> inputs,
                              ArrayRef<ArrayView> results, Observer observer) {
  return runWatched(inputs, results, {observer});
}

FailureOr<RunOutcome> Executable::runWatched(ArrayRef<ArrayView> inputs,
                                             ArrayRef<ArrayView> results,
                                             const RunOptions &options) {
  if (sized && sized->values.empty())
    return LogicalResult(
        emitError(loc, "the program's symbolic sizes have not been set"));
  if (sized)
    llvm::copy(sized->values, sized->table.begin());
  for (auto [arrays, wanted] :
       {std::pair{inputs, type.getInputs()}, {results, type.getResults()}}) {
    auto found = llvm::map_to_vector(
        arrays, [](const ArrayView &array) -> Type { return array.type; });
    if (ArrayRef(found) != wanted)
      return LogicalResult(emitError(loc, "expected arrays of (")
                           << wanted << "), but found (" << found << ")");
  }
  if (!watchedWeights.empty() && !options.trustsWeights) {
    SmallVector<StringRef> onHost;
    for (unsigned number : watchedWeights)
      if (!onGpu || !onGpu->gpu->holds(inputs[number]))
        onHost.emplace_back(inputs[number].data, inputs[number].bytes());
    if (uint64_t hash = fingerprintOf(onHost);
        std::exchange(weightsHash, hash) != hash)
      thaw();
  }

  SmallVector<ArrayView> all(inputs);
  if (frozen) {
    FailureOr<RunOutcome> outcome = frozen->update(
        inputs,
        {.isInterrupted = isReplicated ? nullptr : options.isInterrupted,
         .stream = options.stream});
    if (failed(outcome) || outcome->wasInterrupted)
      return outcome;
    llvm::append_range(all, frozen->results);
  }
  if (onGpu) {
    FailureOr<RunOutcome> outcome;
    llvm::Error error = onGpu->run(
        all, results, totalBytes(arenaType), options.stream,
        [&](char **buffers) { outcome = callWatched(buffers, options); });
    if (failed(report(loc.getContext(), std::move(error))))
      return failure();
    return outcome;
  }

  if (options.arena)
    arena = {};
  Array &room = options.arena ? *options.arena : arena;
  if (!room.data || room.bytes() < totalBytes(arenaType)) {
    room = {};
    if (failed(report(loc.getContext(),
                      Array::allocate(arenaType).moveInto(room))))
      return failure();
  }
  llvm::append_range(all, results);
  all.push_back(room);
  return callWatched(
      llvm::map_to_vector(all, std::mem_fn(&ArrayView::data)).data(), options);
}

FailureOr<RunOutcome> Executable::callWatched(char **buffers,
                                              const RunOptions &options) {
  ScopedFloatEnvironment arithmetic;
  CheckScope scope(checks, options.observer);
  auto shouldStop = [&] {
    scope.isMuted =
        options.isInterrupted && !isReplicated && options.isInterrupted();
    return scope.isMuted;
  };
  watchdog->start(shouldStop, options.loopLimits);
  seedOffset = std::exchange(nextSeedOffset, nextSeedOffset + seedOffsetStep);
  auto program = [&] { call(buffers); };
  if (!collectives)
    program();
  else if (failed(
               report(loc.getContext(), collectives->run(program, seedOffset))))
    return failure();
  if (!scope.passed)
    return failure();
  RunOutcome outcome = watchdog->outcome();
  if (frozen)
    for (auto [all, once] : llvm::zip(outcome.iterations, frozen->iterations))
      all += once;
  return outcome;
}

} // namespace rp
