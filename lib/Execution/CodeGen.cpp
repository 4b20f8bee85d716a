// Compiles `rp` to machine code, on all cores.

#include "CodeGen.h"

#include "CodeCache.h"
#include "OddVectors.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/OpenMP/OpenMPToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "rp/Execution/Executable.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/SmallVectorMemoryBuffer.h"
#include "llvm/Support/raw_sha1_ostream.h"
#include "llvm/Support/thread.h"

using namespace mlir;

namespace rp {
namespace {

/// The code is already vectorized and tiled, so LLVM only has to clean it up.
constexpr StringLiteral llvmPasses =
    "function(early-cse,simplifycfg,loop-mssa("
    "loop-rotate,licm),early-cse,adce,pad-odd-vectors)";

/// A share smaller than this many ops does not pay for a thread.
constexpr int64_t leastOpsPerShare = 100;
/// Scheduling thousands of calls and allocating their registers takes quadratic
/// time, and gains nothing. An entry whose calls have more operands than this
/// gets a share that is not optimized.
constexpr int64_t mostOptimizedOperands = 300;
constexpr StringLiteral unoptimizedAttrName = "codegen.unoptimized";

bool isLongEntry(func::FuncOp function) {
  int64_t operands = 0;
  for (auto call : function.getOps<func::CallOp>())
    operands += call.getNumOperands();
  return function.getName() == entryName && operands > mostOptimizedOperands;
}

/// Partitions the functions, largest first, into modules of about equal size.
/// Each module declares what it uses from the others.
SmallVector<OwningOpRef<ModuleOp>> partition(ModuleOp module, int64_t threads,
                                             bool mayAddShare) {
  SmallVector<std::pair<int64_t, func::FuncOp>> functions;
  int64_t total = 0;
  for (auto function : module.getOps<func::FuncOp>()) {
    int64_t size = 0;
    function.walk([&](Operation *) { ++size; });
    if (!function.isExternal())
      functions.emplace_back(size, function);
    total += size;
  }
  llvm::sort(functions, [](auto a, auto b) {
    return std::pair(a.first, a.second.getName()) >
           std::pair(b.first, b.second.getName());
  });

  SymbolTable symbols(module);
  SmallVector<int64_t> loads(std::clamp<int64_t>(
      total / leastOpsPerShare, 1, std::min(threads, std::ssize(functions))));
  SmallVector<OwningOpRef<ModuleOp>> shares;
  while (shares.size() < loads.size())
    shares.push_back(ModuleOp::create(module.getLoc()));
  for (auto [size, function] : functions) {
    if (mayAddShare && isLongEntry(function)) {
      ModuleOp own = *shares.emplace_back(ModuleOp::create(module.getLoc()));
      own->setAttr(unoptimizedAttrName, UnitAttr::get(module.getContext()));
      function->moveBefore(own.getBody(), own.getBody()->end());
      continue;
    }
    auto lightest = llvm::min_element(loads) - loads.begin();
    loads[lightest] += size;
    function->moveBefore(shares[lightest]->getBody(),
                         shares[lightest]->getBody()->end());
  }

  for (OwningOpRef<ModuleOp> &share : shares) {
    SetVector<Operation *> foreign;
    share->walk([&](Operation *op) {
      if (auto call = dyn_cast<func::CallOp>(op))
        foreign.insert(symbols.lookup(call.getCallee()));
      else if (auto use = dyn_cast<memref::GetGlobalOp>(op))
        foreign.insert(symbols.lookup(use.getName()));
    });
    for (Operation *symbol : foreign)
      if (symbol->getParentOp() != *share)
        share->push_back(symbol->cloneWithoutRegions());
  }
  return shares;
}

/// Turns the entry into `callerName`. Each use of a buffer loads its address,
/// since thousands of live arguments take LLVM quadratic time.
void takeBuffersAsArray(llvm::Function &entry) {
  llvm::IRBuilder<> b(entry.getContext());
  auto *caller = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), b.getPtrTy(), false),
      llvm::Function::ExternalLinkage, callerName, entry.getParent());
  caller->splice(caller->end(), &entry);
  for (llvm::Argument &buffer : entry.args())
    for (llvm::Use &use : llvm::make_early_inc_range(buffer.uses())) {
      auto *user = cast<llvm::Instruction>(use.getUser());
      b.SetInsertPoint(isa<llvm::PHINode>(user)
                           ? &*caller->front().getFirstInsertionPt()
                           : user);
      use.set(b.CreateLoad(b.getPtrTy(),
                           b.CreateConstGEP1_64(b.getPtrTy(), caller->getArg(0),
                                                buffer.getArgNo())));
    }
  entry.eraseFromParent();
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine,
              StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder.registerPipelineParsingCallback(
      [](StringRef name, llvm::FunctionPassManager &passes, auto) {
        if (name != "pad-odd-vectors")
          return false;
        passes.addPass(PadOddVectorsPass());
        return true;
      });
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

