// Compiles and runs the one program that takes its formats as operands.

#include "ProgramVariants.h"

#include "SwitchableRoundings.h"

#include "rp/Formats/Grid.h"
#include "rp/Sites/RoundOnce.h"
#include "rp/Transforms/Inputs.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
namespace {

/// The region of an `all_reduce` cannot use values from outside, so it cannot
/// take a format at run time.
bool isInAllReduce(const Site &site) {
  return site.op && site.op->getParentOfType<AllReduceOp>();
}

RankedTensorType typeOfFormat(MLIRContext *context) {
  return RankedTensorType::get({formatOperandRows, Grid::NumFields},
                               IntegerType::get(context, 64));
}

/// Finds costly ops that depend on no format, and marks their arguments as
/// weights, so that freezing computes those ops once for all formats. Returns
/// whether there are any. Caching cheap ops would not be worth the memory.
bool markReusableWork(func::FuncOp function, const DenseSet<Value> &formats) {
  DenseSet<Value> reached = formats;
  SetVector<Value> sources;
  bool isWorthwhile = false;
  for (Operation &op : function.front().without_terminator()) {
    SetVector<Value> inputs = inputsOf(&op);
    if (llvm::any_of(inputs, [&](Value x) { return reached.contains(x); })) {
      reached.insert_range(op.getResults());
    } else if (isContraction(&op) || op.hasTrait<trait::Transcendental>() ||
               op.getNumRegions() > 0) {
      isWorthwhile = true;
      sources.insert_range(inputs);
    }
  }
  for (size_t i = 0; i < sources.size(); ++i)
    if (Operation *op = sources[i].getDefiningOp())
      sources.insert_range(inputsOf(op));
  Builder b(function);
  DictionaryAttr mark =
      b.getDictionaryAttr(b.getNamedAttr(mark::weight, b.getUnitAttr()));
  function.setAllArgAttrs(
      llvm::map_to_vector(function.getArguments(), [&](Value argument) {
        return sources.contains(argument) ? mark : b.getDictionaryAttr({});
      }));
  return isWorthwhile;
}

} // namespace

LogicalResult ProgramVariants::compileWithRuntimeFormats(World &builders) {
  DenseSet<Value> formats;
  OwningOpRef<ModuleOp> program =
      roundedCopy([&](TensorBuilder &b, size_t site, Value x) {
        auto copy = x.getParentRegion()->getParentOfType<func::FuncOp>();
        Value format =
            copy.front().addArgument(typeOfFormat(b.getContext()), b.getLoc());
        copy.setFunctionType(b.getFunctionType(copy.front().getArgumentTypes(),
                                               copy.getResultTypes()));
        copy.removeArgAttrsAttr();
        formats.insert(format);
        if (isInAllReduce(sites[site].site))
          return x;
        auto round = RoundOp::create(b, x, format, StringAttr(), IntegerAttr(),
                                     IntegerAttr(), IntegerAttr());
        if (sites[site].site.roundsOnce())
          makeExact(round);
        if (traits.hasPlainFormats && bitsOf(elementOf(x)) >= 32)
          setMark(round.getOperation(), mark::plainFormat);
        // Random bits depend on an element's position, which a tile would
        // change.
        if (tiledResult)
          setMark(round.getOperation(), mark::deterministic);
        return Value(round);
      });
  // A fusion cannot use the format operands from outside, so fusions are
  // dissolved first.
  dissolveFusions(*program);
  if (failed(addAccumulators(*program, options)))
    return failure();
  // The program's own stochastic ops keep the random streams that they have
  // without the new roundings.
  seedRoundings(*program, options.pipeline.seed, [&](Operation *op) {
    bool isOwn = !isa<RoundOp>(op) ||
                 !formats.contains(cast<RoundOp>(op).getFormatOperand());
    hasOwnStochasticOps |= isOwn;
    return isOwn;
  });
  // Carried state differs between formats, so nothing can be frozen then.
  PipelineOptions pipeline = options.pipeline;
  pipeline.frozen =
      setup.data.carry.empty() &&
      markReusableWork(program->lookupSymbol<func::FuncOp>(options.entry),
                       formats);
  withRuntimeFormats = compileTiled(*program, [&](ModuleOp body) {
    return Executable::compile(body, options.entry, pipeline, *replicas,
                               builders);
  });
  return success(static_cast<bool>(withRuntimeFormats));
}

FailureOr<RunOutcome> ProgramVariants::run(const Candidate &candidate,
                                           const Formats &formats,
                                           const Call &call) {
  auto runStatic = [&] {
    return runCompiled(candidate, call, [&] { return programFor(formats); });
  };
  if (needsStaticFormats)
    return runStatic();
  bool isStochastic = false, isPlain = true;
  SmallPtrSet<const Format *, 4> distinct;
  for (auto [site, format] : llvm::zip_equal(sites, formats)) {
    if (format && isInAllReduce(site.site))
      return runStatic();
    if (!format || !distinct.insert(format).second)
      continue;
    if (candidate.hasStaticFormats || !format->fitsOperand())
      return runStatic();
    isStochastic |= format->isStochastic();
    isPlain &= isPlainFormat(*format);
  }
  if (isStochastic && tiledResult)
    return runStatic();
  if (!isPlain && std::exchange(traits.hasPlainFormats, false))
    withRuntimeFormats = {};
  if (!withRuntimeFormats && failed(compileWithRuntimeFormats(*replicas)))
    return failure();
  // Stochastic ops are seeded in program order, so new ones would change the
  // seeds of the program's own. Only a static program gets that right.
  if (isStochastic && hasOwnStochasticOps)
    return runStatic();

  std::vector<std::vector<int64_t>> tables;
  SmallVector<ArrayView> arguments(call.inputs);
  for (auto [site, format] : llvm::zip_equal(sites, formats)) {
    // Each of these is plain for its type, and changes no value.
    Format unrounded = elementOf(site.site.value).isF32()
                           ? Format::reducePrecision(8, 23)
                           : Format::reducePrecision(11, 52);
    tables.push_back(encodeFormatOperand(format ? *format : unrounded));
    arguments.push_back({typeOfFormat(function.getContext()),
                         reinterpret_cast<char *>(tables.back().data())});
  }
  return run(withRuntimeFormats, {arguments, call.outputs, call.tiled,
                                  call.loopLimits, call.earlierCalls});
}

} // namespace rp
