// The helpers that all dots of integer codes in a module share.

#include "CodeTile.h"

#include "../Helpers.h"
#include "rp/Codegen/Elements/Products.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

using Method = CodeTile::Method;

/// Adds one step to `sum`, which is in i16s for `bytePairs`, and may be null.
Num addStep(const CodeTile &tile, Num sum, Num row, Num columns) {
  auto bits = static_cast<unsigned>(tile.factorBits());
  Num left = row.asLanesOf(bits), right = columns.asLanesOf(bits);
  bool isWide = tile.lanes == 16;
  if (tile.method == Method::bytes)
    return callIntrinsic(
        isWide ? "llvm.x86.avx512.vpdpbusd.512"
               : "llvm.x86.avx512.vpdpbusd.256",
        row.value().getType(),
        {sum ? sum : row.like(0).splat(tile.lanes), right, left});
  Num products =
      tile.method == Method::halves
          ? addPairsOfProducts(left, right)
          : callIntrinsic(
                isWide ? "llvm.x86.avx512.pmaddubs.w.512"
                       : "llvm.x86.avx2.pmadd.ub.sw",
                VectorType::get(2 * tile.lanes, row.emitter().getI16Type()),
                {right, left});
  return sum ? sum + products : products;
}

/// Adds up pairs of i16s, and leaves i32s as they are.
Num widen(Num sums) {
  return sums.width() == 32
             ? sums
             : addPairsOfProducts(sums, sums.like(1).splat(sums.lanes()));
}

/// Each of `sums` is one column's vector, with `count` runs of lanes. Returns a
/// vector for each run, with the total of that run for each column.
Nums addRuns(Nums sums, size_t count) {
  Emitter &b = sums.front().emitter();
  auto alternateLanes = [&](ArrayRef<Num> all, int64_t first) {
    Nums picked;
    for (; !all.empty(); all = all.drop_front(2))
      picked.push_back(
          keepShuffle(b.concatenate(all.take_front(2))
                          .shuffle(everyOther(all[0].lanes(), first))));
    return picked;
  };
  while (sums.size() > count) {
    Nums odd = alternateLanes(sums, 1);
    sums = alternateLanes(sums, 0);
    for (auto [sum, other] : llvm::zip(sums, odd))
      sum = sum + other;
  }
  for (size_t apart = 1; apart < count; apart *= 2) {
    Nums odd = alternateLanes(sums, 1);
    sums = alternateLanes(sums, 0);
    sums.append(odd);
  }
  return sums;
}

/// One span of one tile, whose vectors are in row-major order.
struct SpanOfTile {
  Num ofRow(int64_t row, const Index &word) const {
    return loadLanes(b, buffers.records,
                     record + row * tile.recordWords() + word);
  }
  Index placeOf(const Index &line, int64_t vector) const {
    return line * tile.columns() + vector * tile.lanes +
           Index::lanes(tile.lanes);
  }

  Nums start() const {
    Nums sums;
    for (int64_t row = 0; row < rows; ++row) {
      Num first = ofRow(row, span + tile.firstStart()).splat(tile.lanes);
      for (int64_t vector = 0; vector < tile.vectors; ++vector)
        sums.push_back(tile.hasZeroPoints
                           ? first * loadLanes(b, buffers.zeroPoints,
                                               placeOf(inDepth, vector))
                           : first);
    }
    return sums;
  }

  Nums addSteps(const Index &first, ArrayRef<Num> before) const {
    // One row has too few sums to hide their latency, unless each group of
    // steps starts anew.
    bool areNarrow = tile.method == Method::bytePairs,
         startsAnew = areNarrow ||
                      (rows == 1 && tile.stepsPerSpan() > tile.stepsTogether);
    Nums sums = startsAnew ? Nums(before.size()) : Nums(before);
    for (int64_t step = 0; step < tile.stepsTogether; ++step) {
      Nums right;
      for (int64_t vector = 0; vector < tile.vectors; ++vector)
        right.push_back(
            loadLanes(b, buffers.factors, placeOf(first + step, vector)));
      for (int64_t row = 0; row < rows; ++row) {
        Num left = ofRow(row, first + step).splat(tile.lanes);
        for (auto [vector, factors] : llvm::enumerate(right)) {
          Num &sum = sums[row * tile.vectors + vector];
          sum = addStep(tile, sum, left, factors);
        }
      }
    }
    if (startsAnew)
      for (auto [sum, wide] : llvm::zip(sums, before))
        sum = wide + widen(sum);
    return sums;
  }

