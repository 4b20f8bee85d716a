// Cuts a range of positions into blocks and vectors.

#include "Blocking.h"

#include "rp/Codegen/Evaluation/Evaluator.h"

using namespace mlir;

namespace rp {

int64_t evenPart(int64_t total, int64_t target, int64_t multiple) {
  int64_t parts = llvm::divideCeilSigned(total, std::max<int64_t>(target, 1));
  return std::min(total,
                  llvm::divideCeilSigned(total, parts * multiple) * multiple);
}

Extent runForVectors(const Extent &run, int64_t lanes) {
  int64_t factor = run.staticFactor();
  return factor % lanes == 0 || factor >= 4 * lanes ? factor : run;
}

Blocking Blocking::consecutive(const Extent &count, const Extent &length,
                               int64_t target, int64_t multiple) {
  Extent runs = count.wholeTimes(length);
  std::optional<int64_t> known = length.constant();
  if (!known)
    return {runs, length, 1,
            llvm::divideCeilSigned(target, multiple) * multiple};
  if (*known > target)
    return {runs, length, 1, evenPart(*known, target, multiple)};
  return {runs, length,
          runs.constant() ? evenPart(*runs.constant(), target / *known)
                          : target / *known,
          *known};
}

Num Blocking::countGroups(Emitter &b) const {
  return max(divideUp(length.emit(b), chunk * evenly->mostEach),
             b.integer(evenly->leastGroups));
}

Num Blocking::chunkLength(Emitter &b) const {
  if (!evenly)
    return b.integer(chunk);
  Num groups = countGroups(b),
      parts = divideUp(length.emit(b), groups * chunk) * groups;
  return divideUp(length.emit(b), parts * evenly->multiple) * evenly->multiple;
}

Num Blocking::chunks(Emitter &b) const {
  return divideUp(length.emit(b), chunkLength(b));
}

Num Blocking::count(Emitter &b) const {
  return divideUp(runs.emit(b), runsPerBlock) * chunks(b);
}

std::optional<int64_t> Blocking::staticCount() const {
  if (!runs.constant() || !length.constant())
    return std::nullopt;
  return llvm::divideCeilSigned(*runs.constant(), runsPerBlock) *
         llvm::divideCeilSigned(*length.constant(), chunk);
}

Blocking::Block Blocking::block(Num number) const {
  Emitter &b = number.emitter();
  auto cut = [&](Num part, Num size, const Extent &total) {
    std::optional<int64_t> known = size.constant();
    if (known && Extent(*known).isAtLeast(total))
      return std::pair(part.like(0), total.emit(b));
    Num first = part * size;
    return std::pair(first, known && total.isMultipleOf(*known)
                                ? first + size
                                : min(first + size, total.emit(b)));
  };
  Num each = chunks(b);
  auto [firstRun, endRun] = cut(number / each, b.integer(runsPerBlock), runs);
  auto [begin, end] =
      cut(runs == 1 ? number : number % each, chunkLength(b), length);
  return {firstRun, endRun, begin, end};
}

void Blocking::forEachVector(
    const Block &block, int64_t lanes,
    function_ref<void(const Index &, const Index &)> body) const {
  Emitter &b = block.begin.emitter();
  std::optional<int64_t> known = length.constant();
  Num firstVector = block.begin / lanes;
  auto inRun = [&](Num run) {
    Index start = Index::variable(run, runs - 1) * length;
    Index local =
        runsPerBlock == 1
            ? Index()
            : Index::variable(run - block.firstRun, runsPerBlock - 1) * chunk;
    auto visit = [&](Num first, Num vector, int64_t count, int64_t unit) {
      // Where it can, an index shows that the vector is aligned.
      Index within =
          known || length.isMultipleOf(unit)
              ? Index::variable(vector, length.divideDown(unit) - 1) * unit
              : Index::variable(vector * unit, length - count);
      body(start + within + Index::lanes(count),
           local +
               Index::variable(vector - first, (chunk - count) / unit) * unit +
               Index::lanes(count));
    };
    if (known.value_or(lanes) >= lanes)
      b.loop(firstVector, block.end / lanes,
             [&](Num vector) { visit(firstVector, vector, lanes, lanes); });
    if (length.isMultipleOf(lanes))
      return;
    if (known)
      return b.when(block.end == *known, [&] {
        visit(firstVector, b.integer(*known / lanes), *known % lanes, lanes);
      });
    foldOverRest(block.end / lanes * lanes, block.end, lanes, {},
                 [&](Num first, int64_t count, ArrayRef<Num>) {
                   visit(block.begin / count, first / count, count, count);
                   return Nums();
                 });
  };
  if (runsPerBlock == 1)
    inRun(block.firstRun);
  else
    b.loop(block.firstRun, block.endRun, inRun);
}

void forEachVector(Emitter &b, const Extent &count, int64_t lanes,
                   function_ref<void(const Index &)> body, const Extent &run) {
  Extent length = runForVectors(run.commonFactor(count), lanes),
         runs = count.wholeTimes(length);
  // Positions within the block are not used, so any capacity will do.
  Blocking whole{runs, length, runs.asNumber(), length.asNumber()};
  whole.forEachVector(
      {b.integer(0), runs.emit(b), b.integer(0), length.emit(b)}, lanes,
      [&](const Index &index, const Index &) { body(index); });
}

} // namespace rp
