// top_k for a small k: one pass over each row, with the best elements so far
// sorted in registers. Most vectors hold nothing better than the last of those,
// and cost one comparison.

#include "Kernel.h"

#include "rp/Codegen/Elements/Pointwise.h"

using namespace mlir;

namespace rp {

bool isScannedTopK(Operation *op) {
  constexpr int64_t mostKept = 64, leastShare = 4;
  auto top = dyn_cast<TopKOp>(op);
  auto kept = top ? static_cast<int64_t>(top.getK()) : 0;
  return top && kept <= mostKept &&
         leastShare * kept <= shapeOf(top.getOperand()).back();
}

void emitTopKernel(Kernel &kernel, TopKOp op) {
  Value keys = op.getOperand();
  Type type = elementOf(keys);
  int64_t length = shapeOf(keys).back(), rows = countOf(keys) / length,
          kept = shapeOf(op.getValues()).back(),
          lanes = std::min(kernel.lanes(), length),
          slots = static_cast<int64_t>(
              llvm::PowerOf2Ceil(std::max<int64_t>(kept, 2)));
  auto outranks = [&](Num x, Num y) {
    return emitCompare(Direction::GT, /*totalOrder=*/true, x, y, type);
  };
  // Shifts `x` by one slot, so that each slot gets the previous slot's value.
  auto shifted = [&](Num x) {
    Dims positions = sequence(slots, -1);
    positions.front() = 0;
    return x.shuffle(positions);
  };

  kernel.addShares(
      kernel.extent(rows), kernel.extent(4 * countOf(keys)),
      [&](Task &task, const Index &row) {
        Emitter &b = task.b;
        auto keysAt = [&](const Index &position) {
          return task.values.at(keys, row * length + position);
        };
        // The state is the best keys and their positions; -1 marks an empty
        // slot.
        auto insert = [&](Num position, ArrayRef<Num> state) {
          Num key = keysAt(Index::variable(position, length - 1)).value;
          Num yields = outranks(key, state[0]) | (state[1] < 0);
          Num moves = shifted(yields) & (b.iota(slots, 32) > 0);
          return Nums{
              select(yields, select(moves, shifted(state[0]), key), state[0]),
              select(yields,
                     select(moves, shifted(state[1]), position.resize(32)),
                     state[1])};
        };
        auto scan = [&](Num vector, ArrayRef<Num> state) {
          Index first = Index::variable(vector, length / lanes - 1) * lanes;
          Num better = outranks(keysAt(first + Index::lanes(lanes)).value,
                                state[0].lane(kept - 1));
          return b.branch(
              anyOf(better) | (state[1].lane(kept - 1) < 0),
              [&] {
                return b.loop(vector * lanes, (vector + 1) * lanes, state,
                              insert);
              },
              [&] { return Nums(state); });
        };
        Nums best{zeroElement(b, type).value.splat(slots),
                  b.integer(-1, 32).splat(slots)};
        best = b.loop(b.integer(0), b.integer(length / lanes), best, scan);
        best = b.loop(b.integer(length - length % lanes), b.integer(length),
                      best, insert);

        Index place = row * kept + Index::lanes(kept);
        Num positions = best[1].slice(0, kept);
        task.outputs.front().store(
            place, keysAt(Index::variable(positions, length - 1)));
        task.outputs.back().store(place, positions);
      });
}

} // namespace rp
