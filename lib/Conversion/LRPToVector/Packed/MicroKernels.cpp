// The microkernels that all packed contractions of a module share.

#include "MicroKernels.h"

#include "../Helpers.h"
#include "UnitSteps.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

struct MultiplyArguments {
  Value packedA, packedB, sums;
  Num firstB, panelStride, stepStride, sumStride, rows, columns;
  Chain chain;
  PackedScales scales;
};

/// Adds a block's sums, times their scales, to the totals at `places`. The
/// totals are f32, even in a buffer of integers.
void addScaled(const Tile &tile, const MultiplyArguments &x, Num firstRow,
               Num firstColumn, Num block, ArrayRef<Num> sums,
               ArrayRef<Index> places) {
  Emitter &b = block.emitter();
  for (int64_t vector = 0; vector < tile.vectors; ++vector) {
    Num ofColumns =
        loadLanes(b, x.scales.ofB,
                  anywhere(block * x.sumStride + firstColumn) +
                      vector * tile.lanes + Index::lanes(tile.lanes));
    for (int64_t row = 0; row < tile.rows; ++row) {
      Num ofRow = loadLanes(b, x.scales.ofA,
                            anywhere(firstRow * Tile::mostBlocks + block) +
                                row * Tile::mostBlocks);
      int64_t number = row * tile.vectors + vector;
      Num total = loadLanes(b, x.sums, places[number]).asFloat();
      total = total + scaleSum(sums[number], ofRow, ofColumns, tile.areDoubled);
      storeLanes(x.sums, places[number],
                 isFloat(tile.element) ? total : total.bits());
    }
  }
}

/// One tile of sums, over the whole depth.
void emitTile(Emitter &b, const Tile &tile, const MultiplyArguments &x,
              Num firstRow, Num panel) {
  Index firstA = anywhere(firstRow * tile.rowStride() + x.chain.begin);
  Num firstB = x.firstB + panel * x.panelStride + x.chain.begin * x.stepStride,
      firstColumn = panel * tile.columns(),
      firstSum = firstRow * x.sumStride + firstColumn;
  auto placesFrom = [&](Num offset) {
    SmallVector<Index> places;
    for (int64_t row = 0; row < tile.rows; ++row) {
      Index first = anywhere(offset + firstSum + x.sumStride * row);
      for (int64_t vector = 0; vector < tile.vectors; ++vector)
        places.push_back(first + vector * tile.lanes +
                         Index::lanes(tile.lanes));
    }
    return places;
  };

  auto readColumns = [&](Num step, int64_t ahead, int64_t plane) {
    Index stepB =
        anywhere(firstB + step * x.stepStride) + anywhere(x.stepStride * ahead);
    Nums right;
    for (int64_t vector = 0; vector < tile.vectors; ++vector)
      right.push_back(
          loadLanes(b, x.packedB,
                    stepB + (plane * tile.vectors + vector) * tile.lanes +
                        Index::lanes(tile.lanes)));
    return right;
  };
  auto readRow = [&](Num step, int64_t ahead, int64_t plane, int64_t row) {
    return loadLanes(
        b, x.packedA,
        firstA + anywhere(step) +
            (ahead + row * tile.rowStride() + plane * tile.planeStride()));
  };
  auto readTerm = [&](Num step, int64_t plane) {
    TileTerm term{{}, readColumns(step, 0, plane)};
    for (int64_t row = 0; row < tile.rows; ++row)
      term.rows.push_back(readRow(step, 0, plane, row));
    return term;
  };

  auto addStep = [&](Num step, int64_t ahead, MutableArrayRef<Num> sums) {
    for (int64_t plane = 0; plane < tile.planes; ++plane) {
      Nums right = readColumns(step, ahead, plane);
      for (int64_t row = 0; row < tile.rows; ++row) {
        Num left = readRow(step, ahead, plane, row).splat(tile.lanes);
        for (auto [vector, factor] : llvm::enumerate(right)) {
          Num &sum = sums[row * tile.vectors + vector];
          sum = tile.add(sum, left, factor);
        }
      }
    }
  };
  auto addSteps = [&](Num begin, Num end, int64_t together,
                      ArrayRef<Num> sums) {
    return b.loop(begin / together, end / together, sums,
                  [&](Num group, ArrayRef<Num> current) {
                    Nums next(current);
                    for (int64_t ahead = 0; ahead < together; ++ahead)
                      addStep(group * together, ahead, next);
                    return next;
                  });
  };

  constexpr int64_t together = 4;
  Num depth = x.chain.end - x.chain.begin;
  if (tile.scaleBlock) {
    SmallVector<Index> places = placesFrom(x.chain.target);
    Nums zeros(places.size(),
               zeroElement(b, tile.element).value.splat(tile.lanes));
    b.when(~x.chain.adds, [&] {
      for (const Index &place : places)
        storeLanes(x.sums, place, zeros.front());
    });
    return b.loop(
        b.integer(0), (depth + (tile.scaleBlock - 1)) / tile.scaleBlock,
        [&](Num block) {
          Num begin = block * tile.scaleBlock,
              end = min(begin + tile.scaleBlock, depth);
          Nums sums = addSteps(begin, end, together, zeros);
          if (tile.hasShortBlock)
            sums = addSteps(end & -together, end, 1, sums);
          addScaled(tile, x, firstRow, firstColumn, block, sums, places);
        });
  }
  runChain(tile, x.chain, x.sums, placesFrom, [&](Nums sums) {
    Num unrolled = b.integer(0);
    if (tile.planes == 1 && !tile.accumulator) {
      unrolled = depth & -together;
      sums = addSteps(b.integer(0), unrolled, together, sums);
    }
    return tile.core ? addInUnit(*tile.core, sums, depth, readTerm)
                     : addSteps(unrolled, depth, 1, sums);
  });
}

} // namespace

