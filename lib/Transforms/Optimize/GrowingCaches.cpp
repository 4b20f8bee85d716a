// Appends to a language model's cache in place, so that it is never copied.

#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/Rewrites.h"

#include <map>

using namespace mlir;

namespace rp {
namespace {

/// Replaces `join` by an update of its first input, which has room for
/// `capacity` elements. Returns the updated buffer.
Value appendInPlace(ConcatenateOp join, int64_t capacity) {
  Value buffer = join.getInputs()[0], added = join.getInputs()[1];
  auto dim = static_cast<int64_t>(join.getDimension());
  TensorBuilder b(join);
  Dims shape(shapeOf(buffer)), room(shape);
  room[dim] = capacity;
  SmallVector<Value> starts(shape.size(), buildSize(b, 0));
  starts[dim] = buildSize(b, shape[dim]);
  buffer.setType(typeOf(buffer).clone(room));
  auto updated =
      DynamicUpdateSliceOp::create(b, buffer.getType(), buffer, added, starts);
  updated->setAttr(shapeAttrName, b.getDenseI64ArrayAttr(room));
  auto filled =
      SliceOp::create(b, join.getType(), updated, Dims(shape.size(), 0),
                      shapeOf(join), Dims(shape.size(), 1));
  filled->setAttr(shapeAttrName, b.getDenseI64ArrayAttr(shapeOf(join)));
  join.replaceAllUsesWith(filled.getResult());
  join.erase();
  return updated;
}

} // namespace

ConcatenateOp findAppend(func::FuncOp function, unsigned result) {
  auto join =
      function.front().back().getOperand(result).getDefiningOp<ConcatenateOp>();
  if (!join || join->getNumOperands() != 2 ||
      !function.getResultAttr(result, mark::cache))
    return nullptr;
  Value old = join->getOperand(0);
  return isa<BlockArgument>(old) && old.hasOneUse() &&
                 Sizes(function).isSymbolic(shapeOf(old)[join.getDimension()])
             ? join
             : nullptr;
}

SmallVector<GrowingArgument> growCachesInPlace(ModuleOp module,
                                               StringRef entry) {
  auto function = module.lookupSymbol<func::FuncOp>(entry);
  Operation *end = function.front().getTerminator();
  Sizes sizes(module);
  SmallVector<GrowingArgument> grown;
  // Caches of one length share a capacity: its stand-in, and its position.
  std::map<int64_t, std::pair<int64_t, unsigned>> capacities;
  for (OpOperand &returned : end->getOpOperands()) {
    unsigned number = returned.getOperandNumber();
    ConcatenateOp join = findAppend(function, number);
    if (!join)
      continue;
    auto old = cast<BlockArgument>(join->getOperand(0));
    auto dim = static_cast<int64_t>(join.getDimension());
    auto [place, isNew] = capacities.try_emplace(shapeOf(join)[dim]);
    auto &[capacity, position] = place->second;
    if (isNew) {
      position = llvm::count_if(sizes.list(),
                                [](SizeAttr size) { return !size.getValue(); });
      capacity = sizes.add("capacity", nullptr);
      // The slice's own condition comes too late if nothing reads it.
      sizes.require(sizes.expressionOf(capacity) -
                        sizes.expressionOf(shapeOf(join)[dim]),
                    0);
    }
    returned.set(appendInPlace(join, capacity));
    function.setArgAttr(old.getArgNumber(), updatedAttrName,
                        Builder(module).getI64IntegerAttr(number));
    grown.push_back({old.getArgNumber(), number, dim, position});
  }
  function.setFunctionType(FunctionType::get(
      module.getContext(), function.front().getArgumentTypes(),
      end->getOperandTypes()));
  return grown;
}

} // namespace rp
