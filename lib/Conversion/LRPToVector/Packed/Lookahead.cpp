// Finds what a packed kernel will read next, for the host's kernel to prefetch.

#include "PackedKernel.h"

#include "../Helpers.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {

std::optional<UpcomingLines>
PackedKernel::linesOfResult(Task &task, const Share &share,
                            const Range &strip) const {
  Emitter &b = task.b;
  Value result = kernel.results().front();
  int64_t width = bytesOf(elementOf(result));
  if (totalBytes(typeOf(result)) <= target.l2CacheBytes / 2 ||
      product.free[columnSide].inResult().runStride() != 1 ||
      columns.runsPerBlock > 1)
    return std::nullopt;
  auto startOfRow = [&](int64_t row) {
    Index inFree[2];
    inFree[rowSide] = strip.at(min(b.integer(row), strip.size() - 1));
    inFree[columnSide] = share.wide.at(b.integer(0));
    return product.positionInResult(b, share.inBatch, inFree).emit(b) * width;
  };
  Num start = startOfRow(0);
  return UpcomingLines{addressOf(b, task.outputs.front().memref) + start,
                       strip.size(), startOfRow(1) - start,
                       share.wide.size() * width};
}

std::optional<UpcomingLines> PackedKernel::linesOf(Task &task, int side,
                                                   const Index &inBatch,
                                                   const Range &free,
                                                   const Range &deep) const {
  Emitter &b = task.b;
  Value operand = product.op->getOperand(side);
  const Range &vectors = alongDepth[side] ? deep : free,
              &lines = alongDepth[side] ? free : deep;
  if (product.isPatches(side) ||
      totalBytes(typeOf(operand)) <= target.l2CacheBytes / 2)
    return std::nullopt;
  if (panels && side == columnSide)
    return UpcomingLines{addressOf(b, task.values.memoryOf(panels)) +
                             firstInPanels(free, deep).emit(b) * bytes,
                         free.size() / tile.columns(),
                         b.integer(layout.panel * bytes),
                         deep.size() * (layout.step * bytes)};
  auto startOfLine = [&](int64_t line) {
    Num zero = b.integer(0), other = min(b.integer(line), lines.size() - 1);
    return findInput(
        b, operand,
        product.positionOf(b, side, inBatch,
                           free.at(alongDepth[side] ? other : zero),
                           deep.at(alongDepth[side] ? zero : other)));
  };
  std::optional<InputElement> first = startOfLine(0);
  if (!first || vectors.blocking.runsPerBlock > 1)
    return std::nullopt;
  int64_t width = bytesOf(elementOf(first->input));
  Num start = first->position.emit(b);
  // A step of several terms is longer, or has several lines.
  int64_t across = alongDepth[side] ? 1 : product.termsPerStep;
  return UpcomingLines{
      addressOf(b, task.values.memoryOf(first->input)) + start * width,
      lines.size() * across,
      (startOfLine(1)->position.emit(b) - start) * width / across,
      vectors.size() * (product.termsPerStep / across * width)};
}

int64_t PackedKernel::distanceToLinesAhead() const {
  // Go 16 lines ahead, or more if they are short.
  int64_t lineStep = product.depth.innermost(columnSide).second;
  return std::max<int64_t>(16,
                           8192 / std::max<int64_t>(std::abs(lineStep), 1)) *
         lineStep;
}

void PackedKernel::prefetchInOrder(Task &task, const Index &inBatch,
                                   const Range &wide, const Range &deep,
                                   Num number) const {
  llvm::SaveAndRestore<std::optional<int64_t>> ahead(
      task.values.prefetchDistance,
      depth.capacity() * product.depth.innermost(columnSide).second);
  Num each = !columns.evenly && columns.length.isMultipleOf(columns.chunk)
                 ? task.b.integer(columns.chunk / lanes)
                 : wide.size() / lanes;
  Index column =
      Index::variable(wide.block.begin / lanes + number % each,
                      columns.length.divideDown(lanes) - 1) *
          lanes +
      Index::variable(wide.block.firstRun, columns.runs - 1) * columns.length;
  // The factors are not used, so only their prefetches remain.
  product.factors(task.values, columnSide, inBatch,
                  column + Index::lanes(lanes), deep.at(number / each));
}

SmallVector<UpcomingLines> PackedKernel::findUpcoming(Task &task,
                                                      const Share &share,
                                                      Num stripNumber,
                                                      Num depthNumber) const {
  Emitter &b = task.b;
  SmallVector<UpcomingLines> upcoming;
  if (!callsHost || streamsRows || streams)
    return upcoming;
  Share next = shareOf((task.number + 1) % task.count);
  Num endsDepth = depthNumber + 1 == depth.count(b),
      endsStrips = stripNumber + 1 == share.endStrip,
      endsTask = endsDepth & endsStrips,
      nextDepth = select(endsDepth, b.integer(0), depthNumber + 1);
  auto batchIf = [&](Num isNext) {
    return Index::below(
        select(isNext, next.inBatch.emit(b), share.inBatch.emit(b)),
        product.batch.size());
  };
  Num nextStrip = select(
      endsTask, next.firstStrip,
      keepsColumns ? stripNumber + endsDepth.resize(64)
                   : select(endsStrips, share.firstStrip, stripNumber + 1));
  Range ahead{strips, strips.block(nextStrip)};
  if (auto lines = linesOf(
          task, rowSide, batchIf(endsTask), ahead,
          {depth, depth.block(keepsColumns ? nextDepth
                                           : select(endsStrips, nextDepth,
                                                    depthNumber))}))
    upcoming.push_back(*lines);

  Range wide{columns, columns.block((task.number + endsDepth.resize(64)) %
                                    columns.count(b))};
  if (auto lines = keepsColumns && depth.staticCount() > 1
                       ? std::nullopt
                       : linesOf(task, columnSide, batchIf(endsDepth), wide,
                                 {depth, depth.block(nextDepth)})) {
    Num done = stripNumber - share.firstStrip,
        all = share.endStrip - share.firstStrip,
        before = lines->lines * done / all;
    upcoming.push_back({lines->first + before * lines->stride,
                        lines->lines * (done + 1) / all - before, lines->stride,
                        lines->length});
  }

  if (auto lines =
          linesOfResult(task, share, {strips, strips.block(stripNumber)})) {
    lines->lines = select(endsDepth, lines->lines, b.integer(0));
    upcoming.push_back(*lines);
  }
  return upcoming;
}

} // namespace rp
