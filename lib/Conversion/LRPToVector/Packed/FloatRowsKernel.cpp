// A few rows times a matrix of floats that is stored along the depth, as in
// generating a token. Each element of the matrix is used so few times that
// packing it would be most of the work.
//
// Each sum is a chain in the order of its terms, so a vector must hold one term
// of many columns. The kernel reads a square of the matrix along the depth,
// transposes it in registers, and adds it to each row's sums.
//
// The blocks of a sum are separate chains too. So where it can, a square takes
// a few blocks of fewer columns. Its lines are then closer together, and fall
// into more sets of the cache.

#include "../Helpers.h"
#include "PackedPlan.h"

#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// With more rows than this, the packed kernel is faster. It has a way of its
/// own for a narrow operand, but only if that operand's size is static.
constexpr int64_t mostStaticRows = 8, mostSymbolicRows = 20;
/// So many rows' chains are interleaved, to hide a multiply-add's latency.
constexpr int64_t rowsTogether = 4;
/// One instruction loads and repeats this many floats.
constexpr int64_t mostBlocksTogether = 4;

/// The side with the fewer rows. A symbolic side may be short, unless the other
/// is shorter in any case.
int shorterSide(const Kernel &kernel, const Contraction &product) {
  auto sizeOf = [&](int side) {
    return kernel.extent(product.free[side].size()).constant().value_or(32);
  };
  return sizeOf(1) < sizeOf(0);
}

class FloatRowsKernel {
public:
  FloatRowsKernel(Kernel &kernel, Operation *op)
      : kernel(kernel), product(op), rowSide(shorterSide(kernel, product)),
        columnSide(1 - rowSide),
        rows(kernel.extent(product.free[rowSide].size())),
        depth(product.depth.size()), element(product.plan.sumType),
        mostFloatRows(rows.constant() ? mostStaticRows : mostSymbolicRows),
        capacity(rows.constant().value_or(mostFloatRows)) {
    if (isFloat(element))
      side = kernel.backend.target.lanes(bitsOf(element));
    if (side >= 4 && depth % sumBlockLength == 0)
      blocks = std::gcd(depth / sumBlockLength,
                        std::min<int64_t>(side / 2, mostBlocksTogether));
    // A small square is transposed in less time than one chain takes to add it.
    if (capacity == 1 && kernel.backend.target.vectorBits < 512)
      abreast = 2;
  }

  bool isSuitable() const {
    // Two symbolic sides are seldom short, so they are not worth a second
    // kernel.
    bool mayBeFew = rows.staticFactor() <= mostFloatRows &&
                    (rows.constant() ||
                     kernel.extent(product.free[columnSide].size()).constant());
    return isFloat(element) && mayBeFew && !isa<ConvolutionOp>(product.op) &&
           kernel.extent(depth).constant() && depth >= side &&
           product.depth.innermost(columnSide) ==
               std::pair(depth, contiguousStrideOf(
                                    product.op->getOperand(columnSide))) &&
           !product.plan.unit && !product.plan.accumulator &&
           product.planes() == 1 && !product.scaleBlock &&
           product.plan.method != ContractionMethod::panels;
  }

  /// If the rows are symbolic, `otherwise` adds the steps for more of them.
  void emit(function_ref<void()> otherwise) {
    auto areFew = [&](Emitter &b) { return rows.emit(b) <= mostFloatRows; };
    auto areMany = [&](Emitter &b) { return ~areFew(b); };
    llvm::SaveAndRestore<Kernel::Count> only(
        kernel.condition, rows.constant() ? nullptr : Kernel::Count(areFew));
    Blocking columns = cutColumns();
    kernel.addStep(
        [&](Emitter &b) {
          return b.size(product.batch.size()) * columns.count(b);
        },
        [&](Task &task) {
          Num blocks = columns.count(task.b);
          inBatch = Index::below(task.number / blocks, product.batch.size());
          emitTask(task, columns, columns.block(task.number % blocks));
        });
    if (rows.constant())
      return;
    kernel.condition = areMany;
    otherwise();
  }

private:
  /// Cuts the matrix's columns into a block for each task.
  Blocking cutColumns() const {
    constexpr int64_t mostColumns = 1024, usualRows = 4;
    const Contraction::Axis &axis = product.free[columnSide];
    int64_t width = plannedSize(kernel, axis.size()),
            all = width * kernel.extent(product.batch.size()).staticFactor(),
            tasks = kernel.tasksFor(all * depth *
                                    rows.constant().value_or(usualRows) / 2);
    return Blocking::consecutive(
        kernel.extent(axis.size()), kernel.extent(axis.inResult().runLength()),
        std::min(llvm::divideCeilSigned(all, tasks), mostColumns),
        abreast * side);
  }

