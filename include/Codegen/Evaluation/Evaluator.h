// Follows a kernel's ops back to loads.

#ifndef RP_CODEGEN_EVALUATION_EVALUATOR_H
#define RP_CODEGEN_EVALUATION_EVALUATOR_H

#include "rp/Codegen/Elements/Element.h"
#include "rp/Codegen/Evaluation/Index.h"
#include "rp/Dialect/RP/Indexing.h"
#include "rp/Emit/Rounding.h"

namespace rp {

/// Threads that reduce one row together, each with some of its partial results.
struct Team {
  int64_t size = 1;
  Index member = 0;
  /// The value of the member that is so many further on. All ask at once.
  function_ref<Num(Num, int64_t)> fromAhead = nullptr;
};

/// Emits the code that computes any elements of any tensor in a kernel's body.
/// A kernel's loops ask for the elements of its results, and the evaluator
/// follows the ops back to loads. That is all there is to fusion. A target
/// says, in a subclass, where tensors are stored.
class Evaluator {
public:
  explicit Evaluator(Emitter &b) : b(b) {}
  virtual ~Evaluator() = default;

  /// Whether `at` can compute the results of `op`.
  static bool supports(Operation *op);
  /// The same, with an error that says why not.
  static LogicalResult verifySupported(Operation *op);

  /// The elements of `tensor` at the row-major `index`.
  Element at(Value tensor, const Index &index);

  /// The elements at `coordinates`, which count along `tensor` with each
  /// dimension's elements `dilations` apart; `fill` where there is none.
  Element atOrFill(Value tensor, Coordinates coordinates,
                   ArrayRef<int64_t> dilations, const Element &fill);

  /// Runs a region of scalar ops on all lanes at once. `step` tells this run
  /// from the others, for stochastic roundings.
  Elements apply(Region &region, ArrayRef<Element> arguments,
                 const Index &step);

  /// The first running values of a `reduce` or a `reduce_window`; the next
  /// ones, given those and an element of each input; and the results that they
  /// make.
  Elements initialValues(Operation *op, int64_t lanes);
  Elements combine(Operation *op, ArrayRef<Element> arguments,
                   const Index &step);
  /// `combine`, with the inputs' elements at `index`.
  Elements combineNext(Operation *op, ArrayRef<Element> running,
                       const Index &index);
  static Elements finish(Operation *op, ArrayRef<Element> running);

  /// A row reduction's result, in the team's first member. The team's size
  /// divides `countPartials`, and equals it unless that divides the row's
  /// length.
  Element reduceTogether(ReduceOp op, const Index &row, const Team &team);

  /// Whether the padding of a window leaves its initial values as they are.
  Num ignoresPadding(ReduceWindowOp op);
  /// `best` is an element and its number, which is negative if there is none
  /// yet. Gives that, or the operand's element at `index` and `number`.
  Elements selectBetter(SelectAndScatterOp op, ArrayRef<Element> best,
                        const Index &index, Num number);
  /// Whether the inputs' elements at `first` go before those at `second`, in a
  /// `sort` or a `top_k`.
  Num precedes(Operation *op, const Index &first, const Index &second);

  /// Where the part that a dynamic slice or update covers begins in `operand`.
  Coordinates clampedStart(Value operand, ValueRange starts,
                           ArrayRef<int64_t> sizes);
  /// Where a scatter's window starts in its inputs, and whether it fits there.
  std::pair<Index, Num> scatterStart(ScatterOp op, ArrayRef<Index> window);

  /// The components of the start of a gather's or scatter's window, as i64.
  Nums windowStart(const Indexing &indexing, ArrayRef<Index> window);
  /// The part of an element's position in the operand that is not its window's
  /// start.
  Index withinWindow(const Indexing &indexing, ArrayRef<Index> window,
                     ArrayRef<Index> offsets);

  /// Random bits for a stochastic `op`.
  Num randomBits(Operation *op, const Index &element, Num step = {});