std::unique_ptr<llvm::MemoryBuffer> emitObject(llvm::Module &module,
                                               llvm::TargetMachine &machine) {
  SmallVector<char, 0> bytes;
  {
    llvm::raw_svector_ostream stream(bytes);
    bool isPtx = machine.getTargetTriple().isNVPTX();
    llvm::legacy::PassManager passes;
    machine.addPassesToEmitFile(passes, stream, nullptr,
                                isPtx ? llvm::CodeGenFileType::AssemblyFile
                                      : llvm::CodeGenFileType::ObjectFile);
    passes.run(module);
  }
  return std::make_unique<llvm::SmallVectorMemoryBuffer>(
      std::move(bytes), /*RequiresNullTerminator=*/false);
}

std::unique_ptr<llvm::MemoryBuffer>
compileShare(ModuleOp share, StringRef exportedName, const Target &target,
             const PipelineOptions &options) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(
      share, context, "rp", /*disableVerification=*/true);
  if (!module)
    return nullptr;
  std::unique_ptr<llvm::TargetMachine> machine = target.createMachine(
      options.optimize && !share->hasAttr(unoptimizedAttrName));
  module->setTargetTriple(target.triple);
  module->setDataLayout(machine->createDataLayout());
  llvm::Function *entry = module->getFunction(entryName);
  if (!exportedName.empty()) {
    if (module->getNamedValue(exportedName)) {
      share.emitError("the name '")
          << exportedName << "' is taken by a kernel or a library";
      return nullptr;
    }
    for (llvm::Function &function : *module)
      if (!function.isDeclaration() && &function != entry)
        function.setLinkage(llvm::Function::InternalLinkage);
    entry->setName(exportedName);
  } else if (entry && !entry->isDeclaration()) {
    takeBuffersAsArray(*entry);
  }

  return compileOrRecall(*module, *machine, options.optimize ? llvmPasses : "",
                         options.cache, share.getLoc());
}

/// Returns `builders` if all its ranks have the same code for the same CPU, and
/// else this process alone.
FailureOr<World *> teamFor(ModuleOp module, const Target &target,
                           World &builders) {
  if (builders.size == 1)
    return &builders;
  llvm::raw_sha1_ostream hash;
  hash << target.cpu << target.features << target.threads;
  module.print(hash, OpPrintingFlags().assumeVerified());
  auto hashes = builders.share(llvm::toStringRef(hash.sha1()));
  if (failed(report(module.getContext(), hashes.takeError())))
    return failure();
  return llvm::all_equal(*hashes) ? &builders : &World::alone();
}

/// Appends the other ranks' objects to this rank's. There are `total` in all.
llvm::Error addOthers(Objects &objects, int64_t total, World &ranks) {
  int64_t own = std::ssize(objects);
  for (int64_t round = 0; ranks.size > 1 && round * ranks.size < total;
       ++round) {
    auto all = ranks.share(round < own ? objects[round]->getBuffer() : "");
    if (!all)
      return all.takeError();
    for (int64_t rank = 0; rank < ranks.size; ++rank)
      if (rank != ranks.rank && !(*all)[rank].empty())
        objects.push_back(llvm::MemoryBuffer::getMemBufferCopy((*all)[rank]));
  }
  return llvm::Error::success();
}

} // namespace

