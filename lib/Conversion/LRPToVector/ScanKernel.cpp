// The CPU kernel for a cumulative window, whose lines are divided among tasks.

#include "../Kernels/Sequences.h"
#include "Kernel.h"

using namespace mlir;

namespace rp {
namespace {

/// Strided vectors have few lanes, since their cache lines may all fall in one
/// set.
constexpr int64_t stridedLanes = 8, shortestRun = 4;

} // namespace

void emitScanKernel(Kernel &kernel, ReduceWindowOp op) {
  Cumulation scan = *getCumulation(op);
  Value first = op.getResult(0);
  int64_t inner = product(shapeOf(first).drop_front(scan.axis + 1)),
          lines = countOf(first) / scan.length;
  bool isContiguous = inner >= shortestRun;
  int64_t lanes = isContiguous ? kernel.lanes() : stridedLanes;
  kernel.addVectors(
      kernel.extent(lines), kernel.extent(isContiguous ? inner : lines), lanes,
      kernel.operations(),
      [&](Worker &worker, const Index &line) { scanLines(worker, op, line); });
}

} // namespace rp
