// The evaluator for a kernel whose tensors are stored in buffers.

#include "BufferEvaluator.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {

void BufferEvaluator::prefetch(Value tensor, const Buffer &buffer,
                               const Index &read) {
  // The hardware's prefetcher stops at the end of each page.
  constexpr int64_t leastStreamedBytes = 8 << 20, bytesAhead = 8192;
  int64_t bytes = totalBytes(typeOf(tensor)),
          width = bytesOf(elementOf(tensor));
  int64_t distance = prefetchDistance.value_or(
      bytes >= leastStreamedBytes ? std::max(bytesAhead / width, leastAhead)
                                  : 0);
  if (distance == 0 || !isa<BlockArgument>(tensor) || bytes <= cacheBytes)
    return;
  buffer.prefetch(b, read, distance);
}

std::optional<Element> BufferEvaluator::load(Value tensor, const Index &index) {
  auto stored = storage.find(tensor);
  if (stored == storage.end())
    return std::nullopt;
  const Storage &place = stored->second;
  Index offset = index - place.first;
  if (!isa<BlockArgument>(tensor) &&
      !offset.isWithin(Extent::of(b, place.count)))
    return std::nullopt;
  if (offset.stride() == 1)
    prefetch(tensor, place.buffer, offset);
  return place.buffer.load(b, offset);
}

Element BufferEvaluator::loadConstant(DenseElementsAttr values,
                                      const Index &index) {
  return library.getConstant(b, values).load(b, index);
}

int64_t BufferEvaluator::rowLanes(Type type) const {
  return std::max<int64_t>(rowBits / std::max<int64_t>(bitsOf(type), 32), 1);
}

/// All rounding sites share one copy of the code.
Num BufferEvaluator::roundToAnyFormat(Num x, ArrayRef<Num> grid,
                                      RandomBits random) {
  Num bits = b.choose(
      grid[Grid::Mode] == static_cast<int>(RoundingMode::Stochastic),
      [&] { return random().splat(x.lanes()); },
      [&] { return b.integer(0, 32).splat(x.lanes()); });
  SmallVector<Value> operands{x.value(), bits.value()};
  for (Num field : grid)
    operands.push_back(field.value());

  func::FuncOp rounder = library.getHelper(
      llvm::formatv("round_{0}x{1}", x.lanes(), x.elementType()).str(),
      ValueRange(operands).getTypes(), [&](Emitter &inner, Block &entry) {
        auto all =
            llvm::map_to_vector(entry.getArguments(), [&](Value argument) {
              return inner.wrap(argument);
            });
        return Nums{Evaluator::roundToAnyFormat(
            all[0], ArrayRef(all).drop_front(2), [&] { return all[1]; })};
      });
  // A cold call spills registers only around the call, and not throughout the
  // loop.
  rounder->setAttr("passthrough", b.getStrArrayAttr({"cold"}));
  return b.wrap(func::CallOp::create(b, rounder, operands).getResult(0));
}

} // namespace rp