  void emitTask(Task &task, const Blocking &columns,
                const Blocking::Block &block) {
    Emitter &b = task.b;
    int64_t width = roundUp(columns.capacity(), abreast * side);
    stageRows(task);
    Value totals = task.allocate(element, capacity * width).memref;
    partials = task.allocate(element, abreast * capacity * side).memref;
    int64_t each = abreast * columnsInSquare();
    b.loop(b.integer(0), divideUp(columns.size(block), each), [&](Num square) {
      sumColumns(task, columns.start(block) + square * each, totals,
                 Index::variable(square, width) * each, width);
    });
    forEachRow(b, [&](const Index &row) {
      finishSums(kernel, task, product, inBatch, width, [&](SumsVisitor visit) {
        columns.forEachVector(
            block, side, [&](const Index &column, const Index &local) {
              Index inFree[2];
              inFree[rowSide] = row, inFree[columnSide] = column;
              visit(inFree, local, loadLanes(b, totals, row * width + local));
            });
      });
    });
  }

  void forEachRow(Emitter &b, function_ref<void(const Index &)> body) const {
    b.loop(b.integer(0), rows.emit(b),
           [&](Num row) { body(Index::variable(row, rows - 1)); });
  }

  int64_t columnsInSquare() const { return side / blocks; }

  /// Stores the rows, with the blocks of each group interleaved.
  void stageRows(Task &task) {
    Emitter &b = task.b;
    staged = task.allocate(element, capacity * depth).memref;
    forEachRow(b, [&](const Index &row) {
      forEachVector(
          b, depth / blocks, side,
          [&](const Index &steps) {
            int64_t count = steps.laneCount();
            Nums parts;
            for (int64_t block = 0; block < blocks; ++block)
              parts.push_back(product
                                  .factors(task.values, rowSide, inBatch, row,
                                           termsAt(b, steps, block))
                                  .front()
                                  .splat(count));
            auto order =
                llvm::map_to_vector(llvm::seq(count * blocks), [&](int64_t i) {
                  return i % blocks * count + i / blocks;
                });
            storeLanes(staged,
                       row * depth + steps.first() * blocks +
                           Index::lanes(count * blocks),
                       b.concatenate(parts).shuffle(order));
          },
          blocks == 1 ? 0 : sumBlockLength);
    });
  }

  /// A step adds one term of each block in a group. Returns the terms that
  /// `steps` add to one of those blocks.
  Index termsAt(Emitter &b, const Index &steps, int64_t block) const {
    if (blocks == 1)
      return steps;
    auto [group, within] = steps.divide(b, sumBlockLength);
    return (group * blocks + block) * sumBlockLength + within;
  }

  /// Adds `count` steps, from `first` on, to each row's partial sums. If those
  /// are `held` in registers, it returns them.
  Nums addSquare(Task &task, Num firstColumn, const Index &first, int64_t count,
                 ArrayRef<Num> held) const {
    Emitter &b = task.b;
    Extent width = kernel.extent(product.free[columnSide].size());
    int64_t each = columnsInSquare();
    bool isWhole =
        width.isMultipleOf(abreast * each) &&
        product.free[columnSide].inResult().runLength() % (abreast * each) == 0;
    Nums lines;
    for (int64_t line = 0; line < side; ++line) {
      // Past the last column, any column will do.
      Index column = isWhole ? Index::variable(firstColumn / each,
                                               width.wholeTimes(each) - 1) *
                                       each +
                                   line / blocks
                             : Index::variable(min(firstColumn + line / blocks,
                                                   (width - 1).emit(b)),
                                               width - 1);
      Num terms =
          product
              .factors(task.values, columnSide, inBatch, column,
                       termsAt(b, first + Index::lanes(count), line % blocks))
              .front()
              .splat(count);
      lines.push_back(withZeros(terms, side));
    }
    transposeSquare(b, lines);
    auto repeating = llvm::map_to_vector(
        llvm::seq(side), [&](int64_t lane) { return lane % blocks; });
    auto factorsOf = [&](const Index &row, const Index &step) {
      Num factors = loadLanes(
          b, staged, row * depth + step * blocks + Index::lanes(blocks));
      return blocks == 1 ? factors : factors.shuffle(repeating);
    };
    auto addTo = [&](const Index &row, Nums sums) {
      for (int64_t term = 0; term < count; ++term)
        for (int64_t i = 0; i < std::ssize(sums); ++i)
          sums[i] = fma(factorsOf(row + i, first + term), lines[term], sums[i]);
      return sums;
    };
    if (!held.empty())
      return addTo(0, Nums(held));
    auto addInMemory = [&](Num firstRow, int64_t together) {
      Index row = Index::variable(firstRow, rows - together);
      Nums sums;
      for (int64_t i = 0; i < together; ++i)
        sums.push_back(loadLanes(b, partials, placeOfPartials(row + i)));
      storePartials(row, addTo(row, sums));
    };
    Num groups = rows.emit(b) / rowsTogether;
    b.loop(b.integer(0), groups,
           [&](Num group) { addInMemory(group * rowsTogether, rowsTogether); });
    b.loop(groups * rowsTogether, rows.emit(b),
           [&](Num row) { addInMemory(row, 1); });
    return {};
  }