std::unique_ptr<llvm::MemoryBuffer>
compileOrRecall(llvm::Module &module, llvm::TargetMachine &machine,
                StringRef pipeline, StringRef cache, Location loc) {
  std::optional<CacheEntry> cached;
  if (!cache.empty()) {
    cached.emplace(cache, module,
                   (machine.getTargetCPU() + " " +
                    machine.getTargetFeatureString() + " " + pipeline)
                       .str());
    if (std::unique_ptr<llvm::MemoryBuffer> object = cached->read())
      return object;
  }
  if (!pipeline.empty())
    optimize(module, machine, pipeline);
  std::unique_ptr<llvm::MemoryBuffer> object = emitObject(module, machine);
  if (llvm::Error error =
          cached ? cached->write(object->getBuffer()) : llvm::Error::success())
    emitWarning(loc, "the cache cannot keep this program: ")
        << llvm::toString(std::move(error));
  return object;
}

FailureOr<Kernels> lowerToKernels(ModuleOp module, StringRef entry,
                                  const PipelineOptions &options,
                                  unsigned chip) {
  FailureOr<FunctionType> type = selectEntry(module, entry);
  if (failed(type))
    return failure();
  auto function = module.lookupSymbol<func::FuncOp>(entry);
  PassManager passes(module.getContext());
  passes.enableVerifier(options.verifyEach);
  if (chip)
    addLoweringToGPU(passes, options, chip);
  else
    addLoweringToVector(passes, options);
  // A kernel's code is emitted by recursion, and the caller's stack may be
  // small.
  constexpr std::optional<unsigned> stackBytes = 8 << 20;
  bool isLowered = false;
  llvm::thread(stackBytes, [&] {
    isLowered = succeeded(passes.run(module));
  }).join();
  if (!isLowered)
    return failure();
  function.setName(entryName);
  unsigned arrays = type->getNumInputs() + type->getNumResults();
  if (function.getNumArguments() == arrays &&
      failed(function.insertArgument(
          arrays, MemRefType::get({0}, Builder(module).getI8Type()), {},
          function.getLoc())))
    return failure();
  return Kernels{*type, countOf(function.getArguments().back())};
}

FailureOr<Objects> generateCode(ModuleOp module, const Target &target,
                                const PipelineOptions &options,
                                StringRef exportedName, World &builders) {
  MLIRContext *context = module.getContext();
  DialectRegistry registry;
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  bool isForJit = exportedName.empty();
  if (!isForJit)
    registerOpenMPDialectTranslation(registry);
  context->appendDialectRegistry(registry);

  FailureOr<World *> team = teamFor(module, target, builders);
  if (failed(team))
    return failure();
  World &ranks = **team;
  SmallVector<OwningOpRef<ModuleOp>> parts =
      partition(module, isForJit ? target.threads * ranks.size : 1, isForJit);

  // This rank's parts are nested modules, so that the passes run on them in
  // parallel.
  OwningOpRef<ModuleOp> all = ModuleOp::create(module.getLoc());
  for (int64_t number = ranks.rank; number < std::ssize(parts);
       number += ranks.size)
    all->push_back(parts[number].release());
  PassManager passes(context);
  passes.enableVerifier(options.verifyEach);
  addLoweringToLLVM(passes.nest<ModuleOp>(), options,
                    isForJit ? Threading::Runtime : Threading::OpenMP);
  if (failed(passes.run(*all)))
    return failure();

  auto shares = llvm::to_vector(all->getOps<ModuleOp>());
  Objects objects(shares.size());
  if (failed(failableParallelForEachN(
          context, 0, shares.size(),
          [&](size_t i) {
            objects[i] = compileShare(shares[i], exportedName, target, options);
            return success(objects[i] != nullptr);
          })) ||
      failed(report(context, addOthers(objects, std::ssize(parts), ranks))))
    return failure();
  return objects;
}

} // namespace rp
