// Builds one program that computes each value in several variants side by side.

#include "ComparisonProgram.h"

#include "Widening.h"

#include "mlir/IR/Verifier.h"
#include "rp/Sites/Accumulators.h"
#include "rp/Sites/Attention.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {

ComparisonProgram::ComparisonProgram(const LayerStructure &structure,
                                     const RecipePlan &plan,
                                     const Context &context)
    : structure(structure), plan(plan), context(context),
      b(structure.function->getLoc(), structure.function->getContext()),
      module(ModuleOp::create(b.getLoc())) {
  func::FuncOp reference = context.reference;
  b.setInsertionPointToEnd(module->getBody());
  function = func::FuncOp::create(b, "main", b.getFunctionType({}, {}));
  Block *body = function.addEntryBlock();
  // Rounding an argument affects all its uses, so each variant gets its own
  // arguments.
  for (auto [variant, source] : {std::pair{&roundedValues, structure.function},
                                 {&wideValues, structure.function},
                                 {&referenceValues, reference}})
    if (source)
      for (Value argument : source.getArguments())
        variant->map(argument,
                     body->addArgument(argument.getType(), argument.getLoc()));
  function.setFunctionType(b.getFunctionType(body->getArgumentTypes(), {}));
  if (reference)
    nextReferenceOp = &reference.front().front();
  b.setInsertionPointToEnd(body);
  b.setInsertionPoint(func::ReturnOp::create(b));
  flow.start(b, structure.function, function, context.padding);
}

void ComparisonProgram::useMatchedValue(Value value) {
  Value other = context.matches.lookup(value);
  if (auto constant = other ? other.getDefiningOp<ConstantOp>() : nullptr)
    other = b.clone(*constant)->getResult(0);
  else if (other)
    other = fromReference(other);
  if (other)
    wideValues.map(value, b.convert(other, widened(elementOf(value))));
}

Value ComparisonProgram::isolated(Value value) {
  if (structure.isInput(value))
    return rounded(value);
  Value known = isolatedValues.lookupOrNull(value);
  return known ? known : b.convert(wide(value), elementOf(value));
}

void ComparisonProgram::addIsolated(Operation *op) {
  IRMapping mapping;
  op->walk([&](Operation *each) {
    for (Value x : each->getOperands())
      if (!op->isAncestor(x.getParentBlock()->getParentOp()))
        mapping.map(x, structure.isInput(x) ||
                               structure.layerOf(x.getDefiningOp()) ==
                                   structure.layerOf(op)
                           ? isolated(x)
                           : b.convert(wide(x), elementOf(x)));
  });
  isolatedValues.map(op->getResults(), b.clone(*op, mapping)->getResults());
  for (auto [old, copy] : mapping.getOperationMap())
    isolatedValues.map(old, copy);
}

void ComparisonProgram::addControlFlow(Operation *op,
                                       function_ref<void(Value)> onValue) {
  auto both = [&](ValueRange values, bool hasWide) {
    auto all = llvm::map_to_vector(values, [&](Value x) { return rounded(x); });
    for (Value x : hasWide ? values : ValueRange())
      all.push_back(wide(x));
    return all;
  };
  auto typesOf = [](ValueRange values) {
    SmallVector<Type> types(values.getTypes());
    llvm::append_range(types, llvm::map_range(values, wideTypeOf));
    return types;
  };
  auto mapBoth = [&](ValueRange old, ValueRange values) {
    roundedValues.map(old, values.take_front(old.size()));
    wideValues.map(old, values.drop_front(old.size()));
  };
  OperationState state(op->getLoc(), op->getName(),
                       both(op->getOperands(), isa<WhileOp>(op)),
                       typesOf(op->getResults()));
  for (unsigned i = 0; i < op->getNumRegions(); ++i)
    state.addRegion();
  Operation *merged = b.OpBuilder::create(state);
  roundedValues.map(op, merged);
  for (auto [old, region] : llvm::zip(op->getRegions(), merged->getRegions())) {
    OpBuilder::InsertionGuard guard(b);
    SmallVector<Type> types = typesOf(old.getArguments());
    Block *block = b.createBlock(
        &region, {}, types, SmallVector<Location>(types.size(), op->getLoc()));
    mapBoth(old.getArguments(), block->getArguments());
    addBlock(old.front(), onValue);
    bool isCondition = isa<WhileOp>(op) && old.getRegionNumber() == 0;
    ReturnOp::create(b, both(returnedBy(old), !isCondition));
  }
  mapBoth(op->getResults(), merged->getResults());
}

void ComparisonProgram::addBlock(Block &block,
                                 function_ref<void(Value)> onValue) {
  for (Operation &op : block.without_terminator()) {
    b.setLoc(op.getLoc());
    flow.add(b, &op, [&](Value x) { return rounded(x); });
    if (isControlFlow(&op)) {
      addControlFlow(&op, onValue);
    } else {
      b.clone(op, roundedValues)->walk([&](Operation *each) {
        roundedOps.insert(each);
      });
      cloneWidened(b, &op, wideValues);
      useMatchedValue(op.getResult(0));
      if (!structure.isInput(op.getResult(0)))
        addIsolated(&op);
    }
    llvm::for_each(op.getResults(), onValue);
  }
}

