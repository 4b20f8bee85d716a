// The evaluator's rules for reductions.

#include "rp/Codegen/Evaluation/Evaluator.h"

#include "rp/Dialect/RP/Order.h"

using namespace mlir;

namespace rp {
namespace {
constexpr int64_t shortRowsTogether = 8, longestShortRow = 128;

Num flipNegatives(Num bits) {
  return bits ^ (apply<arith::ShRSIOp>(
                     bits, bits.like(static_cast<int>(bits.width()) - 1)) >>
                 1);
}

/// The offset that wraps the NaNs of one sign around to those of the other.
int64_t turnOf(Num x, bool nansAbove) {
  int64_t nans = (int64_t{1} << (x.width() == 32 ? 23 : 52)) - 1;
  return nansAbove ? -nans : nans;
}

/// Maps floats to signed integers in the same order, with -0 below +0 and all
/// NaNs at one end.
Num toRank(Num x, bool nansAbove) {
  return flipNegatives(x.bits()) + turnOf(x, nansAbove);
}

Num fromRank(Num rank, bool nansAbove) {
  return flipNegatives(rank - turnOf(rank, nansAbove)).asFloat();
}

/// A chain of `count` terms in the order of docs/semantics.md: `sumGroup` terms
/// from left to right, and then the totals of such groups in the same way.
struct Groups {
  /// Combines the terms from the first position to the second into `identity`.
  using Leaf = function_ref<Num(Num, Num)>;

  Num fold(Leaf leaf) const {
    int64_t span = 1;
    while (span * sumGroup < most)
      span *= sumGroup;
    return foldFrom(count.like(0), span, leaf);
  }

  Num foldFrom(Num first, int64_t span, Leaf leaf) const {
    Num end = first.constant() == 0 && most <= span * sumGroup
                  ? count
                  : min(count, first + span * sumGroup);
    if (span == 1)
      return leaf(first, end);
    return first.emitter().loop(
        first / span, (end + (span - 1)) / span, identity,
        [&](Num group, ArrayRef<Num> total) {
          return Nums{
              combine(total[0], foldFrom(group * span, span / sumGroup, leaf))};
        })[0];
  }

