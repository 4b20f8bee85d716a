// Copies the steps of a loop that runs a known number of times.

#include "Unrolling.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace rp {
namespace {

/// Compiling the copies must cost less than the passes over the state.
constexpr size_t mostCopiedOps = 200;
constexpr int64_t mostUnrolledSteps = 8, leastMixedElements = 1 << 12;

std::optional<int64_t> constantOf(Value x) {
  auto number = dyn_cast_if_present<IntegerAttr>(getSplatElement(x));
  if (!number || !isSigned(elementOf(x)))
    return std::nullopt;
  return number.getValue().getSExtValue();
}

/// Floats are left out, since a study's roundings would change which loops are
/// short, and it compares the numbers of iterations with the reference's.
bool mixesIntegers(WhileOp loop) {
  auto isLarge = [](Value x) { return countOf(x) >= leastMixedElements; };
  return isStatic(loop) && llvm::any_of(loop.getResults(), isLarge) &&
         llvm::all_of(loop.getBody().front().without_terminator(),
                      [&](Operation &op) {
                        return op.getNumResults() == 1 && isStatic(&op) &&
                               op.getNumRegions() == 0 &&
                               isInteger(elementOf(op.getResult(0))) &&
                               (isPointwise(&op) ||
                                llvm::none_of(op.getOperands(), isLarge));
                      });
}

} // namespace

std::optional<int64_t> countSteps(WhileOp loop) {
  auto test = returnedBy(loop.getCond()).front().getDefiningOp<CompareOp>();
  auto counter = test ? dyn_cast<BlockArgument>(test.getLhs()) : nullptr;
  if (!counter || counter.getParentRegion() != &loop.getCond() ||
      test.getComparisonDirection() != Direction::LT)
    return std::nullopt;
  unsigned number = counter.getArgNumber();
  auto step = returnedBy(loop.getBody())[number].getDefiningOp<AddOp>();
  std::optional<int64_t> first = constantOf(loop.getInputs()[number]),
                         end = constantOf(test.getRhs());
  if (!step || step.getLhs() != loop.getBody().getArgument(number) ||
      constantOf(step.getRhs()) != 1 || !first || !end)
    return std::nullopt;
  return llvm::checkedSub(*end, *first);
}

bool mayCopyBody(WhileOp loop) {
  return loop.getBody().front().getOperations().size() <= mostCopiedOps &&
         !loop->walk([&](Operation *op) {
                return WalkResult(
                    success(op == loop ||
                            (isMemoryEffectFree(op) && !isa<WhileOp>(op))));
              })
              .wasInterrupted();
}

SmallVector<Value> copyStep(TensorBuilder &b, WhileOp loop, ValueRange state) {
  Block &body = loop.getBody().front();
  IRMapping copies;
  copies.map(body.getArguments(), state);
  for (Operation &op : body.without_terminator())
    b.clone(op, copies);
  return llvm::map_to_vector(returnedBy(loop.getBody()), [&](Value x) {
    return copies.lookupOrDefault(x);
  });
}

void unrollHashLoops(ModuleOp module) {
  module.walk([](WhileOp loop) {
    int64_t steps = countSteps(loop).value_or(0);
    if (steps < 1 || steps > mostUnrolledSteps || !mayCopyBody(loop) ||
        !mixesIntegers(loop))
      return;
    TensorBuilder b(loop);
    SmallVector<Value> state(loop.getInputs());
    for (int64_t step = 0; step < steps; ++step)
      state = copyStep(b, loop, state);
    loop->replaceAllUsesWith(state);
    loop.erase();
  });
}

} // namespace rp