SmallVector<Site> ComparisonProgram::sitesIn(const IRMapping &variant) const {
  SmallVector<Site> sites;
  for (Site site : plan.sites) {
    site.value = site.kind == Site::Kind::Value
                     ? variant.lookupOrNull(site.value)
                     : site.value;
    if (site.op && !variant.contains(site.op))
      site.value = nullptr;
    site.op = variant.lookupOrNull(site.op);
    sites.push_back(site);
  }
  return sites;
}

void ComparisonProgram::build(function_ref<void(Value)> onValue) {
  func::FuncOp source = structure.function;
  for (Value argument : source.getArguments()) {
    wideValues.map(argument,
                   b.convert(wide(argument), widened(elementOf(argument))));
    useMatchedValue(argument);
  }
  llvm::for_each(source.getArguments(), onValue);
  addBlock(source.front(), onValue);

  for (const IRMapping *variant : {&roundedValues, &isolatedValues})
    for (auto [site, format] : llvm::zip_equal(sitesIn(*variant), plan.formats))
      if (site.value)
        roundAt(site, [&, &site = site, &format = format](TensorBuilder &at,
                                                          size_t, Value x) {
          Value y = site.round(at, x, format);
          if (variant == &roundedValues)
            roundedOps.insert(y.getDefiningOp());
          return y;
        });
}

Value ComparisonProgram::fromReference(Value value) {
  if (referenceValues.contains(value))
    return referenceValues.lookup(value);
  if (b.getInsertionBlock() != &function.front() ||
      !isa<func::FuncOp>(value.getParentBlock()->getParentOp()))
    return {};
  for (; !referenceValues.contains(value);
       nextReferenceOp = nextReferenceOp->getNextNode())
    b.clone(*nextReferenceOp, referenceValues);
  return referenceValues.lookup(value);
}

void ComparisonProgram::watch(Value value, Value first, Value second,
                              Watcher watcher) {
  Value isHidden = flow.of(value);
  std::optional<SmallVector<Condition>> conditions = conditionsOf(value);
  if (!conditions)
    return;
  for (auto [holds, wanted] : *conditions) {
    Value fails =
        b.broadcast(wanted ? b.make<NotOp>(rounded(holds)) : rounded(holds),
                    shapeOf(value), {});
    isHidden = isHidden ? b.make<OrOp>(isHidden, fails) : fails;
  }
  Type element = bitsOf(elementOf(first)) > bitsOf(elementOf(second))
                     ? widened(elementOf(first))
                     : widened(elementOf(second));
  auto shown = [&](Value x) {
    x = b.convert(x, element);
    if (!isHidden)
      return x;
    Value zeros = b.convert(b.splat(isHidden.getType(), b.getBoolAttr(false)),
                            elementOf(x));
    return b.make<SelectOp>(isHidden, zeros, x);
  };
  CustomCallOp::create(b, TypeRange(), ValueRange{shown(first), shown(second)},
                       (observePrefix + Twine(watchers.size())).str());
  watchers.push_back(std::move(watcher));
}

void ComparisonProgram::watchOperands(
    Operation *op, function_ref<Watcher(unsigned)> watcherOf) {
  // A rounding op of the program may have been replaced by now.
  if (isa<RoundingOpInterface>(op))
    return;
  Operation *copy = roundedValues.lookup(op);
  b.setInsertionPoint(copy->getBlock()->getTerminator());
  for (auto [number, x] : llvm::enumerate(op->getOperands()))
    if (isFloat(elementOf(x)))
      watch(x, copy->getOperand(number), wide(x), watcherOf(number));
  if (isFloat(elementOf(op->getResult(0))))
    watch(op->getResult(0), copy->getResult(0), wide(op->getResult(0)),
          watcherOf(op->getNumOperands()));
}

FailureOr<RunOutcome> ComparisonProgram::run(ArrayRef<ArrayView> inputs,
                                             const PipelineOptions &pipeline,
                                             RunOptions options) {
  for (const auto &[op, accumulator] : plan.accumulators)
    for (const IRMapping *variant : {&roundedValues, &isolatedValues})
      if (Operation *copy = variant->lookupOrNull(op))
        accumulateIn(copy, accumulator);
  // If an attention spans several layers, each alone has only a part of it.
  for (const auto &[op, kernel] : plan.kernels)
    for (const IRMapping *variant : {&roundedValues, &isolatedValues})
      if (Operation *copy = variant->lookupOrNull(op);
          copy && (variant == &roundedValues ||
                   llvm::expectedToOptional(Attention::of(copy))))
        setKernel(copy, kernel);
  seedRoundings(*module, pipeline.seed, [&](Operation *op) {
    return roundedOps.contains(op) || roundedOps.contains(op->getParentOp());
  });
  if (failed(verify(*module)))
    return failure();
  std::unique_ptr<Executable> executable =
      Executable::compile(*module, "main", pipeline);
  if (!executable)
    return failure();
  auto observe = [&](int64_t number, const ArrayView &first,
                     const ArrayView &second) {
    watchers[number](first, second);
  };
  options.observer = observe;
  return executable->runWatched(
      withPadding(llvm::to_vector_of<ArrayView>(llvm::concat<const ArrayView>(
                      inputs, inputs, context.referenceInputs)),
                  context.padding),
      {}, options);
}

} // namespace rp