  Num count;
  /// An upper bound of `count`, or 1 if the order does not matter.
  int64_t most;
  Num identity;
  function_ref<Num(Num, Num)> combine;
};

/// `Groups::most` for one of the `chains` that share the terms of a result.
int64_t mostTermsOf(ReduceOp op, const Extent &terms, int64_t chains) {
  return !isRoundedSum(op) ? 1
                           : llvm::divideCeilSigned(
                                 terms.constant().value_or(
                                     terms.staticFactor() * mostSymbolicTerms),
                                 chains);
}
} // namespace

/// Integer reductions are exact in any order. The scales of block formats are
/// found by such reductions of short rows, where the final horizontal steps
/// would take most of the time if each row were reduced alone.
int64_t rowsReducedTogether(ReduceOp op) {
  int64_t length = countOf(op.getOperand(0)) / countOf(op.getResult(0));
  return getRunningType(op).isInteger(32) && length <= longestShortRow &&
                 length % shortRowsTogether == 0
             ? shortRowsTogether
             : 1;
}

Elements Evaluator::initialValues(Operation *op, int64_t lanes) {
  return llvm::map_to_vector<2>(
      op->getOperands().take_back(op->getNumResults()),
      [&](Value init) { return at(init, 0).splat(lanes); });
}

Elements Evaluator::combine(Operation *op, ArrayRef<Element> arguments,
                            const Index &step) {
  if (!runsInF32(op))
    return apply(op->getRegion(0), arguments, step);
  Num x = arguments[0].value, y = arguments[1].value;
  return {isa<AddOp>(getSoleCombiner(op->getRegion(0))) ? x + y : x * y};
}

Elements Evaluator::combineNext(Operation *op, ArrayRef<Element> running,
                                const Index &index) {
  Elements arguments(running);
  for (Value input : op->getOperands().take_front(op->getNumResults()))
    arguments.push_back(at(input, index));
  return combine(op, arguments, index);
}

Elements Evaluator::finish(Operation *op, ArrayRef<Element> running) {
  if (!runsInF32(op))
    return Elements(running);
  return {emitConversion(running[0].value,
                         cast<FloatType>(elementOf(op->getResult(0))))};
}

Num Evaluator::ignoresPadding(ReduceWindowOp op) {
  Elements inits = initialValues(op, 1), twice(inits);
  llvm::append_range(twice, inits);
  Nums before = flatten(inits), after = flatten(combine(op, twice, 0));
  Num same = b.boolean(true);
  for (auto [x, y] : llvm::zip_equal(before, after))
    same = same & (x.isFloat() ? x.bits() == y.bits() : x == y);
  return same;
}

Elements Evaluator::compute(ReduceOp op, const Index &index) {
  bool rounds = isRoundedSum(op), isRow = isRowReduction(op);
  Type type = getRunningType(op);
  int64_t lanes = isRow && index.isUniform() ? rowLanes(type) : 1;
  Num total;
  if (isRow && index.laneCount() > 1 &&
      index.laneCount() == rowsReducedTogether(op) && index.stride() == 1)
    total = reduceShortRows(op, index.first());
  else if (lanes > 1)
    total = reduceAlongRow(op, index,
                           rounds ? countPartials(op)
                                  : std::min(lanes, countPartials(op)));
  else if (!rounds || countOf(op.getOperand(0)) == 0)
    return reduceInOrder(op, index);
  else
    total = reducesLastDims(op) ? reduceAcrossRows(op, index)
                                : reduceColumns(op, index);
  return finish(op, combine(op, {at(op.getInitValues().front(), 0), total}, 0));
}

Element Evaluator::reduceTogether(ReduceOp op, const Index &row,
                                  const Team &team) {
  Num total = reduceAlongRow(op, row, countPartials(op) / team.size, team);
  return finish(op,
                combine(op, {at(op.getInitValues().front(), 0), total}, 0))[0];
}

/// Each lane of each member holds one partial result.
Num Evaluator::reduceAlongRow(ReduceOp op, const Index &row, int64_t lanes,
                              const Team &team) {
  Value input = op.getInputs().front();
  Type type = getRunningType(op);
  Extent length = extent(countOf(input) / countOf(op.getResult(0)));
  Num identity = constantElement(b, getReorderableIdentity(op), type).value;
  // A float maximum takes several dependent instructions and an integer maximum
  // takes one, so floats are compared as integers.
  Operation *combiner = getSoleCombiner(op.getBody());
  bool isMaximum = isa<MaximumOp>(combiner),
       inRanks = isFloat(type) && (isMaximum || isa<MinimumOp>(combiner));
  auto combine = [&](Num x, Num y) {
    if (inRanks)
      return isMaximum ? max(x, y) : min(x, y);
    return this->combine(op, {x, y}, 0).front().value;
  };
  auto read = [&](const Index &first, int64_t count) {
    Num x = at(input, row * length + first + Index::lanes(count))
                .value.splat(count);
    return inRanks ? toRank(x, isMaximum) : x;
  };
  if (inRanks)
    identity = toRank(identity, isMaximum);

  int64_t partials = lanes * team.size;
  Num whole = length.emit(b) / partials, done = whole * partials;
  auto addTail = [&](Num running) {
    if (!length.constant())
      return foldOverRest(
          done, length.emit(b), lanes, running,
          [&](Num first, int64_t count, ArrayRef<Num> state) {
            Dims repeated = sequence(lanes);
            for (int64_t &lane : repeated)
              lane %= count;
            Num x = read(Index::variable(first, length - count), count),
                isOwn =
                    (b.iota(lanes, 32) & -count) == (first - done).resize(32);
            return Nums{combine(
                state[0],
                select(isOwn, count > 1 ? x.shuffle(repeated) : x, identity))};
          })[0];
    int64_t start = *done.constant(), tail = *length.constant() - start;
    if (team.size == 1)
      return combine(running, b.concatenate({read(start, tail),
                                             identity.splat(lanes - tail)}));
    Num member = team.member.emit(b);
    return combine(
        running,
        b.choose(
            member < tail,
            [&] { return read(Index::variable(member, tail - 1) + start, 1); },
            [&] { return identity; }));
  };
  auto stepAt = [&](Num step) {
    if (length.constant() || length.isMultipleOf(partials))
      return Index::variable(step, length.divideDown(partials) - 1) * partials;
    return Index::variable(step * partials, length - partials);
  };
  Groups groups{(length.emit(b) + (partials - 1)) / partials,
                mostTermsOf(op, length, partials), identity.splat(lanes),
                combine};
  Num running = groups.fold([&](Num first, Num end) {
    Num sum = b.loop(
        first, min(end, whole), groups.identity,
        [&](Num step, ArrayRef<Num> state) {
          return Nums{combine(state[0],
                              read(stepAt(step) + team.member * lanes, lanes))};
        })[0];
    if (length.isMultipleOf(partials))
      return sum;
    return b.choose(
        end > whole, [&] { return addTail(sum); }, [&] { return sum; });
  });
  for (int64_t half = team.size / 2; half > 0; half /= 2)
    running = combine(running, team.fromAhead(running, half));
  for (int64_t half = lanes / 2; half > 0; half /= 2)
    running = combine(running.slice(0, half), running.slice(half, half));
  return inRanks ? fromRank(running, isMaximum) : running;
}

/// Reduces each row to a vector, and then combines pairs of vectors until one
/// lane is left for each row. The first two shuffles stay within vector halves.
Num Evaluator::reduceShortRows(ReduceOp op, const Index &firstRow) {
  constexpr int64_t lanes = shortRowsTogether;
  Value input = op.getInputs().front();
  int64_t length = countOf(input) / countOf(op.getResult(0));
  auto combine = [&](Num x, Num y) {
    return this->combine(op, {x, y}, 0).front().value;
  };
  auto read = [&](int64_t row, const Index &step) {
    return at(input,
              (firstRow + row) * length + step * lanes + Index::lanes(lanes))
        .value.splat(lanes);
  };
  Elements first;
  for (int64_t row = 0; row < lanes; ++row)
    first.push_back(read(row, 0));
  Nums rows = flatten(foldOver(
      b, length / lanes - 1, first,
      [&](ArrayRef<Index> step, ArrayRef<Element> state) {
        Elements next;
        for (int64_t row = 0; row < lanes; ++row)
          next.push_back(combine(state[row].value, read(row, step[0] + 1)));
        return next;
      }));
  while (rows.size() > 1) {
    bool isLast = rows.size() == 2;
    Dims left = isLast ? Dims{0, 1, 2, 3, 8, 9, 10, 11}
                       : Dims{0, 2, 8, 10, 4, 6, 12, 14},
         right = left;
    for (int64_t &position : right)
      position += isLast ? 4 : 1;
    for (size_t i = 0; i < rows.size() / 2; ++i) {
      Num both = b.concatenate({rows[2 * i], rows[2 * i + 1]});
      rows[i] = combine(both.shuffle(left), both.shuffle(right));
    }
    rows.resize(rows.size() / 2);
  }
  return rows.front();
}

/// Combines in the same order as `reduceAlongRow`, but computes one partial
/// result after another. Nesting a two-iteration loop for each bit of a
/// partial's number, the lowest bit outermost, gives the same tree.
Num Evaluator::reduceAcrossRows(ReduceOp op, const Index &rows) {
  Value input = op.getInputs().front();
  int64_t length = countOf(input) / countOf(op.getResult(0)),
          partials = countPartials(op);
  Num identity =
      constantElement(b, getReorderableIdentity(op), getRunningType(op))
          .value.splat(rows.laneCount());
  auto add = [&](Num x, Num y) { return combine(op, {x, y}, 0).front().value; };
  auto read = [&](Num position) {
    return at(input, rows * extent(length) + Index::below(position, length))
        .value;
  };
  auto fold = [&](Num begin, Num end, function_ref<Num(Num)> next) {
    return b.loop(begin, end, identity, [&](Num step, ArrayRef<Num> state) {
      return Nums{add(state[0], next(step))};
    })[0];
  };
  std::function<Num(Num, int64_t)> everyNth = [&](Num first, int64_t stride) {
    // A row too short for a vector is unrolled.
    if (!isRowReduction(op)) {
      if (*first.constant() + stride >= length)
        return read(first);
      Num left = everyNth(first, 2 * stride);
      return add(left, everyNth(first + stride, 2 * stride));
    }
    if (stride < partials)
      return fold(b.integer(0), b.integer(2), [&](Num half) {
        return everyNth(first + half * stride, 2 * stride);
      });
    return Groups{(b.size(length) + (stride - 1) - first) / stride,
                  mostTermsOf(op, extent(length), stride), identity, add}
        .fold([&](Num begin, Num end) {
          return fold(begin, end,
                      [&](Num step) { return read(first + step * stride); });
        });
  };
  return everyNth(b.integer(0), 1);
}

Num Evaluator::reduceColumns(ReduceOp op, const Index &columns) {
  Value input = op.getInputs().front();
  ArrayRef<int64_t> shape = shapeOf(input);
  Dims strides = stridesOf(shape),
       kept = otherDims(std::ssize(shape), op.getDimensions()),
       reduced = otherDims(std::ssize(shape), kept);
  Index first = Strided(pick(shape, kept), pick(strides, kept)).at(b, columns);
  Strided terms(pick(shape, reduced), pick(strides, reduced));
  int64_t length = product(pick(shape, reduced));
  Num identity =
      constantElement(b, getReorderableIdentity(op), getRunningType(op))
          .value.splat(columns.laneCount());
  auto add = [&](Num x, Num y) { return combine(op, {x, y}, 0).front().value; };
  return Groups{b.size(length), mostTermsOf(op, extent(length), 1), identity,
                add}
      .fold([&](Num begin, Num end) {
        return b.loop(begin, end, identity, [&](Num term, ArrayRef<Num> state) {
          Index position = first + terms.at(b, Index::below(term, length));
          return Nums{add(state[0], at(input, position).value)};
        })[0];
      });
}

Elements Evaluator::reduceInOrder(ReduceOp op, const Index &index) {
  ArrayRef<int64_t> shape = shapeOf(op.getInputs().front());
  Dims strides = stridesOf(shape),
       kept = otherDims(std::ssize(shape), op.getDimensions());
  Dims reduced = otherDims(std::ssize(shape), kept);
  Index first = Strided(pick(shape, kept), pick(strides, kept)).at(b, index);
  Elements totals =
      foldOver(b, pick(shape, reduced), initialValues(op, index.laneCount()),
               [&](ArrayRef<Index> coordinates, ArrayRef<Element> state) {
                 Index position = first;
                 for (auto [coordinate, dim] : llvm::zip(coordinates, reduced))
                   position += coordinate * extent(strides[dim]);
                 return combineNext(op, state, position);
               });
  return finish(op, totals);
}

Elements Evaluator::compute(ReduceWindowOp op, const Index &index) {
  Window window = getWindow(op);
  ArrayRef<int64_t> sizes = op.getWindowDimensions();
  Dims dilations;
  Coordinates origin = delinearize(b, index, shapeOf(op.getResult(0)));
  for (auto [coordinate, dim] : llvm::zip(origin, window)) {
    coordinate = coordinate * dim.stride - dim.low;
    dilations.push_back(dim.baseDilation);
  }
  Elements totals = foldOver(
      b, sizes, initialValues(op, index.laneCount()),
      [&](ArrayRef<Index> offsets, ArrayRef<Element> state) {
        Coordinates coordinates = origin;
        for (auto [coordinate, offset, dim] :
             llvm::zip(coordinates, offsets, window))
          coordinate += offset * dim.windowDilation;
        Elements arguments(state);
        for (auto [input, init] : llvm::zip(op.getInputs(), op.getInitValues()))
          arguments.push_back(
              atOrFill(input, coordinates, dilations, at(init, 0)));
        return combine(op, arguments,
                       index * extent(product(sizes)) +
                           linearize(b, offsets, sizes));
      });
  return finish(op, totals);
}

Elements Evaluator::selectBetter(SelectAndScatterOp op, ArrayRef<Element> best,
                                 const Index &index, Num number) {
  Element next = at(op.getOperand(), index);
  Num keeps = apply(op.getSelect(), {best[0], next}, index)[0].value;
  keeps = (best[1].value >= 0) & keeps;
  return {select(keeps, best[0], next), select(keeps, best[1].value, number)};
}

std::pair<Index, Num> placeInWindow(Emitter &b, ArrayRef<WindowDim> window,
                                    ArrayRef<int64_t> shape,
                                    ArrayRef<Index> place,
                                    ArrayRef<Index> offsets) {
  Num inside = b.boolean(true);
  Coordinates coordinates;
  for (auto [dim, size, at, offset] :
       llvm::zip(window, shape, place, offsets)) {
    Num position = (at * dim.stride + offset - dim.low).emit(b);
    inside = inside & (position >= 0) & (position < size);
    coordinates.push_back(Index::variable(position, size - 1));
  }
  return {linearize(b, coordinates, shape), inside};
}

} // namespace rp
