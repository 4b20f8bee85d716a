// Cuts a range of positions into blocks and vectors.

#include "Blocking.h"

#include <numeric>

using namespace mlir;

namespace rp {

int64_t evenPart(int64_t total, int64_t target, int64_t multiple) {
  int64_t parts = llvm::divideCeilSigned(total, std::max<int64_t>(target, 1));
  return std::min(total,
                  llvm::divideCeilSigned(total, parts * multiple) * multiple);
}

Blocking Blocking::consecutive(int64_t count, int64_t length, int64_t target,
                               int64_t multiple) {
  int64_t runs = count / length;
  if (length > target)
    return {runs, length, 1, evenPart(length, target, multiple)};
  return {runs, length, evenPart(runs, target / length), length};
}

Blocking::Block Blocking::block(Num number) const {
  auto cut = [](Num part, int64_t size, int64_t total) {
    if (size >= total)
      return std::pair(part.like(0), part.like(total));
    Num first = part * size;
    return std::pair(first, total % size == 0
                                ? first + size
                                : min(first + size, first.like(total)));
  };
  auto [firstRun, endRun] = cut(number / chunks(), runsPerBlock, runs);
  auto [begin, end] = cut(number % chunks(), chunk, length);
  return {firstRun, endRun, begin, end};
}

void Blocking::forEachVector(
    const Block &block, int64_t lanes,
    function_ref<void(const Index &, const Index &)> body) const {
  Emitter &b = block.begin.emitter();
  int64_t whole = length / lanes, tail = length % lanes;
  Num firstVector = block.begin / lanes;
  auto inRun = [&](Num run) {
    Index start = Index::variable(run, runs - 1) * length;
    Index local =
        runsPerBlock == 1
            ? Index()
            : Index::variable(run - block.firstRun, runsPerBlock - 1) * chunk;
    auto visit = [&](Num vector, int64_t count) {
      body(start + Index::variable(vector, whole - 1) * lanes +
               Index::lanes(count),
           local +
               Index::variable(vector - firstVector, (chunk - count) / lanes) *
                   lanes +
               Index::lanes(count));
    };
    if (whole)
      b.loop(firstVector, block.end / lanes,
             [&](Num vector) { visit(vector, lanes); });
    if (tail)
      b.when(block.end == length, [&] { visit(b.integer(whole), tail); });
  };
  if (runsPerBlock == 1)
    inRun(block.firstRun);
  else
    b.loop(block.firstRun, block.endRun, inRun);
}

void forEachVector(Emitter &b, int64_t count, int64_t lanes,
                   function_ref<void(const Index &)> body, int64_t run) {
  run = std::gcd(count, run);
  Blocking whole{count / run, run, count / run, run};
  whole.forEachVector(whole.block(b.integer(0)), lanes,
                      [&](const Index &index, const Index &) { body(index); });
}

} // namespace rp