Num Tile::add(Num sum, Num a, Num b) const {
  if (!hasPairs)
    return addProduct(sum, a, b, accumulator);
  Num left = a.asLanesOf(16);
  return sum + addPairsOfProducts(left, b.asLanesOf(16));
}

void runChain(const Tile &tile, const Chain &chain, Value sums,
              function_ref<SmallVector<Index>(Num)> placesFrom,
              function_ref<Nums(Nums)> addSteps) {
  Emitter &b = chain.begin.emitter();
  SmallVector<Index> targets = placesFrom(chain.target);
  auto load = [&](ArrayRef<Index> places) {
    return llvm::map_to_vector<4>(
        places, [&](const Index &place) { return loadLanes(b, sums, place); });
  };
  Nums values = addSteps(b.branch(
      chain.resumes, [&] { return load(placesFrom(chain.source)); },
      [&] {
        return llvm::map_to_vector<4>(targets, [&](const Index &place) {
          return zeroElement(b, tile.element).value.splat(place.laneCount());
        });
      }));
  if (!tile.accumulator)
    values = b.branch(
        chain.adds,
        [&] {
          Nums totals = load(placesFrom(chain.target));
          for (auto [total, value] : llvm::zip(totals, values))
            total = total + value;
          return totals;
        },
        [&] { return values; });
  for (auto [place, value] : llvm::zip(placesFrom(chain.target), values))
    storeLanes(sums, place, value);
}

