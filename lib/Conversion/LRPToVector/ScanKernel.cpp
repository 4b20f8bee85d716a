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
  Blocking blocks = Blocking::consecutive(
      lines, isContiguous ? inner : lines,
      llvm::divideCeilSigned(lines,
                             kernel.tasksFor(kernel.estimateOperations())),
      lanes);

  kernel.addStep(blocks.count(), [&](Task &task) {
    blocks.forEachVector(
        blocks.block(task.number), lanes,
        [&](const Index &line, const Index &) { scanLines(task, op, line); });
  });
}

} // namespace rp