  Index placeOfPartials(const Index &row) const {
    return row * side + Index::lanes(side);
  }

  void storePartials(Index row, ArrayRef<Num> sums) const {
    for (Num sum : sums) {
      storeLanes(partials, placeOfPartials(row), sum);
      row += 1;
    }
  }

  /// Adds a row's partial sums to its totals at `place`, block by block.
  void addToTotals(Num sums, Num isFirst, Value totals,
                   const Index &place) const {
    Emitter &b = sums.emitter();
    auto ofBlock = [&](int64_t block) {
      return sums.shuffle(everyNth(blocks, columnsInSquare(), block));
    };
    Num total = b.choose(
        isFirst, [&] { return ofBlock(0); },
        [&] { return loadLanes(b, totals, place) + ofBlock(0); });
    for (int64_t block = 1; block < blocks; ++block)
      total = total + ofBlock(block);
    storeLanes(totals, place, total);
  }

  /// Stores the sums of the columns of `abreast` squares in `totals`.
  void sumColumns(Task &task, Num firstColumn, Value totals, const Index &first,
                  int64_t stride) const {
    Emitter &b = task.b;
    // The hardware's prefetcher loses track of so many short lines.
    llvm::SaveAndRestore cached(task.values.cacheBytes, int64_t{0});
    llvm::SaveAndRestore<std::optional<int64_t>> ahead(
        task.values.prefetchDistance,
        abreast * columnsInSquare() * depth *
            packedBitsOf(product.op->getOperand(columnSide)) / 8);
    int64_t steps = depth / blocks, squares = steps / side,
            each = sumBlockLength / side,
            groups = llvm::divideCeilSigned(steps, sumBlockLength);
    Num zero = zeroElement(b, element).value.splat(side);
    // With so few rows, a trip through memory would lengthen the chains.
    Nums zeros(capacity <= rowsTogether ? abreast * capacity : 0, zero);
    auto addSquares = [&](const Index &step, int64_t count,
                          ArrayRef<Num> held) {
      Nums after;
      for (int64_t i = 0; i < abreast; ++i)
        after.append(addSquare(task, firstColumn + i * columnsInSquare(), step,
                               count,
                               held.drop_front(i).drop_back(abreast - 1 - i)));
      return after;
    };
    b.loop(groups, [&](Num group) {
      if (zeros.empty())
        forEachRow(b, [&](const Index &row) { storePartials(row, zero); });
      Nums held = b.loop(
          b.integer(0), min(squares - group * each, b.integer(each)), zeros,
          [&](Num square, ArrayRef<Num> before) {
            return addSquares(
                blocks == 1
                    ? Index::variable(group * each + square, squares - 1) * side
                    : Index::variable(group, groups - 1) * sumBlockLength +
                          Index::variable(square, each - 1) * side,
                side, before);
          });
      if (steps % side != 0)
        held = b.branch(
            group == groups - 1,
            [&] { return addSquares(squares * side, steps % side, held); },
            [&] { return held; });
      storePartials(0, held);
      forEachRow(b, [&](const Index &row) {
        for (int64_t i = 0; i < abreast; ++i)
          addToTotals(loadLanes(b, partials, placeOfPartials(row + i)),
                      group == 0, totals,
                      row * stride + first + i * columnsInSquare() +
                          Index::lanes(columnsInSquare()));
      });
    });
  }

  Kernel &kernel;
  Contraction product;
  int rowSide, columnSide;
  Extent rows;
  int64_t depth;
  Type element;
  /// The side of a square, and the most rows that there can be.
  int64_t side = 0, mostFloatRows, capacity;
  /// How many blocks of each column a square takes.
  int64_t blocks = 1;
  /// How many squares of neighbouring columns take turns. It is 1 unless there
  /// is a single row.
  int64_t abreast = 1;
  /// These belong to the task that is being emitted.
  Index inBatch;
  Value staged, partials;
};

} // namespace

void emitFloatRowsKernel(Kernel &kernel, Operation *contraction,
                         function_ref<void()> otherwise) {
  FloatRowsKernel few(kernel, contraction);
  if (few.isSuitable())
    few.emit(otherwise);
  else
    otherwise();
}

} // namespace rp
