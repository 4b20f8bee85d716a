// The CPU kernel for a sort, in which each pass's merges are divided among
// tasks.

#include "../Kernels/Sequences.h"
#include "Kernel.h"

using namespace mlir;

namespace rp {

void emitSortKernel(Kernel &kernel, Operation *op) {
  Merging sort(kernel, op);
  sort.addStart();
  if (sort.passes > 0)
    kernel.addStep(
        [&](Emitter &b) {
          return kernel.tasksFor(b, kernel.extent(64 * sort.count));
        },
        [&](Task &task) {
          Num pass = task.argument, perRow = sort.pairsPerRow(pass);
          auto [begin, end] = task.shareOf(perRow * task.b.size(sort.rows));
          task.b.loop(begin, end, [&](Num number) {
            Num row = number / perRow;
            Merging::Pair pair =
                sort.pairAt(pass, row, (number % perRow * 2) << pass);
            sort.merge(task, pair, pair.low, pair.end, {pair.low, pair.middle});
          });
        },
        [&](Emitter &b) { return sort.countPasses(b); });
  sort.addFinish();
}

} // namespace rp
