// Estimates from gradients what each choice would cost in each layer.

#include "HarmProgram.h"

#include "Gradients.h"
#include "Preparation.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "rp/Transforms/Inputs.h"
#include "rp/Transforms/Rewrites.h"

#include <random>

using namespace mlir;
using namespace rp::algorithms;

namespace rp {
namespace {

/// A stage's contractions and transcendental functions give about this many
/// bytes, which its backward pass reads.
constexpr int64_t stageBytes = int64_t{3} << 29;

/// 1 or -1 for each element of a matrix, by a hash of its column and of its
/// row's key.
Tensor randomSigns(const Tensor &keys, int64_t columns) {
  Tensor bits = keys + keys.positions(1, columns);
  for (double factor : {0x7feb352d, 0x2c1b3c6d, 0x297a2d39})
    bits = (bits ^ (bits >> 15)) * factor;
  Tensor one = keys.like(1).convert(keys.steps->getF32Type());
  return select(bits < 0, -one, one);
}

Tensor softmax(const Tensor &x) {
  Value lowest = x.like(-HUGE_VAL).re;
  Tensor top(*x.steps, x.steps->here().reduce(MaximumOp::getOperationName(),
                                              x.re, lowest, {1}));
  Tensor powers = apply<ExpOp>(x - top.reshape({x.size(0), 1}));
  return powers * (1 / sum(powers, {1}));
}

/// The dimensions of a contraction's result that hold one token's features.
Dims featureDimsOf(Operation *op, ArrayRef<PlannedSite> sites) {
  int64_t rank = rankOf(op->getResult(0));
  if (auto convolution = dyn_cast<ConvolutionOp>(op))
    return {convolution.getDimensionNumbers().getOutput()[1]};
  int64_t batched = std::ssize(getDotDimensions(op).getLhsBatchingDimensions()),
          split = rankOf(op->getOperand(0)) - std::ssize(summedDimsOf(op, 0));
  bool hasWeightFirst = llvm::any_of(sites, [](const PlannedSite &planned) {
    return planned.isWeight && planned.site.number == 0;
  });
  return Dims(hasWeightFirst ? llvm::to_vector(llvm::seq(batched, split))
                             : llvm::to_vector(llvm::seq(split, rank)));
}

/// Does to `op` what these sites plan for the contraction that it copies.
void applyChoice(Operation *op, ArrayRef<PlannedSite> sites) {
  RecipePlan plan;
  for (const PlannedSite &planned : sites) {
    if (planned.accumulate)
      plan.accumulators.insert({op, *planned.accumulate});
    if (!planned.round)
      continue;
    Site &site = plan.sites.emplace_back(planned.site);
    site.op = op;
    site.value = op->getOperand(site.number);
    plan.formats.push_back(*planned.round);
  }
  plan.apply();
}

} // namespace

/// Makes one of a stage's two programs.
class HarmProgram::StageBuilder {
public:
  StageBuilder(HarmProgram &whole, DerivedStage &stage)
      : whole(whole), stage(stage),
        module(stage.asProgram(whole.function, &copies)),
        function(*module->getOps<func::FuncOp>().begin()),
        steps(function.front().getTerminator(), /*tags=*/nullptr) {}

  /// Gives the contractions the base choice. A backward pass that was built
  /// before reads their unrounded operands.
  OwningOpRef<ModuleOp> finish() {
    for (Operation *op : stage.ops)
      if (auto found = whole.dots.find(op);
          found != whole.dots.end() && whole.request.base)
        applyChoice(copies.lookup(op), found->second[*whole.request.base]);
    return std::move(module);
  }

  /// `reached` has the values to which later stages have given gradients.
  bool addBackwardPasses(DenseSet<Value> &reached) {
    for (auto [value, copy] : copies.getValueMap())
      if (whole.active.contains(value))
        active.insert(copy);
    for (size_t pass = 0; pass < whole.passes(); ++pass)
      passes.emplace_back(steps, active);
    for (Value value : llvm::concat<const Value>(stage.inputs, stage.results))
      if (reached.contains(value)) {
        stage.taken.push_back(value);
        for (Gradients &pass : passes)
          pass.add(copies.lookup(value),
                   addArgument(shapeOf(value), steps.getF32Type()));
      }
    if (&stage == &whole.stages.back())
      addSeeds(function.front().getTerminator()->getOperand(0));
    for (Operation *op : llvm::reverse(stage.ops)) {
      Operation *copy = copies.lookup(op);
      if (auto found = whole.dots.find(op); found != whole.dots.end())
        addHarms(copy, found->second);
      for (Gradients &pass : passes)
        if (!pass.passBack(copy))
          return false;
    }
    SmallVector<Value> results;
    for (Value value : stage.inputs)
      if (passes.front().of(copies.lookup(value))) {
        stage.given.push_back(value);
        reached.insert(value);
        for (Gradients &pass : passes)
          results.push_back(pass.of(copies.lookup(value)));
      }
    if (!harms.empty())
      results.push_back(concatenate(0, harms).re);
    setResults(function, results);
    return true;
  }

private:
  Tensor addArgument(ArrayRef<int64_t> shape, Type element) {
    unsigned last = function.getNumArguments();
    (void)function.insertArgument(last, RankedTensorType::get(shape, element),
                                  nullptr, steps.getLoc());
    return {steps, function.getArgument(last)};
  }