void callHostMultiply(Task &task, CpuBackend &backend, const Tile &tile,
                      Value packedA, Value packedB, Num firstB,
                      PanelLayout layout, Value sums, int64_t sumStride,
                      Num rows, Num columns, const Chain &chain,
                      ArrayRef<UpcomingLines> upcoming) {
  Emitter &b = task.b;
  constexpr int64_t bytes = sizeof(float);
  auto at = [&](Value buffer, Num offset) {
    return addressOf(b, buffer) + offset * bytes;
  };
  // The fields of a `PackedProduct`, in order.
  Nums fields{at(packedA, chain.begin),
              at(packedB, firstB + chain.begin * layout.step),
              b.integer(tile.rowStride()),
              b.integer(layout.panel),
              b.integer(layout.step),
              select(chain.resumes, at(sums, chain.source), b.integer(0)),
              at(sums, chain.target),
              b.integer(sumStride * bytes),
              rows,
              columns,
              chain.end - chain.begin,
              chain.adds.resize(64)};
  for (const UpcomingLines &part : upcoming)
    fields.append({part.first, part.lines, part.stride, part.length});
  fields.resize(sizeof(PackedProduct) / sizeof(int64_t), b.integer(0));
  Value product = task.allocate(b.getI64Type(), std::ssize(fields)).memref;
  for (auto [number, field] : llvm::enumerate(fields))
    storeLanes(product, static_cast<int64_t>(number), field);
  func::CallOp::create(
      b,
      backend.getHostFunction(tile.hasBf16Pairs()    ? multiplyPairsName
                              : tile.element.isF32() ? multiplyFloatsName
                                                     : multiplyIntegersName,
                              1),
      addressOf(b, product).value());
}

void callMultiply(Emitter &caller, CpuBackend &backend, const Tile &tile,
                  Value packedA, Value packedB, Num firstB, PanelLayout layout,
                  Value sums, int64_t sumStride, Num rows, Num columns,
                  const Chain &chain, PackedScales scales) {
  std::string name = llvm::formatv(
      "multiply_{0}_{1}x{2}x{3}{4}", tile.element, tile.rows, tile.columns(),
      tile.planes, tile.accumulator ? "_" + tile.accumulator->str() : "");
  if (const std::optional<UnitSum> &core = tile.core)
    name += llvm::formatv(
        "_unit_{0}_{1}_{2}_{3}_{4}_{5}_{6}_{7}",
        static_cast<int>(core->unit.method), -core->unit.leastAlignment,
        core->unit.terms, core->unit.fraction, core->unit.mantissa,
        -core->leastExponents[0], -core->leastExponents[1], core->productBits);
  SmallVector<Value> buffers{packedA, packedB, sums};
  if (tile.hasPairs)
    name += "_pairs";
  if (tile.scaleBlock) {
    name += llvm::formatv("_scaled_{0}{1}{2}", tile.scaleBlock,
                          tile.hasShortBlock ? "_short" : "",
                          tile.areDoubled ? "_doubled" : "");
    buffers.append({scales.ofA, scales.ofB});
  }
  // The usual step is a constant, which saves address arithmetic in the inner
  // loop.
  bool isDense = layout.step == tile.planes * tile.columns();
  callHelper(caller, backend, isDense ? name : name + "_strided", buffers,
             {caller.integer(layout.panel), caller.integer(layout.step),
              caller.integer(sumStride), rows, columns, chain.begin, chain.end,
              chain.resumes, chain.source, chain.adds, chain.target, firstB},
             [&](Emitter &b, ValueRange own, ArrayRef<Num> n) {
               MultiplyArguments x{own[0],
                                   own[1],
                                   own[2],
                                   n[11],
                                   n[0],
                                   isDense ? b.integer(layout.step) : n[1],
                                   n[2],
                                   n[3],
                                   n[4],
                                   {n[5], n[6], n[7], n[8], n[9], n[10]},
                                   tile.scaleBlock
                                       ? PackedScales{own[3], own[4]}
                                       : PackedScales()};
               Num panels = (x.columns + (tile.columns() - 1)) / tile.columns();
               Num rowTiles = (x.rows + (tile.rows - 1)) / tile.rows;
               b.loop(b.integer(0), panels, [&](Num panel) {
                 b.loop(b.integer(0), rowTiles, [&](Num rowTile) {
                   emitTile(b, tile, x, rowTile * tile.rows, panel);
                 });
               });
             });
}

} // namespace rp