  void addToTotals(ArrayRef<Num> sums) const {
    Nums scales;
    for (int64_t vector = 0; tile.scales && vector < tile.vectors; ++vector)
      scales.push_back(
          loadLanes(b, buffers.scales, placeOf(inDepth, vector)).asFloat());
    for (int64_t row = 0; row < rows; ++row) {
      Num scale = ofRow(row, span + tile.firstScale()).asFloat();
      for (int64_t vector = 0; vector < tile.vectors; ++vector) {
        Index place = placeOf(firstRow + row, vector);
        Num sum = sums[row * tile.vectors + vector],
            total = loadLanes(b, buffers.totals, place);
        if (tile.scales)
          sum = scaleSum(sum, scale, scales[vector], tile.areDoubled);
        storeLanes(buffers.totals, place,
                   tile.scales ? (total.asFloat() + sum).bits() : total + sum);
      }
    }
  }

  void emit() const {
    addToTotals(b.loop(
        b.integer(0), b.integer(tile.stepsPerSpan() / tile.stepsTogether),
        start(), [&](Num group, ArrayRef<Num> sums) {
          return addSteps(span * tile.stepsPerSpan() +
                              anywhere(group) * tile.stepsTogether,
                          sums);
        }));
  }

  /// For one row: the sums of a vector's columns, for this span and any others
  /// in its vector of codes. `wordsOf` takes the number of a column, and of a
  /// vector in the span.
  Nums sumAlongDepth(function_ref<Num(int64_t, Num)> wordsOf) const {
    int64_t phases = tile.phases(), steps = phases * tile.lanes;
    auto addVectors = [&](Num number, ArrayRef<Num> before) {
      Nums left, after;
      for (int64_t phase = 0; phase < phases; ++phase)
        left.push_back(
            ofRow(0, span * tile.stepsPerSpan() + anywhere(number) * steps +
                         Index::lanes(steps))
                .shuffle(llvm::map_to_vector(
                    llvm::seq(tile.lanes),
                    [&](int64_t lane) { return lane * phases + phase; })));
      for (auto [column, wide] : llvm::enumerate(before)) {
        Num sum = tile.method == Method::bytePairs ? Num() : wide;
        for (auto [row, factors] : llvm::zip(
                 left,
                 tile.unpack(wordsOf(static_cast<int64_t>(column), number))))
          sum = addStep(tile, sum, row, factors);
        after.push_back(tile.method == Method::bytePairs ? wide + widen(sum)
                                                         : sum);
      }
      return after;
    };
    return addRuns(
        b.loop(b.integer(0),
               b.integer(llvm::divideCeilSigned(tile.stepsPerSpan(), steps)),
               Nums(tile.lanes, b.integer(0, 32).splat(tile.lanes)),
               addVectors),
        tile.spansInVector());
  }

  Emitter &b;
  const CodeTile &tile;
  const CodeBuffers &buffers;
  int64_t rows;
  Index firstRow, record;
  /// The span's number within its chunk, and within the whole depth.
  Index span, inDepth;
};

std::string nameOfSums(const CodeTile &tile) {
  return llvm::formatv(
      "{0}_{1}x{2}_{3}x{4}_{5}_{6}{7}{8}", static_cast<int>(tile.method),
      tile.rows, tile.columns(), tile.spans, tile.span, tile.stepsTogether,
      tile.scales ? "scaled" : "plain", tile.hasZeroPoints ? "_shifted" : "",
      tile.areDoubled ? "_doubled" : "");
}

} // namespace

std::string CodeTile::nameOfUnpacking() const {
  return llvm::formatv("{0}{1}_bias{2}_to{3}", encoding.isFloat ? "f" : "i",
                       encoding.bits, encoding.bias, factorBits());
}

Nums CodeTile::unpack(Num words) const {
  int64_t mask = (1 << encoding.bits) - 1, bias = encoding.bias;
  // Adding half the range only flips each code's top bit.
  if (!encoding.isFloat && 2 * bias == mask + 1)
    words = words ^
            static_cast<int32_t>(UINT32_MAX / mask * std::exchange(bias, 0));
  Nums steps;
  for (int64_t phase = 0; phase < phases(); ++phase) {
    Num codes = (words >> phase * encoding.bits).asLanesOf(factorBits());
    if (encoding.isFloat)
      codes = doubledCode(codes & mask) + encoding.bias;
    else
      codes = (codes + bias) & mask;
    steps.push_back(codes.asLanesOf(32));
  }
  return steps;
}