  /// What the op makes of the elements of its `getInputs` at `index`.
  Num round(RoundOp op, ArrayRef<Num> inputs, const Index &index);
  /// From here to the end of the current block, these elements are known.
  void remember(Value tensor, const Index &index, const Element &value);

  Emitter &b;

  /// What this call adds to each seed, if the kernel takes that.
  Num seedOffset;

protected:
  /// Elements of `tensor` that were found before now will be found again.
  void forget(Value tensor) { known.erase(tensor); }

  /// The elements of `tensor`, if it is stored; otherwise they are computed.
  virtual std::optional<Element> load(Value tensor, const Index &index) = 0;
  virtual Element loadConstant(DenseElementsAttr values,
                               const Index &index) = 0;
  /// How many elements of a row to combine at once; 1 without vectors.
  virtual int64_t rowLanes(Type) const { return 1; }
  /// Rounds to a run-time format that is not a plain `eXmY`, which takes long
  /// code.
  virtual Num roundToAnyFormat(Num x, ArrayRef<Num> grid, RandomBits random);

private:
  struct Known {
    Index index;
    Element value;
    Block *block;
  };

  using Rule = Elements (*)(Evaluator &, Operation *, const Index &);
  /// Null for an op that has none.
  static Rule findRule(Operation *op);

  Element compute(RoundOp op, const Index &index);
  Element compute(ContractionOpInterface op, const Index &index);
  Element compute(MapOp op, const Index &index);

  // Movement.cpp
  Element compute(ViewOpInterface op, const Index &index);
  Element compute(DynamicSliceOp op, const Index &index);
  Element compute(ConstantOp op, const Index &index);
  Element compute(FormatOp op, const Index &index);
  Element compute(IotaOp op, const Index &index);
  Element compute(GatherOp op, const Index &index);
  Element compute(BitcastConvertOp op, const Index &index);
  Element compute(PadOp op, const Index &index);
  Element compute(ConcatenateOp op, const Index &index);

  // Reductions.cpp
  Elements compute(ReduceOp op, const Index &index);
  Elements compute(ReduceWindowOp op, const Index &index);
  Num reduceAlongRow(ReduceOp op, const Index &row, int64_t lanes,
                     const Team &team = {});
  Num reduceShortRows(ReduceOp op, const Index &firstRow);
  Num reduceAcrossRows(ReduceOp op, const Index &rows);
  Elements reduceInOrder(ReduceOp op, const Index &index);
  DenseMap<Value, SmallVector<Known, 1>> known;
  /// While a region runs, what its ops count as their position.
  std::optional<Index> regionStep;
};

/// The position in `shape` of the element at `offsets` in the window at
/// `place`, and whether that is one and not padding.
std::pair<Index, Num> placeInWindow(Emitter &b, ArrayRef<WindowDim> window,
                                    ArrayRef<int64_t> shape,
                                    ArrayRef<Index> place,
                                    ArrayRef<Index> offsets);

/// Where a scan is after `step` steps, if `inner` elements follow its axis.
inline Index scanPosition(const Cumulation &scan, const Index &outer,
                          const Index &step, int64_t inner) {
  return (outer * scan.length +
          (scan.isReversed ? Index(scan.length - 1) - step : step)) *
         inner;
}

/// A view as a walk over its operand; a slice adds its start.
Strided walkOf(Operation *view);

/// Runs `body` on each coordinate of `shape` in row-major order, threading
/// `state` through.
Elements
foldOver(Emitter &b, ArrayRef<int64_t> shape, ArrayRef<Element> state,
         function_ref<Elements(ArrayRef<Index>, ArrayRef<Element>)> body);

/// How many rows of a row reduction are best asked for at once.
int64_t rowsReducedTogether(ReduceOp op);

} // namespace rp

#endif // RP_CODEGEN_EVALUATION_EVALUATOR_H
