// Rewrites loops so that they touch only the part of their state that changes.

#include "LoopUpdates.h"

#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/KernelKinds.h"

#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace rp {
namespace {

/// The rewrite adds each window to every other, which must cost less than
/// adding the whole tensors.
constexpr int64_t mostWindows = 8, leastSaving = 4, leastState = 256;

bool isZeroSplat(Value value) {
  Attribute element = getSplatElement(value);
  if (auto real = dyn_cast_if_present<FloatAttr>(element))
    return real.getValue().isPosZero();
  auto integer = dyn_cast_if_present<IntegerAttr>(element);
  return integer && integer.getValue().isZero();
}

/// A tree of additions, whose leaves are the state and zero-padded windows.
/// Outside the windows the sum is `state + 0`. That equals the state unless the
/// state is -0, which a sum that began at +0 never is.
class WindowSum {
public:
  explicit WindowSum(Value state) : state(state) {}

  bool match(Value root) {
    if (!collect(root) || states != 1 || windows.empty())
      return false;
    int64_t work = 0;
    for (DynamicUpdateSliceOp window : windows)
      work += countOf(window.getUpdate()) * std::ssize(windows);
    return work * leastSaving <= countOf(state) && countOf(state) >= leastState;
  }

  void rewrite(Value root) {
    TensorBuilder b(root.getDefiningOp());
    SmallVector<Value> sums;
    for (DynamicUpdateSliceOp window : windows)
      sums.push_back(within(b, root, window));
    Value updated = state;
    for (auto [window, sum] : llvm::zip(windows, sums))
      updated = b.make<DynamicUpdateSliceOp>(root.getType(), updated, sum,
                                             window.getStartIndices());
    root.replaceAllUsesWith(updated);
    for (Operation *op : ops)
      op->erase();
  }

private:
  bool collect(Value term) {
    if (term == state)
      return ++states == 1;
    Operation *op = term.getDefiningOp();
    if (!op || term.getType() != state.getType() ||
        op->getBlock() != state.getParentBlock() ||
        (!ops.empty() && !term.hasOneUse()) || ops.size() > 2 * mostWindows)
      return false;
    ops.push_back(op);
    if (isa<AddOp>(op))
      return collect(op->getOperand(0)) && collect(op->getOperand(1));
    auto window = dyn_cast<DynamicUpdateSliceOp>(op);
    if (!window || !isZeroSplat(window.getOperand()) || !isStatic(op) ||
        Sizes(op).isUsedBy(op) || countOf(window.getUpdate()) == 0)
      return false;
    windows.push_back(window);
    return true;
  }

  /// Where the window begins along `dim`, as i64.
  static Value startOf(TensorBuilder &b, DynamicUpdateSliceOp window,
                       int64_t dim) {
    Value given = window.getStartIndices()[dim];
    Value start = b.convert(given, b.getI64Type());
    Value last = b.integer(start, shapeOf(window)[dim] -
                                      shapeOf(window.getUpdate())[dim]);
    Value below = isSigned(elementOf(given)) ? b.integer(start, 0) : last;
    return b.make<SelectOp>(
        b.compare(Direction::LT, start, b.integer(start, 0)), below,
        b.make<MinimumOp>(start, last));
  }

