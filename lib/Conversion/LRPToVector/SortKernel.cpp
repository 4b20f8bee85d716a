// The CPU kernel for a sort, in which each pass's merges are divided among
// tasks.

#include "../Kernels/Sequences.h"
#include "Kernel.h"

using namespace mlir;

namespace rp {

void emitSortKernel(Kernel &kernel, Operation *op) {
  Merging sort(kernel, op);
  sort.addStart();
  int64_t tasks = kernel.tasksFor(64 * sort.count);
  if (sort.passes > 0)
    kernel.addStep(
        tasks,
        [&](Task &task) {
          Num pass = task.argument, perRow = sort.pairsPerRow(pass),
              pairs = perRow * sort.rows;
          task.b.loop(pairs * task.number / tasks,
                      pairs * (task.number + 1) / tasks, [&](Num number) {
                        Num row = number / perRow;
                        Merging::Pair pair = sort.pairAt(
                            pass, row, (number % perRow * 2) << pass);
                        sort.merge(task, pair, pair.low, pair.end,
                                   {pair.low, pair.middle});
                      });
        },
        sequence(sort.passes));
  sort.addFinish();
}

} // namespace rp
