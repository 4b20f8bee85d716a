// A sort on a GPU. Each thread merges one piece of a pair of runs, and finds
// the piece's start by binary search. If every piece ends where the next
// begins, the result equals the CPU's merge. Otherwise the comparator is not a
// valid ordering, like < with NaNs, and the pass is repeated with one thread
// for each pair.

#include "../Kernels/Sequences.h"
#include "GpuKernel.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t pieceLength = 8;

/// The offsets of the two runs' heads when the merge has reached `next`.
Nums findHeads(Thread &thread, const Merging &sort, const Merging::Pair &pair,
               Num next) {
  Emitter &b = thread.b;
  Num taken = next - pair.low;
  // Bounds on the number of elements taken from the first run.
  Nums range{max(b.integer(0), taken - (pair.high - pair.middle)),
             min(taken, pair.middle - pair.low)};
  range =
      b.loop(b.integer(0), pair.pass + 1, range, [&](Num, ArrayRef<Num> now) {
        return b.branch(
            now[0] < now[1],
            [&] {
              Num guess = (now[0] + now[1]) / 2;
              Num left = sort.read(thread, pair, pair.low + guess),
                  right = sort.read(thread, pair,
                                    pair.middle + (taken - 1 - guess));
              Num isFewer = sort.overtakes(thread, pair, left, right);
              return Nums{select(isFewer, now[0], guess + 1),
                          select(isFewer, guess, now[1])};
            },
            [&] { return Nums(now); });
      });
  return {pair.low + range[0], pair.middle + (taken - range[0])};
}

} // namespace

void emitSortKernel(GpuKernel &kernel, Operation *op) {
  // One flag for each pass, which says whether the pass must be repeated.
  constexpr int64_t flags = 64;
  Merging sort(kernel, op, flags);
  sort.addStart();
  auto flagOf = [&](Num pass) {
    return Index::variable(pass, flags - 1) + 2 * sort.count;
  };
  if (sort.length > pieceLength)
    kernel.addThreads(flags, [&](Thread &thread, const Index &pass) {
      storeLanes(thread.workspace, flagOf(pass.emit(thread.b)),
                 thread.b.integer(0, 32));
    });

  // A step's argument is twice the pass number, plus 1 for the repeat.
  Dims steps;
  for (int64_t pass = 0; pass < sort.passes; ++pass) {
    steps.push_back(2 * pass);
    if (int64_t{2} << pass > pieceLength)
      steps.push_back(2 * pass + 1);
  }
  int64_t pieces = llvm::divideCeilSigned(sort.length, pieceLength);
  kernel.addThreads(
      steps.empty() ? 0 : sort.rows * pieces,
      [&](Thread &thread, const Index &item) {
        Emitter &b = thread.b;
        auto [row, piece] = item.divide(b, pieces);
        Num pass = thread.argument >> 1, isAgain = (thread.argument & 1) != 0,
            span = 2 << pass;
        Num first = (piece * pieceLength).emit(b);
        Num isWanted = b.choose(
            isAgain,
            [&] {
              return ((first & (span - 1)) == 0) &
                     (loadLanes(b, thread.workspace, flagOf(pass)) != 0);
            },
            [&] { return b.boolean(true); });
        // In the first passes, a piece holds several pairs.
        Num pairs = select(
            isWanted, max(b.integer(1), b.integer(pieceLength) >> (pass + 1)),
            b.integer(0));
        b.loop(b.integer(0), pairs, [&](Num number) {
          Num begin = first + number * span;
          Merging::Pair pair = sort.pairAt(pass, row.emit(b), begin & -span);
          Num end =
              select(isAgain, pair.end, min(pair.end, begin + pieceLength));
          b.when(begin < end, [&] {
            Nums heads = sort.merge(thread, pair, begin, end,
                                    findHeads(thread, sort, pair, begin));
            b.when(end < pair.end, [&] {
              b.when(findHeads(thread, sort, pair, end)[0] != heads[0], [&] {
                storeLanes(thread.workspace, flagOf(pass), b.integer(1, 32));
              });
            });
          });
        });
      },
      steps);
  sort.addFinish();
}

} // namespace rp
