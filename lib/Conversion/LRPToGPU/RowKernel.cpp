// The GPU's row kernel. A block takes a batch of rows, and keeps their
// intermediate values in shared memory. A warp, or part of one, reduces each
// row.

#include "../Kernels/Rows.h"
#include "GpuKernel.h"

#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/Order.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t elementsPerBlock = 2048,
                  warpsPerBlock = threadsPerBlock / threadsPerWarp;
/// Using more shared memory for staged rows would let too few blocks run at
/// once.
constexpr int64_t mostStagedBytes = 32 << 10;
/// In a row this short, each thread holds several partial results.
constexpr int64_t longestForLanes = 128;

/// Stores `count` results of `op`, from `first` on, at the start of `buffer`.
void reduceRows(Thread &thread, ReduceOp op, const Index &first, int64_t count,
                const Buffer &buffer) {
  Emitter &b = thread.b;
  Value input = op.getInputs().front();
  int64_t length = countOf(input) / countOf(op.getResult(0)),
          size = countPartials(op);
  if (length <= longestForLanes && length % size == 0)
    size /= lanesForRun(runLengthOf(input));
  auto [team, member] = thread.number.divide(b, size);
  int64_t teams = threadsPerBlock / size,
          rounds = llvm::divideCeilSigned(count, teams);
  b.loop(rounds, [&](Num round) {
    // A warp must stay converged, so a team without a row repeats the last one.
    Num own = team.emit(b) + round * teams;
    b.when(own - own % (threadsPerWarp / size) < count, [&] {
      Index row = Index::variable(min(own, own.like(count - 1)), count - 1);
      Element total = thread.values.reduceTogether(
          op, first + row, {size, member, [&](Num value, int64_t distance) {
                              return thread.exchange(value, distance);
                            }});
      b.when((member.emit(b) == 0) & (own < count),
             [&] { buffer.store(row, total); });
    });
  });
}

} // namespace

void emitRowKernel(GpuKernel &kernel, int64_t rows) {
  int64_t batch = std::clamp<int64_t>(
      std::max(elementsPerBlock / longestRowOf(kernel, rows),
               std::min(warpsPerBlock, rows / enoughBlocks)),
      1, rows);
  SmallVector<Value> staged;
  auto bytesFor = [&](Value value) {
    return static_cast<int64_t>(
        llvm::alignTo(totalBytes(typeOf(value)) / rows * batch, gpuAlignment));
  };
  for (;; --batch) {
    if (rows % batch != 0)
      continue;
    staged = chooseStaged(kernel, rows, batch, mostStagedBytes);
    if (llvm::sum_of(llvm::map_range(staged, bytesFor), int64_t{0}) <=
        mostSharedBytes)
      break;
    // What is not kept is computed again wherever it is read.
    if (batch == 1) {
      staged.clear();
      break;
    }
  }

  int64_t blocks = rows / batch;
  kernel.addStep(blocks, [&](Thread &thread) {
    auto fill = [&](Value tensor, const Buffer &buffer, const Index &first) {
      int64_t count = countOf(tensor) / blocks;
      int64_t lanes = count > threadsPerBlock
                          ? lanesForRun(std::gcd(count, runLengthOf(tensor)))
                          : 1;
      thread.forEach(count / lanes, [&](const Index &item) {
        Index offset = item * lanes + Index::lanes(lanes);
        buffer.store(first + offset,
                     thread.values.at(tensor, thread.block * count + offset));
      });
    };
    for (Value value : staged) {
      int64_t count = countOf(value) / blocks;
      Buffer buffer = thread.viewOf(thread.share(bytesFor(value)), 0,
                                    elementOf(value), count);
      if (isRowReduction(value.getDefiningOp()))
        reduceRows(thread, value.getDefiningOp<ReduceOp>(),
                   thread.block * count, count, buffer);
      else
        fill(value, buffer, 0);
      thread.synchronize();
      thread.values.setStorage(value, buffer, thread.block * count, count);
    }
    Value root = kernel.results().front();
    fill(root, thread.outputs.front(), thread.block * (countOf(root) / blocks));
  });
}

} // namespace rp