void callMultiplyCodes(CpuBackend &backend, const CodeTile &tile,
                       const CodeBuffers &buffers, Num firstRecord, Num rows,
                       Num firstSpan, Num spans) {
  callHelper(
      rows.emitter(), backend, "multiply_codes" + nameOfSums(tile),
      {buffers.records, buffers.factors, buffers.scales, buffers.zeroPoints,
       buffers.totals},
      {firstRecord, rows, firstSpan, spans},
      [&](Emitter &b, ValueRange own, ArrayRef<Num> n) {
        CodeBuffers inner{own[0], own[1], own[2], own[3], own[4]};
        auto multiply = [&](Num first, int64_t count) {
          b.loop(b.integer(0), n[3], [&](Num span) {
            SpanOfTile{b,
                       tile,
                       inner,
                       count,
                       anywhere(first),
                       anywhere(n[0] + first * tile.recordWords()),
                       anywhere(span),
                       anywhere(n[2] + span)}
                .emit();
          });
        };
        Num whole = tile.rows > 1 ? n[1] / tile.rows : b.integer(0);
        b.loop(b.integer(0), whole,
               [&](Num number) { multiply(number * tile.rows, tile.rows); });
        b.loop(whole * tile.rows, n[1], [&](Num row) { multiply(row, 1); });
      });
}

void callMultiplyStored(CpuBackend &backend, const CodeTile &tile,
                        const CodeBuffers &buffers, const StoredColumns &source,
                        Num firstRecord, Num firstSpan, Num spans) {
  int64_t length = 4 * tile.lanes, together = tile.spansInVector(),
          spanBytes = tile.spanBytes();
  auto build = [&](Emitter &b, ValueRange own, ArrayRef<Num> n) {
    CodeBuffers inner{own[0], nullptr, own[1], own[2], own[3]};
    auto spanAt = [&](Num span) {
      return SpanOfTile{
          b, tile,           inner,          1,
          0, anywhere(n[0]), anywhere(span), anywhere(n[1] + span)};
    };
    b.loop(b.integer(0), n[2] / together, [&](Num group) {
      Num span = group * together;
      SmallVector<Nums> ofVectors;
      for (int64_t first = 0; first < tile.columns(); first += tile.lanes)
        ofVectors.push_back(spanAt(span).sumAlongDepth([&](int64_t column,
                                                           Num number) {
          Index next = anywhere(
              n[4] + (span * tile.columns() + first * together) * spanBytes +
              number * (tile.lanes * length));
          if (column * length % cacheLine == 0)
            Buffer{own[4], b.getI8Type()}.prefetch(b, next, column * length);
          if (Type scale = elementOf(own[5]);
              source.scales &&
              column * together * bytesOf(scale) % cacheLine == 0)
            Buffer{own[5], scale}.prefetch(
                b, anywhere(n[6] + span * tile.columns()),
                (first + column) * together);
          return loadLanes(b, own[4],
                           anywhere(n[3] + span * spanBytes + number * length) +
                               source.offsetOf(first + column, n[5]) +
                               Index::lanes(length))
              .asLanesOf(32);
        }));
      for (int64_t later = 0; later < together; ++later) {
        SpanOfTile one = spanAt(span + later);
        Nums sums = one.start();
        for (auto [sum, ofSpans] : llvm::zip(sums, ofVectors))
          sum = sum + ofSpans[later];
        one.addToTotals(sums);
      }
    });
  };
  Emitter &caller = spans.emitter();
  callHelper(caller, backend,
             llvm::formatv("multiply_stored{0}_{1}_{2}", nameOfSums(tile),
                           tile.nameOfUnpacking(), source.name())
                 .str(),
             {buffers.records, buffers.scales, buffers.zeroPoints,
              buffers.totals, source.memory,
              source.scales ? source.scales : source.memory},
             {firstRecord, firstSpan, spans, source.first, source.upcoming,
              orZero(caller, source.end), orZero(caller, source.upcomingScale)},
             build);
}

} // namespace rp
