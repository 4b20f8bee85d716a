// One step of a tensor core on a tile of sums, and the parts that the methods
// of summing share.

#include "TileStep.h"

using namespace mlir;

namespace rp {
namespace {

/// A loop over terms, which is unrolled if it is short.
Nums foldTerms(Num begin, Num end, ArrayRef<Num> state,
               function_ref<Nums(Num, ArrayRef<Num>)> body) {
  constexpr int64_t mostUnrolled = 4;
  Emitter &b = begin.emitter();
  std::optional<int64_t> first = begin.constant(), last = end.constant();
  if (!first || !last || *last - *first > mostUnrolled)
    return b.loop(begin, end, state, body);
  Nums current(state);
  for (int64_t term = *first; term < *last; ++term)
    current = body(b.integer(term), current);
  return current;
}

} // namespace

Nums TileStep::runPlainly() const {
  Nums next;
  for (auto [number, sum] : llvm::enumerate(sums))
    next.push_back(core.step(sum, begin, end, [&, number = number](Num term) {
      auto [rows, columns] = read(term, 0);
      return std::array{rows[number / columns.size()],
                        columns[number % columns.size()]};
    }));
  return next;
}

/// Both halves of a word hold the exponent, so one vector of i16 covers two
/// vectors of columns.
Nums TileStep::largestInPairs() const {
  Emitter &b = emitter();
  Nums none(sums.size() / 2, b.integer(0, 16).splat(2 * lanes()));
  return foldTerms(begin, end, none, [&](Num term, ArrayRef<Num> state) {
    auto [rows, columns] = read(term, 1);
    Nums both, next;
    for (size_t i = 0; i < columns.size(); i += 2)
      both.push_back(
          ((columns[i].bits() & 0xFFFF) | (columns[i + 1].bits() & ~0xFFFF))
              .asLanesOf(16));
    for (Num row : rows)
      for (Num column : both)
        next.push_back(apply<arith::MaxUIOp>(
            state[next.size()],
            row.splat(lanes()).bits().asLanesOf(16) + column));
    return next;
  });
}

Nums TileStep::unpair(ArrayRef<Num> pairs) {
  Nums largest;
  for (Num pair : pairs)
    largest.append({pair.asLanesOf(32) & 0xFFFF, pair.asLanesOf(32) >> 16});
  return largest;
}

Nums TileStep::addProducts(ArrayRef<Num> start, Num first, Num last,
                           ArrayRef<Num> scales) const {
  return foldTerms(first, last, start, [&](Num term, ArrayRef<Num> state) {
    auto [rows, columns] = read(term, 0);
    Nums next;
    for (Num row : rows)
      for (Num column : columns)
        next.push_back(state[next.size()] +
                       cut(row * column, scales[next.size()]));
    return next;
  });
}

Num TileStep::cut(Num x, Num scale) const {
  return (x * scale).cast<arith::FPToSIOp>(emitter().getI32Type());
}

Nums TileStep::runEachPlainly() const {
  int terms = core.unit.terms;
  return emitter().loop(
      emitter().integer(0), (end - begin + (terms - 1)) / terms, sums,
      [&](Num step, ArrayRef<Num> state) {
        Num first = begin + step * terms;
        return TileStep{core, state, first, min(first + terms, end), read}
            .runPlainly();
      });
}

} // namespace rp
