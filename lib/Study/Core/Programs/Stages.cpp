// Cuts a function into stages that run one after another.

#include "Stages.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/PassManager.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Inputs.h"

using namespace mlir;

namespace rp {
namespace {

/// Finds the views, decodings and roundings of arguments and constants. Each
/// stage recomputes those that it needs, so that no copy of the weights is
/// saved.
DenseSet<Operation *> findCheapOps(Block &body) {
  DenseSet<Operation *> cheap;
  for (Operation &op : body)
    if ((isView(&op) || op.hasTrait<trait::Decoding>() ||
         isa<CompareOp, ConstantOp, ConvertOp, CopyOp, IotaOp, QuantizeOp,
             RoundingOpInterface, SelectOp>(op)) &&
        llvm::all_of(op.getOperands(), [&](Value operand) {
          return !operand.getDefiningOp() ||
                 cheap.contains(operand.getDefiningOp());
        }))
      cheap.insert(&op);
  return cheap;
}

/// Chooses where each stage ends: near an even split, at the point with the
/// fewest live bytes.
Dims findEnds(ArrayRef<Operation *> ops, int64_t stages) {
  int64_t count = std::ssize(ops);
  std::vector<int64_t> live(count + 1);
  DenseSet<Value> needed;
  for (int64_t i = count - 1; i >= 0; --i) {
    live[i] = live[i + 1];
    for (Value result : ops[i]->getResults())
      if (needed.erase(result))
        live[i] -= totalBytes(typeOf(result));
    for (Value value : inputsOf(ops[i]))
      if (value.getDefiningOp() && needed.insert(value).second)
        live[i] += totalBytes(typeOf(value));
  }
  Dims ends;
  for (int64_t stage = 1; stage < stages; ++stage)
    ends.push_back(std::min_element(
                       live.begin() + (2 * stage - 1) * count / (2 * stages),
                       live.begin() + (2 * stage + 1) * count / (2 * stages)) -
                   live.begin());
  ends.push_back(count);
  return ends;
}

} // namespace

LogicalResult fixNumerics(ModuleOp module, const PipelineOptions &pipeline) {
  PassManager passes(module.getContext());
  addInliningAndNumerics(passes, pipeline);
  return passes.run(module);
}

std::vector<Stage> stagesOf(Block &body,
                            ArrayRef<ArrayRef<Operation *>> groups) {
  DenseSet<Operation *> cheap = findCheapOps(body);
  std::vector<Stage> stages(groups.size());
  DenseMap<Operation *, Stage *> owners;
  for (auto [stage, group] : llvm::zip_equal(stages, groups)) {
    SetVector<Operation *> members;
    for (Operation *op : group)
      if (!cheap.contains(op))
        members.insert(op);
    for (Operation *op : members)
      owners[op] = &stage;
    // NOLINTNEXTLINE(modernize-loop-convert): the loop adds to it.
    for (size_t i = 0; i < members.size(); ++i)
      for (Value value : inputsOf(members[i])) {
        Operation *producer = value.getDefiningOp();
        if (cheap.contains(producer)) {
          members.insert(producer);
        } else if (!producer || owners[producer] != &stage) {
          stage.inputs.insert(value);
          if (producer)
            owners[producer]->results.insert(value);
        }
      }
    stage.ops.assign(members.begin(), members.end());
    llvm::sort(stage.ops, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    });
  }
  return stages;
}

std::vector<Stage> cutIntoStages(Block &body, int64_t count) {
  DenseSet<Operation *> cheap = findCheapOps(body);
  std::vector<Operation *> ops;
  for (Operation &op : body)
    if (!cheap.contains(&op))
      ops.push_back(&op);
  count = std::max<int64_t>(std::min(count, std::ssize(ops) / 2), 1);
  SmallVector<ArrayRef<Operation *>> groups;
  int64_t start = 0;
  for (int64_t end : findEnds(ops, count)) {
    groups.push_back(ArrayRef(ops).slice(start, end - start));
    start = end;
  }
  return stagesOf(body, groups);
}

OwningOpRef<ModuleOp> Stage::asProgram(func::FuncOp whole,
                                       IRMapping *copies) const {
  auto source = whole->getParentOfType<ModuleOp>();
  TensorBuilder b(source.getLoc(), source.getContext());
  OwningOpRef<ModuleOp> module = source.cloneWithoutRegions();
  b.createBlock(&module->getBodyRegion());
  auto function =
      func::FuncOp::create(b, whole.getName(), b.getFunctionType({}, {}));
  Block *body = function.addEntryBlock();
  b.setInsertionPointToEnd(body);
  IRMapping mapping;
  SmallVector<DictionaryAttr> marks;
  for (Value input : inputs) {
    mapping.map(input, body->addArgument(input.getType(), input.getLoc()));
    NamedAttrList own;
    if (auto argument = dyn_cast<BlockArgument>(input);
        argument && argument.getArgNumber() < whole.getNumArguments() &&
        isWeightArgument(argument))
      own.set(mark::weight, b.getUnitAttr());
    marks.push_back(own.getDictionary(b.getContext()));
  }
  for (Operation *op : ops)
    b.clone(*op, mapping);
  if (!body->mightHaveTerminator())
    func::ReturnOp::create(b);
  for (Value result : results)
    body->back().insertOperands(body->back().getNumOperands(),
                                mapping.lookup(result));
  function.setFunctionType(b.getFunctionType(
      body->getArgumentTypes(), body->getTerminator()->getOperandTypes()));
  function.setAllArgAttrs(marks);
  if (copies)
    *copies = std::move(mapping);
  return module;
}

} // namespace rp