  int64_t outputRows() const {
    Value output = whole.function.front().getTerminator()->getOperand(0);
    return countOf(output) / shapeOf(output).back();
  }

  /// Adds arguments for the reference's output, and for each row's key. A row
  /// of padding has the key 0.
  void addSeeds(Value output) {
    ArrayRef<int64_t> shape = shapeOf(output);
    Dims matrix{outputRows(), shape.back()};
    Gradients &random = passes.front();
    Tensor own = random.tensor(output).reshape(matrix),
           reference = random.tensor(addArgument(shape, elementOf(output)).re)
                           .reshape(matrix),
           keys = addArgument({matrix[0], 1}, steps.getI32Type()),
           noise = randomSigns(keys, matrix[1]);
    if (whole.request.isDivergence) {
      own = softmax(own);
      reference = softmax(reference);
      noise = noise * sqrt(own);
      noise = noise - own * sum(noise, {1});
    }
    for (auto [pass, seed] : llvm::zip(passes, Tensors{noise, own - reference}))
      pass.add(output, select(keys != 0, seed, 0).reshape(shape));
  }

  void addHarms(Operation *dot, const Choices &choices) {
    Value result = dot->getResult(0);
    if (!passes.front().of(result))
      return;
    Tensor unrounded = passes.front().tensor(
        whole.request.base ? steps.clone(*dot)->getResult(0) : result);
    for (auto [choice, sites] : llvm::enumerate(choices)) {
      if (sites.empty())
        continue;
      bool isBase = choice == whole.request.base;
      Operation *rounded = isBase ? dot : steps.clone(*dot);
      if (!isBase)
        applyChoice(rounded, sites);
      Tensor change = passes.front().tensor(rounded->getResult(0)) - unrounded;
      auto effectsIn = [&, &sites = sites](const Gradients &pass) {
        Tensor effects = change * pass.tensor(pass.of(result));
        if (Dims features = featureDimsOf(dot, sites); !features.empty())
          effects = sum(effects, features);
        // The tokens that feed one row of the output, as in a classifier, are
        // not independent.
        int64_t count = countOf(effects.re),
                rows = count % outputRows() == 0 ? outputRows() : count;
        return sum(effects.reshape({rows, count / rows}), {1}).reshape({rows});
      };
      Tensor effects = effectsIn(passes.front());
      harms.push_back(sum(effects * effects, {0}));
      stage.keys.push_back(Candidate::Harms::keyOf(choice, sites.front().id));
      if (!isBase)
        continue;
      harms.push_back(sum(effectsIn(passes.back()), {0}));
      stage.keys.push_back(Candidate::Harms::keyOfShare(sites.front().id));
    }
  }

