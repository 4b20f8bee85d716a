// The CPU kernel that works row by row.

#include "../Kernels/Rows.h"
#include "Kernel.h"

#include "rp/Transforms/KernelKinds.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// A row kernel keeps at most this much of a row's values.
constexpr int64_t maxStagedBytes = 256 << 10;

/// A batch of rows this large stays in the L1 cache between its passes.
constexpr int64_t elementsPerBatch = 1024, mostFetchedAhead = 4096;

/// How many of a batch's `count` elements of a staged value to compute at once.
int64_t widthFor(Value value, int64_t count, int64_t lanes) {
  if (!isRowReduction(value.getDefiningOp()))
    return lanes;
  int64_t together = rowsReducedTogether(value.getDefiningOp<ReduceOp>());
  return std::gcd(count, runLengthOf(value)) % together == 0 ? together : 1;
}

} // namespace

void emitRowKernel(Kernel &kernel, int64_t rows) {
  Value root = kernel.results().front();
  int64_t lanes = kernel.lanes(), longest = longestRowOf(kernel, rows);
  // Short rows go in batches, whose per-row values then fill vectors too.
  int64_t most = kernel.extent(rows).staticFactor(),
          batch = std::clamp<int64_t>(elementsPerBatch / longest, 1, most);
  while (most % batch != 0)
    --batch;
  int64_t batches = rows / batch;
  SmallVector<Value> staged = chooseStaged(kernel, rows, batch, maxStagedBytes);
  auto inBatch = [&](Value tensor) {
    return kernel.extent(countOf(tensor) / batches);
  };

  kernel.addShares(
      kernel.extent(batches), kernel.operations(),
      [&](Task &task, const Index &number) {
        auto fill = [&](Value tensor, Buffer buffer, const Index &first,
                        int64_t width) {
          forEachVector(
              task.b, inBatch(tensor), width,
              [&](const Index &offset) {
                buffer.store(
                    first + offset,
                    task.values.at(tensor, number * inBatch(tensor) + offset));
              },
              kernel.extent(runLengthOf(tensor)));
        };
        for (Value value : staged) {
          int64_t count = countOf(value) / batches;
          Buffer buffer = task.allocate(elementOf(value), inBatch(value));
          fill(value, buffer, 0, widthFor(value, count, lanes));
          task.values.setStorage(value, buffer, number * inBatch(value), count);
        }
        // The last pass reads its input from the cache, so it prefetches the
        // next batch.
        if (batch * longest <= mostFetchedAhead &&
            countOf(root) == rows * longest)
          task.values.prefetchDistance = batch * longest;
        // The stores come in bursts, which the hardware prefetcher does not
        // predict.
        if (totalBytes(typeOf(root)) > kernel.backend.target.l2CacheBytes)
          task.outputs.front().fetchesAhead = elementsPerBatch;
        fill(root, task.outputs.front(), number * inBatch(root), lanes);
      });
}

} // namespace rp