  /// The elements of `term` that `window` covers.
  Value within(TensorBuilder &b, Value term, DynamicUpdateSliceOp window) {
    Type type = window.getUpdate().getType();
    ArrayRef<int64_t> sizes = shapeOf(window.getUpdate());
    if (term == state)
      return b.make<DynamicSliceOp>(type, state, window.getStartIndices(),
                                    sizes);
    if (auto sum = term.getDefiningOp<AddOp>()) {
      Value lhs = within(b, sum.getLhs(), window);
      return b.make<AddOp>(lhs, within(b, sum.getRhs(), window));
    }
    auto other = term.getDefiningOp<DynamicUpdateSliceOp>();
    if (other == window)
      return other.getUpdate();
    // A slice that misses the other window is clamped to the padding.
    SmallVector<Value> starts;
    for (auto [dim, size] : llvm::enumerate(sizes)) {
      Value own = startOf(b, window, static_cast<int64_t>(dim));
      Value apart =
          b.make<SubtractOp>(own, startOf(b, other, static_cast<int64_t>(dim)));
      starts.push_back(b.make<AddOp>(apart, b.integer(apart, size)));
    }
    Value zero =
        b.splat(scalarOf(elementOf(term)), b.getZeroAttr(elementOf(term)));
    Value padded = b.make<PadOp>(other.getUpdate(), zero, sizes, sizes,
                                 Dims(sizes.size(), 0));
    return b.make<DynamicSliceOp>(type, padded, starts, sizes);
  }

  Value state;
  int states = 0;
  SmallVector<DynamicUpdateSliceOp> windows;
  /// The ops of the tree, each before its operands.
  SmallVector<Operation *> ops;
};

/// Rewrites the update into the form that `getReshapedUpdate` recognizes.
void updateInOwnShape(Operation *update) {
  Value base = update->getOperand(0), result = update->getResult(0);
  while (auto reshape = base.getDefiningOp<ReshapeOp>()) {
    if (getReshapedUpdate(reshape))
      break;
    base = reshape.getOperand();
  }
  if (base == update->getOperand(0))
    return;
  TensorBuilder b(update);
  if (base.getType() == result.getType())
    return update->setOperand(0, base);
  update->setOperand(0, b.make<ReshapeOp>(result.getType(), base));
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  b.setInsertionPointAfter(update);
  Value stored = b.make<ReshapeOp>(base.getType(), result),
        same = b.make<ReshapeOp>(result.getType(), stored);
  for (OpOperand *use : uses) {
    use->set(same);
    if (auto back = dyn_cast<ReshapeOp>(use->getOwner());
        back && back.getType() == stored.getType())
      back.replaceAllUsesWith(stored);
  }
}

/// Moves the op down to its first user.
void delay(Operation *op) {
  Operation *first = op->getBlock()->getTerminator();
  for (Operation *user : op->getUsers())
    if (Operation *step = op->getBlock()->findAncestorOpInBlock(*user);
        step->isBeforeInBlock(first))
      first = step;
  op->moveBefore(first);
}

} // namespace

void addWindowsInPlace(ModuleOp module) {
  module.walk([](WhileOp loop) {
    Block &body = loop.getBody().front();
    for (auto [number, first] : llvm::enumerate(loop.getInputs())) {
      Value next = body.getTerminator()->getOperand(number);
      if (WindowSum sum(body.getArgument(number));
          (isZeroSplat(first) || isInteger(elementOf(first))) &&
          next.getDefiningOp<AddOp>() && sum.match(next))
        sum.rewrite(next);
    }
  });
}

void keepUpdatesInPlace(ModuleOp module) {
  SmallVector<Operation *> updates;
  module.walk([&](Operation *op) {
    if (isUpdate(op) && op->getNumResults() == 1 && isStatic(op) &&
        !op->use_empty() && op->getParentOfType<WhileOp>() &&
        !isInScalarRegion(op) && !op->getParentOfType<FusionOp>())
      updates.push_back(op);
  });
  llvm::for_each(updates, updateInOwnShape);
  for (Operation *update : llvm::reverse(updates)) {
    if (Operation *user = *update->user_begin(); getReshapedUpdate(user))
      delay(user);
    delay(update);
  }
  // Erase unused reshapes, which fusion would otherwise store.
  SetVector<Operation *> loops;
  for (Operation *update : updates)
    loops.insert(update->getParentOfType<WhileOp>());
  for (Operation *loop : loops)
    loop->walk<WalkOrder::PostOrder, ReverseIterator>([](ReshapeOp reshape) {
      if (reshape->use_empty())
        reshape.erase();
    });
}

} // namespace rp