  HarmProgram &whole;
  DerivedStage &stage;
  IRMapping copies;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  Steps steps;
  DenseSet<Value> active;
  /// The pass of the random projection comes first.
  std::vector<Gradients> passes;
  Tensors harms;
};

bool HarmProgram::findDots() {
  for (auto [choice, recipe] : llvm::enumerate(*request.choices))
    for (const PlannedSite &planned :
         planSites(*module, recipe).value_or(std::vector<PlannedSite>())) {
      Operation *op = planned.site.op;
      if (planned.site.kind != Site::Kind::Operand ||
          op->getParentOp() != function ||
          !isFloat(elementOf(op->getResult(0))))
        return false;
      dots.try_emplace(op, request.choices->size())
          .first->second[choice]
          .push_back(planned);
    }
  for (Operation &op : function.front())
    if (dots.contains(&op) || llvm::any_of(inputsOf(&op), [&](Value x) {
          return active.contains(x);
        }))
      for (Value result : op.getResults())
        if (isFloat(elementOf(result)) || isComplex(elementOf(result)))
          active.insert(result);
  return true;
}

int64_t HarmProgram::countStages() const {
  int64_t bytes = 0;
  for (Value value : active)
    if (Operation *op = value.getDefiningOp();
        isContraction(op) || op->hasTrait<trait::Transcendental>())
      bytes += totalBytes(typeOf(value));
  return bytes / stageBytes + 1;
}

std::unique_ptr<HarmProgram>
HarmProgram::create(func::FuncOp function, const Candidate::Harms &request,
                    const PipelineOptions &pipeline) {
  std::unique_ptr<HarmProgram> self(new HarmProgram(request, pipeline));
  self->pipeline.frozen = false;
  self->module = function->getParentOfType<ModuleOp>().clone();
  self->function = self->module->lookupSymbol<func::FuncOp>(function.getName());
  Block &body = self->function.front();
  Value output = body.getTerminator()->getOperand(request.result);
  if (!self->findDots() || !self->active.contains(output) ||
      !isFloat(elementOf(output)) || rankOf(output) == 0 ||
      countOf(output) == 0)
    return nullptr;
  setResults(self->function, output);
  for (Stage &stage : cutIntoStages(body, self->countStages()))
    self->stages.push_back({std::move(stage)});
  DenseSet<Value> reached;
  for (DerivedStage &stage : llvm::reverse(self->stages)) {
    StageBuilder backward(*self, stage);
    if (!backward.addBackwardPasses(reached))
      return nullptr;
    stage.backward.module = backward.finish();
    stage.forward.module = StageBuilder(*self, stage).finish();
  }
  return self;
}

FailureOr<RunOutcome> HarmProgram::run(Program &program,
                                       ArrayRef<ArrayView> inputs,
                                       const RunOptions &options,
                                       SmallVector<Array> &results) {
  if (!program.executable)
    program.executable =
        Executable::compile(*program.module, function.getName(), pipeline);
  if (!program.executable)
    return failure();
  FailureOr<SmallVector<Array>> room = program.executable->allocateResults();
  if (failed(room))
    return failure();
  results = std::move(*room);
  program.executable->reseed(0);
  return program.executable->runWatched(inputs, viewsOf(results), options);
}

FailureOr<RunOutcome>
HarmProgram::run(int64_t batch, ArrayRef<ArrayView> inputs,
                 const ArrayView &reference, const PaddedElements &padding,
                 const RunOptions &options, Totals &totals) {
  int64_t columns = reference.type.getShape().back();
  std::vector<uint32_t> keys(reference.size() / columns);
  std::mt19937 random(batch);
  for (int64_t row = 0; row < std::ssize(keys); ++row)
    if (!padding.contains(row * columns)) {
      keys[row] = random() | 1;
      ++totals.rows;
    }

  DenseMap<Value, Array> values;
  auto inputsOf = [&](const Stage &stage) {
    return llvm::map_to_vector(stage.inputs, [&](Value input) -> ArrayView {
      auto argument = dyn_cast<BlockArgument>(input);
      return argument ? inputs[argument.getArgNumber()] : values[input];
    });
  };
  FailureOr<RunOutcome> outcome = RunOutcome{};
  auto hasStopped = [&] {
    return failed(outcome) || outcome->wasInterrupted || outcome->gaveUp;
  };
  SmallVector<Array> results;
  for (DerivedStage &stage : MutableArrayRef(stages).drop_back()) {
    outcome = run(stage.forward, inputsOf(stage), options, results);
    if (hasStopped())
      return outcome;
    for (auto [value, array] : llvm::zip_equal(stage.results, results))
      values[value] = array;
  }
  DenseMap<Value, SmallVector<Array>> gradients;
  for (DerivedStage &stage : llvm::reverse(stages)) {
    if (stage.given.empty() && stage.keys.empty())
      continue;
    auto arguments = inputsOf(stage);
    for (Value value : stage.taken)
      llvm::append_range(arguments, gradients[value]);
    if (&stage == &stages.back())
      llvm::append_values(
          arguments, reference,
          ArrayView{
              RankedTensorType::get({std::ssize(keys), 1},
                                    IntegerType::get(module->getContext(), 32)),
              reinterpret_cast<char *>(keys.data())});
    outcome = run(stage.backward, arguments, options, results);
    if (hasStopped())
      return outcome;
    for (Value value : stage.results) {
      values.erase(value);
      gradients.erase(value);
    }
    for (auto [number, value] : llvm::enumerate(stage.given))
      gradients[value] = SmallVector<Array>(
          ArrayRef(results).slice(number * passes(), passes()));
    for (auto [number, key] : llvm::enumerate(stage.keys))
      totals.harms[key] += results.back().valueAt(static_cast<int64_t>(number));
  }
  return outcome;
}

} // namespace rp
